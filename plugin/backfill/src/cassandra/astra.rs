//! Astra's secure connect bundle.
//!
//! Astra puts every node behind one proxy that routes by the TLS server name, which the driver cannot set. So the
//! driver connects in the clear to a loopback port for each node, and a forwarder adds the TLS.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::pki_types::ServerName;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use uuid::Uuid;

use super::options::CassandraOptions;
use crate::tls::Aliases;
use crate::tls::stores::{Identity, from_pem};

const MAX_MEMBER_BYTES: u64 = 1 << 20;
/// A failed `accept` usually means that the process has no file descriptor left, which takes a moment to pass.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct BundleConfig {
    host: String,
    port: u16,
}

#[derive(Deserialize)]
struct Metadata {
    contact_info: ContactInfo,
}

#[derive(Deserialize)]
struct ContactInfo {
    contact_points: Vec<Uuid>,
    sni_proxy_address: String,
}

pub struct Astra {
    contact: ContactInfo,
    tls: TlsConnector,
    forwarders: Mutex<HashMap<Uuid, SocketAddr>>,
}

impl Astra {
    pub async fn open(bundle: &Path, options: &CassandraOptions) -> anyhow::Result<Arc<Astra>> {
        let archive = engine::secret::read_bytes(bundle, "--export-bundle")?;
        let unreadable = || format!("cannot read the secure connect bundle {}", bundle.display());
        let [config, authority, certificate, key] = read_members(&archive).with_context(unreadable)?;
        let config: BundleConfig = serde_json::from_slice(&config).with_context(unreadable)?;
        let tls = |aliases| {
            let key = from_pem(&key)?.key.context("the bundle holds no private key")?;
            let identity = Identity { chain: from_pem(&certificate)?.certificates, key };
            let mut settings = options.tls_settings(aliases);
            settings.checks.trust_setting = "a newly downloaded --export-bundle";
            settings.config_from(from_pem(&authority)?.certificates, Some(identity))
        };

        let url = format!("https://{}:{}/metadata", config.host, config.port);
        let ask = async {
            anyhow::Ok(
                crate::http::client(tls(Aliases::None)?)?.get(&url).send().await?.error_for_status()?.json().await?,
            )
        };
        let Metadata { contact_info: contact } =
            ask.await.with_context(|| format!("cannot ask Astra for its nodes at {url}; is the database active?"))?;
        let proxy_host = contact.sni_proxy_address.rsplit_once(':').map_or("", |(host, _)| host).to_owned();
        let tls = Arc::new(tls(Aliases::Fixed(vec![proxy_host, config.host]))?).into();
        Ok(Arc::new(Astra { contact, tls, forwarders: Mutex::default() }))
    }

    /// The addresses of the nodes that Astra names as contact points.
    pub async fn contact_points(self: &Arc<Self>) -> anyhow::Result<Vec<SocketAddr>> {
        let first = self.contact.contact_points.first().context("Astra names no nodes")?;
        // Through a forwarder, the driver would see only a closed connection and not the cause.
        self.connect(*first)
            .await
            .with_context(|| format!("cannot reach Astra at {}", self.contact.sni_proxy_address))?;
        let addresses = self.contact.contact_points.iter().map(|node| self.address_of(*node));
        Ok(futures::future::try_join_all(addresses).await?)
    }

    /// The loopback address that leads to a node.
    pub async fn address_of(self: &Arc<Self>, node: Uuid) -> io::Result<SocketAddr> {
        let mut forwarders = self.forwarders.lock().await;
        if let Some(address) = forwarders.get(&node) {
            return Ok(*address);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, astra) = (listener.local_addr()?, self.clone());
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((driver, _)) => drop(tokio::spawn(astra.clone().forward(driver, node))),
                    Err(error) => {
                        tracing::debug!("cannot accept a connection for Astra node {node}: {error}");
                        tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    }
                }
            }
        });
        Ok(*forwarders.entry(node).or_insert(address))
    }

    async fn forward(self: Arc<Self>, mut driver: TcpStream, node: Uuid) {
        let copy = async {
            driver.set_nodelay(true)?;
            tokio::io::copy_bidirectional_with_sizes(&mut driver, &mut self.connect(node).await?, 1 << 14, 1 << 17)
                .await
        };
        if let Err(error) = copy.await {
            tracing::debug!("the connection to Astra node {node} ended: {error}");
        }
    }

    async fn connect(&self, node: Uuid) -> io::Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect(&self.contact.sni_proxy_address).await?;
        socket.set_nodelay(true)?;
        self.tls.connect(ServerName::try_from(node.to_string()).map_err(io::Error::other)?, socket).await
    }
}

fn read_members(bundle: &[u8]) -> anyhow::Result<[Vec<u8>; 4]> {
    let mut archive = zip::ZipArchive::new(io::Cursor::new(bundle))?;
    let mut members: [Vec<u8>; 4] = Default::default();
    for (name, bytes) in ["config.json", "ca.crt", "cert", "key"].into_iter().zip(&mut members) {
        archive.by_name(name).with_context(|| format!("it lacks {name}"))?.take(MAX_MEMBER_BYTES).read_to_end(bytes)?;
    }
    Ok(members)
}
