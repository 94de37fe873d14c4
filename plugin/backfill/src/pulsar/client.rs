//! Finds the broker that owns a topic, and asks the questions that the binary protocol answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use engine::Failure;
use pulsar::proto::base_command::Type;
use pulsar::proto::command_lookup_topic_response::LookupType;
use pulsar::proto::{
    CommandGetSchema, CommandGetTopicsOfNamespace, CommandLookupTopic, CommandPartitionedTopicMetadata,
    CommandProducer, Schema, ServerError,
};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Url;

use super::admin::Admin;
use super::auth::Credentials;
use super::connection::{Connection, ConnectionBroke, Socket};
use super::error::{BrokerError, BrokerErrorKind};
use super::options::PulsarOptions;
use super::service_url::{host_of, is_http, is_tls, parse_urls, port_of};
use super::topic_name::TopicName;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 20;

pub struct Client {
    pub service: Vec<Url>,
    /// The index in `service` of the host that answered last.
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
    /// Whether the service URL is a proxy, through which the broker is reached.
    pub through_service: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the TLS handshake failed")]
struct HandshakeFailed;

impl Client {
    /// Checks the settings and reads the stores. It connects to nothing yet.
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
        match (self.find_owner(topic).await, &self.listener_name) {
            (Err(error), Some(name)) => {
                Err(error.context(format!("the lookup with --pulsar-listener-name {name} failed")))
            }
            (found, _) => found,
        }
    }

    async fn find_owner(&self, topic: &TopicName) -> anyhow::Result<Owner> {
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
                return Err(BrokerError::from_reply(answer.error.unwrap_or(0), answer.message()));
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

    /// Returns zero for a topic without partitions. A broker may create a missing topic in answer to this question.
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
        answer.error.map_or(Ok(answer.partitions()), |code| Err(BrokerError::from_reply(code, answer.message())))
    }

    /// Like [`Client::partitions`], and cheaper to ask often, because the REST API's connection stays open.
    pub async fn partition_count(&self, topic: &TopicName) -> anyhow::Result<u32> {
        if let Some(admin) = &self.admin
            && let Ok(Some(count)) = admin.partitions(topic).await
        {
            return Ok(count);
        }
        self.partitions(topic).await
    }

    /// The brokers' `maxMessageSize`, which they announce to every client.
    pub async fn max_message_size(&self, topic: &TopicName) -> anyhow::Result<u64> {
        Ok(self.connect_to_owner(topic).await?.max_message_size as u64)
    }

    /// Shows that the role may produce to a partition that exists, by opening a producer that sends nothing. It has no
    /// schema, since the broker would store one.
    pub async fn check_may_produce(&self, partition: &TopicName) -> anyhow::Result<()> {
        let producer = CommandProducer { topic: partition.to_string(), ..CommandProducer::default() };
        let mut connection = self.connect_to_owner(partition).await?;
        let opened = connection.ask(
            Type::Producer,
            |command| command.producer = Some(producer),
            |answer| answer.producer_success,
        );
        match opened.await {
            // A broker checks the permission before it misses the schema.
            Err(error) if BrokerError::kind_of(&error) == Some(BrokerErrorKind::IncompatibleSchema) => Ok(()),
            opened => opened.map(drop),
        }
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

    /// The latest schema of a topic. Its partitions share it.
    pub async fn schema(&self, topic: &TopicName) -> anyhow::Result<Option<Schema>> {
        self.schema_version(topic, None).await
    }

    /// The schema that messages with this version have, or else the latest.
    pub async fn schema_version(
        &self,
        partition: &TopicName,
        schema_version: Option<Vec<u8>>,
    ) -> anyhow::Result<Option<Schema>> {
        let question = CommandGetSchema { topic: partition.to_string(), schema_version, ..CommandGetSchema::default() };
        // Any broker answers this, and so does a proxy.
        let mut connection = match self.http_lookup {
            Some(_) => self.connect_to_owner(partition).await?,
            None => self.connect_to_service().await?,
        };
        let answer = connection
            .ask(Type::GetSchema, |command| command.get_schema = Some(question), |answer| answer.get_schema_response)
            .await?;
        match answer.error_code {
            Some(code) if code != ServerError::TopicNotFound as i32 => {
                Err(BrokerError::from_reply(code, answer.error_message()))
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
                    self.tls.connect(ServerName::try_from(host_of(broker))?, socket).await.context(HandshakeFailed)?,
                ),
                false => Box::new(socket),
            };
            anyhow::Ok(socket)
        };
        let login = async {
            let socket = tokio::time::timeout(CONNECT_TIMEOUT, connect)
                .await
                .map_err(|_| anyhow!("the connection attempt timed out"))??;
            let login = Connection::start(socket, self.credentials.clone(), behind_proxy);
            tokio::time::timeout(CONNECT_TIMEOUT * 2, login)
                .await
                .map_err(|_| anyhow!("the broker does not answer the CONNECT command"))?
        };
        login.await.map_err(|error| {
            if let Some(failure) = crate::tls::advice(&error) {
                return anyhow!("cannot connect to Pulsar at {address}: {failure}");
            }
            let advice = match is_tls(address) {
                _ if !error.is::<ConnectionBroke>() && !error.is::<HandshakeFailed>() => "",
                true => " (does that port speak TLS, and does it want a valid client certificate?)",
                false => " (is that the broker's port, and does it want pulsar+ssl://?)",
            };
            error.context(format!("cannot connect to Pulsar at {address}{advice}"))
        })
    }
}
