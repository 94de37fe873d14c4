//! A stand-in for the part of GCS's XML API that the tool uses, with one bucket. Every tenth request is throttled.

use std::collections::{BTreeMap, BTreeSet};

use tiny_http::{Header, Request, Response, Server};

type Files = BTreeMap<String, Vec<u8>>;

/// Returns the value for `STORAGE_EMULATOR_HOST`.
pub fn start() -> String {
    let server = Server::http("127.0.0.1:0").unwrap();
    let host = server.server_addr().to_string();
    std::thread::spawn(move || {
        let (mut files, mut pieces) = (Files::new(), Files::new());
        for (mut request, count) in server.incoming_requests().zip(1..) {
            let mut body = Vec::new();
            request.as_reader().read_to_end(&mut body).unwrap();
            let (status, body, range) =
                if count % 10 == 0 { (503, Vec::new(), None) } else { answer(&request, body, &mut files, &mut pieces) };
            let mut response = Response::from_data(body).with_status_code(status).with_chunked_threshold(usize::MAX);
            let fixed = [("ETag", "\"1\""), ("Last-Modified", "Tue, 12 May 2020 03:15:00 GMT")];
            for (name, value) in fixed.into_iter().chain(range.as_deref().map(|range| ("Content-Range", range))) {
                response.add_header(Header::from_bytes(name, value).unwrap());
            }
            let _ = request.respond(response);
        }
    });
    host
}

fn answer(request: &Request, body: Vec<u8>, files: &mut Files, pieces: &mut Files) -> (u16, Vec<u8>, Option<String>) {
    let url = percent_encoding::percent_decode_str(request.url()).decode_utf8().unwrap();
    let (path, query) = url.split_once('?').unwrap_or((&url, ""));
    let name = path[1..].split_once('/').unwrap_or_default().1.to_owned();
    let query: BTreeMap<_, _> = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
    let header = |name| request.headers().iter().find(|header| header.field.equiv(name)).map(|one| one.value.as_str());
    let xml = match request.method().as_str() {
        "GET" if name.is_empty() => list(files, query.get("prefix").unwrap_or(&""), query.contains_key("delimiter")),
        "GET" | "DELETE" if !files.contains_key(&name) => return (404, Vec::new(), None),
        "GET" => {
            let file = &files[&name];
            let Some(range) = header("Range") else { return (200, file.clone(), None) };
            let (first, last) = range.trim_start_matches("bytes=").split_once('-').unwrap();
            let piece = file[first.parse().unwrap()..=last.parse().unwrap()].to_vec();
            return (206, piece, Some(format!("bytes {first}-{last}/{}", file.len())));
        }
        "PUT" if header("x-goog-if-generation-match") == Some("0") && files.contains_key(&name) => {
            return (412, Vec::new(), None);
        }
        "POST" if query.contains_key("uploads") => "<Result><UploadId>1</UploadId></Result>".to_owned(),
        method => {
            match (method, query.get("partNumber")) {
                ("PUT", Some(number)) => pieces.insert(format!("{name} {number:0>5}"), body),
                ("PUT", None) => files.insert(name, body),
                ("POST", _) => {
                    let own = pieces.iter().filter(|(piece, _)| piece.starts_with(&name));
                    let whole = own.map(|(_, bytes)| &bytes[..]).collect::<Vec<_>>().concat();
                    files.insert(name, whole)
                }
                _ => files.remove(&name),
            };
            "<Result><ETag>1</ETag></Result>".to_owned()
        }
    };
    (200, xml.into_bytes(), None)
}

fn list(files: &Files, prefix: &str, in_folders: bool) -> String {
    let entries = files.iter().filter_map(|(name, bytes)| {
        Some(match name.strip_prefix(prefix)?.split_once('/').filter(|_| in_folders) {
            Some((folder, _)) => format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"),
            None => format!(
                "<Contents><Key>{name}</Key><Size>{}</Size><LastModified>2020-05-12T03:15:00Z</LastModified></Contents>",
                bytes.len()
            ),
        })
    });
    format!("<ListBucketResult>{}</ListBucketResult>", String::from_iter(entries.collect::<BTreeSet<_>>()))
}
