//! Connects to a cluster, and follows its nodes as they move, join and leave.
//!
//! A [`Topology`] never changes. When the nodes do, a new one takes its place, with a new session.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use engine::Failure;
use scylla::client::PoolSize;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::policies::retry::FallthroughRetryPolicy;
use scylla::statement::Consistency;
use tokio::sync::watch;
use uuid::Uuid;

use super::astra::Astra;
use super::connect_error::ConnectFailure;
use super::error::retry_briefly;
use super::login::Login;
use super::nodes::{Node, NodeFilter, Ring, read_nodes};
use super::options::CassandraOptions;
use super::statement::Coordinator;
use crate::tls::Aliases;

/// The nodes are read again this often just after one goes down or comes up, and then less and less often...
const MIN_REFRESH_PERIOD: Duration = Duration::from_secs(1);
/// ...down to this.
const MAX_REFRESH_PERIOD: Duration = Duration::from_secs(60);

/// The nodes that we may ask, and a session with them.
pub struct Topology {
    pub session: Session,
    pub ring: Ring,
    pub datacenter: String,
    /// The nodes are in the order of their host ids.
    nodes: Vec<Node>,
}

impl Topology {
    /// Connects. The receiver always holds the latest topology, until it is dropped.
    pub async fn watch(options: &CassandraOptions, login: Option<Login>) -> anyhow::Result<watch::Receiver<Arc<Self>>> {
        let astra = match &options.bundle {
            Some(bundle) => Some(Astra::open(bundle, options).await?),
            None => None,
        };
        let connector = Connector { builder: session_builder(options, login)?, options: options.clone(), astra };
        let contact = connector.first_to_answer(&connector.contact_points().await?, |_| true).await?;
        let datacenter = options.datacenter.clone().unwrap_or_else(|| contact.node.datacenter.clone());
        let nodes = connector.usable_nodes(&contact, &datacenter).await?;
        let (sender, receiver) = watch::channel(Arc::new(connector.connect(contact, nodes, datacenter).await?));
        tokio::spawn(connector.follow(sender));
        Ok(receiver)
    }

    /// Where to send a query for the tokens that follow `after`. Each further attempt goes to the next node.
    pub fn coordinator(&self, after: i128, attempt: usize) -> Coordinator {
        let nodes: Vec<_> = self.ring.walk(after).filter(|id| self.is_connected(*id)).take(attempt + 1).collect();
        Some(nodes[attempt.checked_rem(nodes.len())?])
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_connected(&self, id: Uuid) -> bool {
        self.session.get_cluster_state().get_node_by_host_id(id).is_some_and(|node| node.is_connected())
    }

    /// The nodes that the driver is connected to. Their ids may be ones that it made up; see [`NodeFilter`].
    pub fn connected_nodes(&self) -> Vec<Uuid> {
        let state = self.session.get_cluster_state();
        let mut ids: Vec<_> =
            state.get_nodes_info().iter().filter(|node| node.is_connected()).map(|node| node.host_id).collect();
        ids.sort();
        ids
    }
}

/// A node that answered, and what it told us.
struct Contact {
    /// This session talks to that node alone.
    session: Session,
    node: Node,
    peers: Vec<Node>,
}

struct Connector {
    builder: SessionBuilder,
    options: CassandraOptions,
    astra: Option<Arc<Astra>>,
}

impl Connector {
    async fn follow(self, topology: watch::Sender<Arc<Topology>>) {
        let mut connected = topology.borrow().connected_nodes();
        let (mut changed_at, mut refreshed_at) = (None::<Instant>, Instant::now());
        while tokio::time::timeout(MIN_REFRESH_PERIOD, topology.closed()).await.is_err() {
            let current = topology.borrow().clone();
            let now_connected = current.connected_nodes();
            if now_connected != connected || now_connected.is_empty() {
                (connected, changed_at) = (now_connected, Some(Instant::now()));
            }
            // Each refresh costs a node a login, so one that stays down must not cause one a second.
            let period = changed_at.map_or(MAX_REFRESH_PERIOD, |at| (at.elapsed() / 20).min(MAX_REFRESH_PERIOD));
            if refreshed_at.elapsed() < period {
                continue;
            }
            match self.refresh(&current).await {
                Ok(Some(new)) => drop(topology.send_replace(Arc::new(new))),
                Ok(None) => {}
                Err(error) => tracing::debug!("cannot read Cassandra's list of nodes again: {error:#}"),
            }
            refreshed_at = Instant::now();
        }
    }

    /// Returns a new topology if `current` is out of date.
    async fn refresh(&self, current: &Topology) -> anyhow::Result<Option<Topology>> {
        // The names may lead elsewhere by now, or nowhere. The driver may have heard of addresses that we have not.
        let mut addresses = self.contact_points().await.unwrap_or_default();
        if self.astra.is_none() {
            let mut known: Vec<&Node> = current.nodes.iter().collect();
            known.sort_by_key(|node| !current.is_connected(node.id));
            let state = current.session.get_cluster_state();
            let heard_of = |node: &&Node| {
                Some(SocketAddr::new(state.get_node_by_host_id(node.id)?.address.ip(), node.address.port()))
            };
            addresses.extend(known.iter().map(|node| node.address).chain(known.iter().filter_map(heard_of)));
        }
        let mut seen = std::collections::HashSet::new();
        addresses.retain(|address| seen.insert(*address));

        // An old address may have gone to a node of another cluster.
        let known = |node: &Node| current.nodes.iter().find(|known| known.id == node.id);
        let contact = self.first_to_answer(&addresses, |node| known(node).is_some()).await?;
        let mut nodes = self.usable_nodes(&contact, &current.datacenter).await?;
        // An address that works is kept, since it may be the only one that leads there from here.
        for node in nodes.iter_mut().filter(|node| current.is_connected(node.id)) {
            node.address = known(node).map_or(node.address, |known| known.address);
        }
        if nodes == current.nodes && !current.connected_nodes().is_empty() {
            return Ok(None);
        }
        tracing::debug!("connecting anew to Cassandra at {:?}", Vec::from_iter(nodes.iter().map(|node| node.address)));
        self.connect(contact, nodes, current.datacenter.clone()).await.map(Some)
    }

    async fn contact_points(&self) -> anyhow::Result<Vec<SocketAddr>> {
        match &self.astra {
            Some(astra) => astra.contact_points().await,
            None => resolve(&self.options.hosts, self.options.driver.default_port).await,
        }
    }

    /// Returns the first node that answers, of a cluster that has a node for which `is_ours` holds.
    async fn first_to_answer(
        &self,
        addresses: &[SocketAddr],
        is_ours: impl Fn(&Node) -> bool,
    ) -> anyhow::Result<Contact> {
        let mut failures = Vec::new();
        for &address in addresses {
            let answer = tokio::time::timeout(self.options.driver.connect_timeout * 2, self.contact(address)).await;
            let failure = match answer.unwrap_or(Err(ConnectFailure::NO_ANSWER)) {
                Ok(contact) if is_ours(&contact.node) || contact.peers.iter().any(&is_ours) => return Ok(contact),
                Ok(_) => ConnectFailure::Other("the node belongs to another cluster".to_owned()),
                Err(failure) => failure,
            };
            failures.push((address, failure));
        }
        // A name may resolve to an IPv6 address that nothing listens on; a node that answered has more to say.
        match failures.iter().min_by_key(|(_, failure)| matches!(failure, ConnectFailure::Unreachable(_))) {
            Some((address, failure)) => Err(self.explain(*address, failure)),
            None => Err(Failure::usage("say where Cassandra is, with --export-host or --export-bundle")),
        }
    }

    async fn contact(&self, address: SocketAddr) -> Result<Contact, ConnectFailure> {
        let session =
            self.open(&[address], NodeFilter::ContactOnly { contact: address, chosen: OnceLock::new() }).await?;
        let nodes = retry_briefly(|| read_nodes(&session, address)).await;
        let mut nodes = nodes
            .map_err(|error| ConnectFailure::Other(format!("cannot read its list of nodes: {error}")))?
            .into_iter();
        let node = nodes.next().ok_or_else(|| ConnectFailure::Other("its system.local table is empty".to_owned()))?;
        Ok(Contact { session, node, peers: nodes.collect() })
    }

    /// The nodes of the datacenter that the driver's allow and deny lists leave.
    async fn usable_nodes(&self, contact: &Contact, datacenter: &str) -> anyhow::Result<Vec<Node>> {
        let all = || contact.peers.iter().chain([&contact.node]);
        let mut nodes: Vec<Node> = all().filter(|node| node.datacenter == datacenter).cloned().collect();
        let datacenters = Vec::from_iter(std::collections::BTreeSet::from_iter(all().map(|node| &*node.datacenter)));
        ensure!(!nodes.is_empty(), "the cluster has no datacenter {datacenter}; it has {}", datacenters.join(", "));
        let driver = &self.options.driver;
        let allowed = resolve(&driver.allowed_nodes, driver.default_port).await?;
        let denied = resolve(&driver.denied_nodes, driver.default_port).await?;
        nodes.retain(|node| (allowed.is_empty() || allowed.contains(&node.address)) && !denied.contains(&node.address));
        ensure!(!nodes.is_empty(), "the driver's allow and deny lists leave no node of datacenter {datacenter}");
        nodes.sort_by_key(|node| node.id);
        Ok(nodes)
    }

    async fn connect(&self, contact: Contact, nodes: Vec<Node>, datacenter: String) -> anyhow::Result<Topology> {
        let is_contact = |node: &Node| node.id == contact.node.id;
        let session = if nodes.iter().all(is_contact) {
            contact.session
        } else {
            // The first node may have to coordinate every query, so it must be one that we may ask.
            let seeds = match &self.astra {
                _ if nodes.iter().any(is_contact) => vec![contact.node.address],
                Some(astra) => vec![astra.address_of(nodes[0].id).await.context("cannot listen on a loopback port")?],
                None => nodes.iter().map(|node| node.address).collect(),
            };
            let filter = NodeFilter::Nodes { nodes: nodes.clone(), astra: self.astra.clone() };
            self.open(&seeds, filter).await.map_err(|failure| self.explain(seeds[0], &failure))?
        };
        Ok(Topology { session, ring: Ring::of(&nodes), datacenter, nodes })
    }

    async fn open(&self, seeds: &[SocketAddr], filter: NodeFilter) -> Result<Session, ConnectFailure> {
        let filter = Arc::new(filter);
        let builder =
            self.builder.clone().known_nodes_addr(seeds).host_filter(filter.clone()).address_translator(filter);
        builder.build().await.map_err(|error| ConnectFailure::of_session(&error))
    }

    fn explain(&self, address: SocketAddr, failure: &ConnectFailure) -> anyhow::Error {
        let place = match &self.options.bundle {
            Some(bundle) => format!("through {}", bundle.display()),
            None => format!("at {address}"),
        };
        anyhow!(failure.explain(&place, self.options.uses_tls()))
    }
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
        .fetch_full_schema_metadata(false)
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

/// A name that does not resolve is an error only if none does.
async fn resolve(hosts: &[String], default_port: u16) -> anyhow::Result<Vec<SocketAddr>> {
    ensure!(
        !hosts.iter().any(|host| host.contains(['@', '/', '=', '?'])),
        Failure::usage(
            "a Cassandra host must be HOST or HOST:PORT; give a login as --export-username and --export-password"
        )
    );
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
