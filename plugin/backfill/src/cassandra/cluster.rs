//! Connects to a cluster, and says in plain words why it cannot.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow, ensure};
use cql::Partitioner;
use engine::{Failure, did_you_mean};
use scylla::client::PoolSize;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::policies::retry::FallthroughRetryPolicy;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;
use uuid::Uuid;

use super::astra::Astra;
use super::login::Login;
use super::nodes::{Node, NodeFilter, Ring, read_nodes};
use super::options::CassandraOptions;
use crate::tls::Aliases;

pub struct Cluster {
    pub name: String,
    pub datacenter: String,
    pub options: CassandraOptions,
    pub(super) partitioner: Option<Partitioner>,
    pub(super) session: Session,
    pub(super) ring: Ring,
}

impl Cluster {
    pub async fn connect(options: &CassandraOptions, login: Option<Login>) -> anyhow::Result<Cluster> {
        let astra = match &options.bundle {
            Some(bundle) => Some(Astra::open(bundle, options).await?),
            None => None,
        };
        let contacts = match &astra {
            Some(astra) => astra.contact_points().await?,
            None => resolve(&options.hosts, options.driver.default_port).await?,
        };
        let builder = session_builder(options, login)?;
        let (mut session, mut nodes) = first_to_answer(&builder, &contacts, options).await?;
        let local = session.query_unpaged("SELECT cluster_name, partitioner FROM system.local", ()).await?;
        let (name, partitioner): (String, String) = local.into_rows_result()?.first_row()?;

        let contact = nodes.first().context("Cassandra's system.local table is empty")?.clone();
        let datacenter = options.datacenter.clone().unwrap_or(contact.datacenter);
        keep_usable(&mut nodes, &datacenter, options).await?;
        let ring = Ring::of(&nodes);
        if nodes.iter().any(|node| node.id != contact.id) {
            let reach = NodeFilter::Nodes { nodes, astra };
            session = open(&builder, contact.address, reach)
                .await
                .map_err(|error| explain(&error, contact.address, options))?;
        }
        let partitioner = Partitioner::from_class_name(&partitioner);
        Ok(Cluster { name, datacenter, options: options.clone(), partitioner, session, ring })
    }

    /// Where to send a query for the tokens that follow `after`. Each further attempt goes to the next node.
    pub(super) fn node_for(&self, after: i128, attempt: usize) -> Option<Uuid> {
        let state = self.session.get_cluster_state();
        let is_connected = |id: &Uuid| state.get_node_by_host_id(*id).is_some_and(|node| node.is_connected());
        let nodes: Vec<_> = self.ring.walk(after).filter(is_connected).take(attempt + 1).collect();
        Some(nodes[attempt.checked_rem(nodes.len())?])
    }
}

/// A copy of the statement that goes to this node, or to any.
pub(super) fn pinned_to(statement: &PreparedStatement, node: Option<Uuid>) -> PreparedStatement {
    let mut statement = statement.clone();
    statement.set_load_balancing_policy(
        node.map(|id| SingleTargetLoadBalancingPolicy::new(NodeIdentifier::HostId(id), None)),
    );
    statement
}

fn session_builder(options: &CassandraOptions, login: Option<Login>) -> anyhow::Result<SessionBuilder> {
    let driver = &options.driver;
    // Retries are ours: they back off, change node and shrink the page.
    let profile = ExecutionProfile::builder()
        .consistency(Consistency::LocalOne)
        .retry_policy(Arc::new(FallthroughRetryPolicy))
        .request_timeout(Some(driver.request_timeout));
    // The driver's schema parser fails on types that it does not know, in any table.
    let mut builder = SessionBuilder::new()
        .fetch_schema_metadata(false)
        .default_execution_profile_handle(profile.build().into_handle())
        .connection_timeout(driver.connect_timeout)
        .keepalive_interval(driver.heartbeat_interval)
        .keepalive_timeout(driver.heartbeat_timeout)
        .pool_size(PoolSize::PerHost(NonZeroUsize::try_from(driver.connections_per_node)?))
        .compression(driver.compression);
    if let Some(login) = login {
        builder = builder.authenticator_provider(Arc::new(login));
    }
    if options.bundle.is_none() && options.uses_tls() {
        let names = options.hosts.iter().map(|host| split_port(host, 0).0.to_owned()).collect();
        builder = builder.tls_context(Some(Arc::new(options.tls_settings(Aliases::Resolving(names)).client_config()?)));
    }
    Ok(builder)
}

async fn open(builder: &SessionBuilder, contact: SocketAddr, reach: NodeFilter) -> anyhow::Result<Session> {
    let reach = Arc::new(reach);
    Ok(builder.clone().known_node_addr(contact).host_filter(reach.clone()).address_translator(reach).build().await?)
}

async fn first_to_answer(
    builder: &SessionBuilder,
    contacts: &[SocketAddr],
    options: &CassandraOptions,
) -> anyhow::Result<(Session, Vec<Node>)> {
    let mut errors = Vec::new();
    for &contact in contacts {
        let meet = async {
            let session = open(builder, contact, NodeFilter::ContactOnly { contact, chosen: OnceLock::new() }).await?;
            let nodes = read_nodes(&session, contact).await?;
            Ok((session, nodes))
        };
        match tokio::time::timeout(options.driver.connect_timeout * 2, meet)
            .await
            .unwrap_or_else(|_| Err(anyhow!("no answer")))
        {
            Ok(met) => return Ok(met),
            Err(error) => errors.push(explain(&error, contact, options)),
        }
    }
    // A name may resolve to an IPv6 address that nothing listens on; a node that answered has more to say.
    let most_telling = errors.into_iter().min_by_key(|error| error.to_string().starts_with(UNREACHABLE));
    Err(most_telling.unwrap_or_else(|| Failure::usage("say where Cassandra is, with --export-host or --export-bundle")))
}

const UNREACHABLE: &str = "cannot reach Cassandra";

/// The driver wraps a cause in four layers of its own words, most of them without a source to follow.
fn explain(error: &anyhow::Error, contact: SocketAddr, options: &CassandraOptions) -> anyhow::Error {
    let (text, detail) = (error.to_string(), format!("{error:?} {:?}", error.root_cause()));
    let cause = text.rsplit_once("error: ").map_or(text.as_str(), |(_, last)| last);
    let has = |words: &[&str]| words.iter().any(|word| detail.contains(word));
    let at = options.bundle.as_ref().map_or(format!("at {contact}"), |bundle| format!("through {}", bundle.display()));
    if has(&["MissingAuthentication"]) {
        anyhow!("Cassandra {at} requires a login; give --export-username and --export-password")
    } else if has(&["AuthenticationError"]) {
        anyhow!("Cassandra {at} refused the login; check --export-username and --export-password: {cause}")
    } else if has(&["CertificateRequired", "BadCertificate", "CertificateUnknown", "CertificateExpired", "UnknownCA"]) {
        anyhow!("Cassandra {at} wants a valid client certificate; check --export-ssl-keystore-path: {cause}")
    } else if has(&["certificate"]) {
        anyhow!("TLS with Cassandra {at} failed: {cause}")
    } else if has(&["ConnectionRefused", "ConnectTimeout", "Unreachable", "AddrNotAvailable"]) {
        anyhow!("{UNREACHABLE} {at}; check --export-host: {cause}")
    } else if options.uses_tls() {
        anyhow!(
            "cannot talk to Cassandra {at}; check that it expects TLS, and whether it wants a client certificate: {cause}"
        )
    } else {
        anyhow!("cannot talk to Cassandra {at}; check the port, and give --export-ssl if it expects TLS: {cause}")
    }
}

async fn keep_usable(nodes: &mut Vec<Node>, datacenter: &str, options: &CassandraOptions) -> anyhow::Result<()> {
    let advice = did_you_mean(datacenter, nodes.iter().map(|node| &node.datacenter));
    nodes.retain(|node| node.datacenter == datacenter);
    ensure!(!nodes.is_empty(), "the cluster has no datacenter {datacenter}{advice}");
    let driver = &options.driver;
    let allowed = resolve(&driver.allowed_nodes, driver.default_port).await?;
    let denied = resolve(&driver.denied_nodes, driver.default_port).await?;
    nodes.retain(|node| (allowed.is_empty() || allowed.contains(&node.address)) && !denied.contains(&node.address));
    ensure!(!nodes.is_empty(), "the driver's allow and deny lists leave no node of datacenter {datacenter}");
    Ok(())
}

/// A name that does not resolve is an error only if none does.
async fn resolve(hosts: &[String], default_port: u16) -> anyhow::Result<Vec<SocketAddr>> {
    let (mut addresses, mut failure) = (Vec::new(), None);
    for host in hosts {
        match tokio::net::lookup_host(split_port(host, default_port)).await {
            Ok(found) => addresses.extend(found),
            Err(error) => {
                failure = Some(anyhow!("cannot find the Cassandra host {host:?}; check --export-host: {error}"))
            }
        }
    }
    failure.filter(|_| addresses.is_empty()).map_or(Ok(addresses), Err)
}

fn split_port(host: &str, default_port: u16) -> (&str, u16) {
    let host = host.trim();
    let with_port = host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    let (name, port) = with_port.filter(|_| host.parse::<IpAddr>().is_err()).unwrap_or((host, default_port));
    (name.trim_matches(['[', ']']), port)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_port_is_optional_for_every_kind_of_host() {
        let split = ["db", " db:1", "::1", "[::1]", "[::1]:2"].map(|host| super::split_port(host, 9042));
        assert_eq!(split, [("db", 9042), ("db", 1), ("::1", 9042), ("::1", 9042), ("::1", 2)]);
    }
}
