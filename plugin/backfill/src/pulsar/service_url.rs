//! Service URLs, which may list several hosts.

use engine::Failure;
use url::Url;

/// One URL for each host of `scheme://host1:port,host2:port/`.
pub fn parse_urls(text: &str) -> anyhow::Result<Vec<Url>> {
    let parse = || {
        let (scheme, rest) = text.trim().split_once("://")?;
        let (hosts, path) = rest.rsplit_once([',', ';']).map_or(("", rest), |(hosts, last)| (hosts, last));
        let (last, path) = path.rsplit_once("://").map_or(path, |(_, path)| path).split_once('/').unwrap_or((path, ""));
        let url = |host: &str| {
            let host = host.trim().rsplit_once("://").map_or(host.trim(), |(_, host)| host).trim_end_matches('/');
            Url::parse(&format!("{scheme}://{host}/{path}")).ok().filter(Url::has_host)
        };
        let urls: Vec<Url> = hosts.split_terminator([',', ';']).chain([last]).map(url).collect::<Option<_>>()?;
        matches!(urls[0].scheme(), "pulsar" | "pulsar+ssl" | "http" | "https").then_some(urls)
    };
    anyhow::ensure!(
        !text.contains('@'),
        Failure::usage("a Pulsar URL cannot hold a login; use the plugin AuthenticationBasic")
    );
    // The text is not shown, because it may be a secret that was given to the wrong flag.
    parse().ok_or_else(|| {
        Failure::usage(
            "--pulsar-url, --pulsar-admin-url or its setting in client.conf is not a Pulsar URL; expected \
             pulsar://HOST:PORT, or pulsar+ssl, http or https",
        )
    })
}

pub fn is_tls(url: &Url) -> bool {
    matches!(url.scheme(), "pulsar+ssl" | "https")
}

pub fn is_http(url: &Url) -> bool {
    url.scheme().starts_with("http")
}

pub fn host_of(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned()
}

pub fn port_of(url: &Url) -> u16 {
    url.port_or_known_default().unwrap_or(if is_tls(url) { 6651 } else { 6650 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_url_may_list_hosts() {
        let addresses = |text| {
            parse_urls(text).unwrap().iter().map(|url| format!("{}:{}", host_of(url), port_of(url))).collect::<Vec<_>>()
        };
        assert_eq!(addresses("pulsar+ssl://a:1,b,[::1]:2/"), ["a:1", "b:6651", "::1:2"]);
        assert_eq!(addresses("pulsar://a:1, pulsar://b:2"), ["a:1", "b:2"]);
        assert_eq!(parse_urls("http://a:1/pulsar").unwrap()[0].path(), "/pulsar");
        assert!(
            ["localhost:6650", "ftp://a", "pulsar://", "pulsar://a:x"].iter().all(|text| parse_urls(text).is_err())
        );
    }
}
