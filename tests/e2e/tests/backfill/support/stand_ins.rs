//! Stand-ins for services that cannot run here, each built from its published protocol and put before a real server.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use harness::Scratch;
use harness::java::Jdk;
use harness::process::run;
use harness::tls::Authority;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::block_on;

/// What a stand-in was asked, one line a request.
pub type Log = Arc<Mutex<Vec<String>>>;

/// Serves each connection to a new loopback port, until the tests end.
fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client));
            }
        });
        address
    })
}

async fn forward(mut client: impl AsyncRead + AsyncWrite + Unpin, server: SocketAddr) -> anyhow::Result<()> {
    Ok(copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)?)
}

/// Passes bytes on untouched, as a proxy that routes by SNI does. Logs each connection.
pub fn tunnel(server: SocketAddr) -> (SocketAddr, Log) {
    let log = Log::default();
    let connections = log.clone();
    let address = listen(move |client| {
        connections.lock().unwrap().push(String::new());
        forward(client, server)
    });
    (address, log)
}

/// Gives each connection to the next server in turn, as a Kubernetes service does.
pub fn load_balancer(servers: Vec<SocketAddr>) -> SocketAddr {
    let servers = Mutex::new(servers.into_iter().cycle());
    listen(move |client| forward(client, servers.lock().unwrap().next().unwrap()))
}

/// Answers one HTTP request with the status and JSON that `answer` gives for its first line and body. The JSON's
/// `location` is also sent as that header.
async fn answer_http(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl FnOnce(&str, &str) -> (u16, Value),
) -> anyhow::Result<()> {
    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while socket.read_line(&mut head).await? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    socket.read_exact(&mut body).await?;
    let (status, reply) = answer(head.lines().next().unwrap_or_default(), &String::from_utf8(body)?);
    let location = reply["location"].as_str().map_or(String::new(), |url| format!("location: {url}\r\n"));
    let reply = reply.to_string();
    socket
        .write_all(
            format!(
                "HTTP/1.1 {status} X\r\n{location}content-length: {}\r\nconnection: close\r\n\r\n{reply}",
                reply.len()
            )
            .as_bytes(),
        )
        .await?;
    Ok(socket.shutdown().await?)
}

/// An OAuth2 issuer whose tokens are the broker's superuser's, for the client `backfill` with the secret `s3cret`.
/// Its refusals quote the request, and its discovery is also reached by a redirect from under `/moved`.
pub fn oauth_issuer(life: Duration) -> (String, Log) {
    let log = Log::default();
    let forms = log.clone();
    let address = listen(move |client| {
        let (own, forms) = (client.local_addr().unwrap(), forms.clone());
        answer_http(client, move |request, form| {
            if request.starts_with("GET /.well-known/openid-configuration ") {
                return (200, json!({"token_endpoint": format!("http://{own}/token")}));
            }
            if request.starts_with("GET /moved/") {
                return (301, json!({"location": "/.well-known/openid-configuration"}));
            }
            forms.lock().unwrap().push(form.to_owned());
            if !form.starts_with("grant_type=client_credentials&client_id=backfill&client_secret=s3cret") {
                return (401, json!({"error": "invalid_client", "error_description": form}));
            }
            let token = harness::pulsar::token(
                harness::pulsar::SUPERUSER,
                Some(SystemTime::now() + life + Duration::from_secs(1)),
            );
            (200, json!({"access_token": token, "expires_in": life.as_secs()}))
        })
    });
    (format!("http://{address}"), log)
}

/// An HTTPS server that gives the same answer to every request. [`Authority::shared`] signs its certificate.
pub fn https_server(status: u16, reply: Value) -> String {
    let tls = tls_acceptor(WebPkiClientVerifier::no_client_auth());
    let address = listen(move |socket| {
        let (tls, reply) = (tls.clone(), reply.clone());
        async move { answer_http(tls.accept(socket).await?, |_, _| (status, reply)).await }
    });
    format!("https://localhost:{}", address.port())
}

fn tls_acceptor(clients: Arc<dyn ClientCertVerifier>) -> TlsAcceptor {
    let server = Authority::shared().issue_for("stand-in", "dns:localhost");
    let config = rustls::ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(
            vec![CertificateDer::from_pem_file(&server.certificate).unwrap()],
            PrivateKeyDer::from_pem_file(&server.key).unwrap(),
        );
    Arc::new(config.unwrap()).into()
}

const AUTHENTICATE: u8 = 0x03;
const AUTH_CHALLENGE: u8 = 0x0e;

/// Makes a node with password login greet as DSE does, and demand the choice of the PLAIN mechanism first.
pub fn dse_login(node: SocketAddr) -> SocketAddr {
    async fn frame(socket: &mut TcpStream) -> anyhow::Result<Vec<u8>> {
        let mut frame = vec![0; 9];
        socket.read_exact(&mut frame).await?;
        frame.resize(9 + u32::from_be_bytes(frame[5..].try_into()?) as usize, 0);
        socket.read_exact(&mut frame[9..]).await?;
        Ok(frame)
    }
    let reply = |request: &[u8], opcode: u8, length: &[u8], text: &str| {
        [
            &[0x84, 0],
            &request[2..4],
            &[opcode],
            &((length.len() + text.len()) as u32).to_be_bytes(),
            length,
            text.as_bytes(),
        ]
        .concat()
    };
    listen(move |mut client| async move {
        let mut server = TcpStream::connect(node).await?;
        let mut answer = Vec::new();
        while answer.get(4) != Some(&AUTHENTICATE) {
            client.write_all(&answer).await?;
            server.write_all(&frame(&mut client).await?).await?;
            answer = frame(&mut server).await?;
        }
        let class = "com.datastax.bdp.cassandra.auth.DseAuthenticator";
        client.write_all(&reply(&answer, AUTHENTICATE, &(class.len() as u16).to_be_bytes(), class)).await?;
        let mechanism = frame(&mut client).await?;
        anyhow::ensure!(&mechanism[13..] == b"PLAIN");
        client.write_all(&reply(&mechanism, AUTH_CHALLENGE, &11u32.to_be_bytes(), "PLAIN-START")).await?;
        Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?)
    })
}

/// Astra's metadata service and SNI proxy before `nodes`, by host id. Returns its bundle, and logs each server name.
pub fn astra(scratch: &Scratch, nodes: Vec<(String, SocketAddr)>) -> (PathBuf, Log) {
    let authority = Authority::shared();
    let client = authority.issue("client");
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&authority.pem).unwrap()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into()).build().unwrap();
    let (tls, log, first) = (tls_acceptor(clients), Log::default(), nodes[0].0.clone());

    let (proxy_tls, names) = (tls.clone(), log.clone());
    let proxy = listen(move |socket| {
        let (tls, names, nodes) = (proxy_tls.clone(), names.clone(), nodes.clone());
        async move {
            let socket = tls.accept(socket).await?;
            let name = socket.get_ref().1.server_name().unwrap_or_default().to_owned();
            let (_, node) = nodes.iter().find(|(id, _)| *id == name).ok_or_else(|| anyhow::anyhow!("no such node"))?;
            names.lock().unwrap().push(name);
            forward(socket, *node).await
        }
    });
    let contact = json!({"local_dc": "datacenter1", "contact_points": [first], "sni_proxy_address": format!("localhost:{}", proxy.port())});
    let metadata = listen(move |socket| {
        let (tls, contact) = (tls.clone(), contact.clone());
        async move {
            answer_http(tls.accept(socket).await?, |_, _| (200, json!({"version": 1, "contact_info": contact}))).await
        }
    });

    scratch.write(
        "bundle/config.json",
        json!({"host": "localhost", "port": metadata.port(), "keyspace": "unused"}).to_string(),
    );
    for (name, path) in [("ca.crt", &authority.pem), ("cert", &client.certificate), ("key", &client.key)] {
        std::fs::copy(path, scratch.join("bundle").join(name)).unwrap();
    }
    run(Jdk::require(17).command("jar").current_dir(scratch.path()).args(["cMf", "bundle.zip", "-C", "bundle", "."]))
        .succeeds();
    (scratch.join("bundle.zip"), log)
}

/// Pulsar's functions worker, which knows one source connector. It sends every other request on to the broker.
pub fn functions_worker(source: &'static str, config: Value, broker_url: String) -> String {
    let address = listen(move |client| {
        let (config, broker_url) = (config.clone(), broker_url.clone());
        answer_http(client, move |request, _| {
            let path = request.split(' ').nth(1).unwrap_or_default();
            match path.strip_prefix("/admin/v3/sources/") {
                Some(name) if name == source => (200, config),
                Some(name) => (404, json!({"reason": format!("Source {name} doesn't exist")})),
                None => (307, json!({"location": format!("{broker_url}{path}")})),
            }
        })
    });
    format!("http://{address}")
}
