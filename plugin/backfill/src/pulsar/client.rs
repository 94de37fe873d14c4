//! Finds the broker that owns a topic, and asks the questions that the binary protocol answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use engine::Failure;
use pulsar::proto::base_command::Type;
use pulsar::proto::command_lookup_topic_response::LookupType;
use pulsar::proto::{
    CommandGetSchema, CommandGetTopicsOfNamespace, CommandLookupTopic, CommandPartitionedTopicMetadata, Schema,
    ServerError,
};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Url;

use super::TopicName;
use super::admin::Admin;
use super::auth::Credentials;
use super::connection::{BrokerError, Connection, Socket};
use super::options::PulsarOptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 20;

pub struct Client {
    pub service: Vec<Url>,
    /// The host of `service` that answered last.
    current: AtomicUsize,
    sni_proxy: Option<Url>,
    listener_name: Option<String>,
    tls: TlsConnector,
    credentials: Arc<Credentials>,
    /// The REST API at the service URL, when lookups go over HTTP.
    http_lookup: Option<Admin>,
    /// The REST API as configured, or where a standard installation has it.
    pub admin: Option<Admin>,
}

/// The broker that owns a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub url: Url,
    through_service: bool,
}

impl Client {
    /// Checks the settings and reads the stores. Connects to nothing yet.
    pub fn new(options: &PulsarOptions) -> anyhow::Result<Client> {
        let service = parse_urls(options.url.as_deref().unwrap_or("pulsar://localhost:6650"))?;
        let admin_urls = options.admin_url.as_deref().map(parse_urls).transpose()?;
        if admin_urls.iter().flatten().any(|url| !is_http(url)) {
            return Err(Failure::usage(
                "--pulsar-admin-url (in client.conf, webServiceUrl) must begin with http:// or https://",
            ));
        }
        let mut settings = options.tls_settings();
        let credentials = Arc::new(Credentials::from_options(options, &mut settings)?);
        let uses_tls = service.iter().chain(admin_urls.iter().flatten()).any(is_tls);
        let tls = if uses_tls { settings.client_config()? } else { settings.config_from(Vec::new(), None)? };

        let http = crate::http::client(tls.clone())?;
        let admin_at = |urls| Admin::new(urls, http.clone(), credentials.clone());
        let http_lookup = is_http(&service[0]).then(|| admin_at(service.clone()));
        let guess = || {
            let (scheme, port) = match (service[0].scheme(), port_of(&service[0])) {
                ("pulsar", 6650) => ("http", 8080),
                ("pulsar+ssl", 6651) => ("https", 8443),
                _ => return None,
            };
            let is_verified = is_tls(&service[0]) && settings.checks.chain && settings.checks.host_name;
            let url = Url::parse(&format!("{scheme}://{}:{port}", service[0].host_str()?)).ok()?;
            let credentials = if is_verified { credentials.clone() } else { Arc::new(Credentials::None) };
            // A client certificate is a credential too.
            let anonymous = || crate::http::client(settings.config_from(Vec::new(), None).ok()?).ok();
            Some(Admin::new(vec![url], if is_verified { http.clone() } else { anonymous()? }, credentials).guessed())
        };
        Ok(Client {
            admin: admin_urls.map(admin_at).or_else(|| http_lookup.clone()).or_else(guess),
            http_lookup,
            sni_proxy: options.sni_proxy.as_deref().map(parse_urls).transpose()?.map(|mut urls| urls.remove(0)),
            listener_name: options.listener_name.clone(),
            tls: Arc::new(tls).into(),
            current: AtomicUsize::new(0),
            credentials,
            service,
        })
    }

    pub async fn connect_to_owner(&self, topic: &TopicName) -> anyhow::Result<Connection> {
        self.connect_to(&self.lookup(topic).await?).await
    }

    pub async fn lookup(&self, topic: &TopicName) -> anyhow::Result<Owner> {
        let pick_url = |plain: Option<String>, secure: Option<String>| {
            let url = if is_tls(&self.service[0]) { secure } else { plain };
            let url = url
                .filter(|url| !url.is_empty())
                .context("the topic's broker has no port for this kind of connection")?;
            anyhow::Ok(Url::parse(&url)?)
        };
        if let Some(admin) = &self.http_lookup {
            let found = admin.lookup(topic, self.listener_name.as_deref()).await?;
            return Ok(Owner { url: pick_url(found.broker_url, found.broker_url_tls)?, through_service: false });
        }
        let (mut connection, mut authoritative) = (self.connect_to_service().await?, false);
        for _ in 0..MAX_REDIRECTS {
            let lookup = CommandLookupTopic {
                topic: topic.to_string(),
                authoritative: Some(authoritative),
                advertised_listener_name: self.listener_name.clone(),
                ..CommandLookupTopic::default()
            };
            let answer = connection
                .ask(Type::Lookup, |command| command.lookup_topic = Some(lookup), |answer| answer.lookup_topic_response)
                .await?;
            let (response, through_service) = (answer.response(), answer.proxy_through_service_url());
            if response == LookupType::Failed {
                return Err(BrokerError::from_code(answer.error.unwrap_or(0), answer.message()));
            }
            authoritative = answer.authoritative();
            let owner =
                Owner { url: pick_url(answer.broker_service_url, answer.broker_service_url_tls)?, through_service };
            if response == LookupType::Connect {
                return Ok(owner);
            }
            connection = self.connect_to(&owner).await?;
        }
        bail!("the brokers redirect the lookup of {topic} in a circle")
    }

    /// Zero for a topic without partitions. A broker may create the topic in answer, so ask only of one that exists.
    pub async fn partitions(&self, topic: &TopicName) -> anyhow::Result<u32> {
        if let Some(admin) = &self.http_lookup {
            return Ok(admin.partitions(topic).await?.unwrap_or(0));
        }
        let question = CommandPartitionedTopicMetadata { topic: topic.to_string(), ..Default::default() };
        let mut connection = self.connect_to_service().await?;
        let answer = connection
            .ask(
                Type::PartitionedMetadata,
                |command| command.partition_metadata = Some(question),
                |answer| answer.partition_metadata_response,
            )
            .await?;
        answer.error.map_or(Ok(answer.partitions()), |code| Err(BrokerError::from_code(code, answer.message())))
    }

    /// The topics of a namespace, a partitioned one by its own name.
    pub async fn topics_in(&self, namespace: &str) -> anyhow::Result<Vec<TopicName>> {
        let names = match &self.http_lookup {
            Some(admin) => admin.topics_in(namespace).await?,
            None => {
                let question = CommandGetTopicsOfNamespace { namespace: namespace.into(), ..Default::default() };
                let mut connection = self.connect_to_service().await?;
                let answer = connection.ask(
                    Type::GetTopicsOfNamespace,
                    |command| command.get_topics_of_namespace = Some(question),
                    |answer| answer.get_topics_of_namespace_response,
                );
                answer.await?.topics
            }
        };
        Ok(names.iter().filter_map(|name| TopicName::parse(name).ok()).map(TopicName::without_partition).collect())
    }

    /// The latest schema of the topic that `part` is, or is a partition of.
    pub async fn schema(&self, part: &TopicName) -> anyhow::Result<Option<Schema>> {
        let question = CommandGetSchema { topic: part.to_string(), ..CommandGetSchema::default() };
        let mut connection = self.connect_to_owner(part).await?;
        let answer = connection
            .ask(Type::GetSchema, |command| command.get_schema = Some(question), |answer| answer.get_schema_response)
            .await?;
        match answer.error_code {
            Some(code) if code != ServerError::TopicNotFound as i32 => {
                Err(BrokerError::from_code(code, answer.error_message()))
            }
            _ => Ok(answer.schema),
        }
    }

    /// The hosts of the service URL.
    pub fn hosts(&self) -> Vec<String> {
        self.service.iter().map(host_of).collect()
    }

    /// Shows that Pulsar can be reached and takes our login.
    pub async fn ping(&self) -> anyhow::Result<()> {
        match &self.http_lookup {
            Some(admin) => admin.ping().await,
            None => self.connect_to_service().await.map(drop),
        }
    }

    async fn connect_to_service(&self) -> anyhow::Result<Connection> {
        self.through_service(None).await
    }

    async fn connect_to(&self, owner: &Owner) -> anyhow::Result<Connection> {
        if owner.through_service && self.sni_proxy.is_none() {
            return self.through_service(Some(format!("{}:{}", host_of(&owner.url), port_of(&owner.url)))).await;
        }
        self.open(&owner.url, None).await
    }

    /// Tries each host of the service URL, beginning with the one that answered last.
    async fn through_service(&self, behind_proxy: Option<String>) -> anyhow::Result<Connection> {
        let (first, mut failure) = (self.current.load(Relaxed), None);
        for index in (first..self.service.len()).chain(0..first) {
            match self.open(&self.service[index], behind_proxy.clone()).await {
                Ok(connection) => {
                    self.current.store(index, Relaxed);
                    return Ok(connection);
                }
                Err(error) if error.is::<BrokerError>() => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("a service URL has a host"))
    }

    async fn open(&self, broker: &Url, behind_proxy: Option<String>) -> anyhow::Result<Connection> {
        let address = self.sni_proxy.as_ref().unwrap_or(broker);
        let connect = async {
            let socket = TcpStream::connect((host_of(address), port_of(address))).await.map_err(|error| {
                anyhow!("{error}; check --pulsar-url (in client.conf, brokerServiceUrl), and that the broker is up")
            })?;
            socket.set_nodelay(true)?;
            let socket: Box<dyn Socket> = match is_tls(address) {
                true => Box::new(
                    self.tls.connect(ServerName::try_from(host_of(broker))?, socket).await.context("TLS failed")?,
                ),
                false => Box::new(socket),
            };
            anyhow::Ok(socket)
        };
        let login = async {
            let socket = tokio::time::timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| anyhow!("no answer"))??;
            let login = Connection::start(socket, self.credentials.clone(), behind_proxy);
            tokio::time::timeout(CONNECT_TIMEOUT * 2, login).await.map_err(|_| anyhow!("no answer to our greeting"))?
        };
        login.await.map_err(|error| {
            let text = format!("{error:#}");
            let advice = match is_tls(address) {
                _ if !text.starts_with("the connection broke") && !text.starts_with("TLS failed") => "",
                true if text.contains("server's certificate") || text.contains("invalid peer certificate") => "",
                true => " (does that port speak TLS, and does it want a valid client certificate?)",
                false => " (is that the broker's port, and does it want pulsar+ssl://?)",
            };
            error.context(format!("cannot connect to Pulsar at {address}{advice}"))
        })
    }
}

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
    parse().ok_or_else(|| {
        Failure::usage(format!(
            "{text:?} is not a Pulsar URL; expected pulsar://HOST:PORT, or pulsar+ssl, http or https"
        ))
    })
}

pub fn is_tls(url: &Url) -> bool {
    matches!(url.scheme(), "pulsar+ssl" | "https")
}

fn is_http(url: &Url) -> bool {
    url.scheme().starts_with("http")
}

pub fn host_of(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned()
}

fn port_of(url: &Url) -> u16 {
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
