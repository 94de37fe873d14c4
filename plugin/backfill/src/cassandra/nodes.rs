//! The cluster's nodes: where each is reached, which may be used, and which to ask for a token.
//!
//! The driver's own ring is not used: it invents tokens for RandomPartitioner, and takes every node to listen on the
//! contact point's port.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use scylla::client::session::Session;
use scylla::cluster::metadata::Peer;
use scylla::errors::TranslationError;
use scylla::policies::address_translator::{AddressTranslator, UntranslatedPeer};
use scylla::policies::host_filter::HostFilter;
use uuid::Uuid;

use super::astra::Astra;
use super::statement::{lacks_table, select};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: Uuid,
    pub address: SocketAddr,
    pub datacenter: String,
    pub tokens: Vec<i128>,
}

/// Returns the node at `contact`, then its peers. `session` must talk to that node alone.
pub async fn read_nodes(session: &Session, contact: SocketAddr) -> anyhow::Result<Vec<Node>> {
    let node = |id: Option<Uuid>,
                datacenter: Option<String>,
                tokens: Option<Vec<String>>,
                ip: Option<IpAddr>,
                port: Option<i32>| {
        Some(Node {
            id: id?,
            address: SocketAddr::new(ip.unwrap_or(contact.ip()), port.map_or(contact.port(), |port| port as u16)),
            datacenter: datacenter?,
            tokens: tokens.iter().flatten().filter_map(|token| token.parse().ok()).collect(),
        })
    };
    let query = |rest: &str| format!("SELECT host_id, data_center, tokens{rest}");
    let (local, peers) = (query(" FROM system.local"), query(", native_address, native_port FROM system.peers_v2"));
    let (local, peers) = tokio::join!(select(session, None, &local, &[]), select(session, None, &peers, &[]));
    // The contact stays where it answered, whatever address it advertises.
    let mut nodes: Vec<Node> =
        local?.into_iter().filter_map(|(id, dc, tokens)| node(id, dc, tokens, None, None)).collect();
    match peers {
        // Before Cassandra 4.0, all nodes share a port.
        Err(error) if lacks_table(&error, "peers_v2") => {
            let peers = select(session, None, &query(", rpc_address FROM system.peers"), &[]).await?;
            nodes.extend(peers.into_iter().filter_map(|(id, dc, tokens, ip)| node(id, dc, tokens, ip, None)));
        }
        peers => {
            nodes.extend(peers?.into_iter().filter_map(|(id, dc, tokens, ip, port)| node(id, dc, tokens, ip, port)))
        }
    }
    Ok(nodes)
}

/// The tokens of the nodes that we may ask. It only steers queries: any node answers any of them correctly.
pub struct Ring(Vec<(i128, Uuid)>);

impl Ring {
    pub fn of(nodes: &[Node]) -> Ring {
        let mut tokens: Vec<_> =
            nodes.iter().flat_map(|node| node.tokens.iter().map(|token| (*token, node.id))).collect();
        tokens.sort();
        Ring(tokens)
    }

    /// The last token of each range between two nodes' tokens.
    pub fn range_ends(&self) -> impl Iterator<Item = i128> {
        self.0.iter().map(|(token, _)| *token)
    }

    /// The last token that has the same owner as the one that follows `after`.
    pub fn owner_changes_at(&self, after: i128) -> Option<i128> {
        let run = &self.0[self.0.partition_point(|(token, _)| *token <= after)..];
        let change = run.iter().position(|(_, owner)| *owner != run[0].1)?;
        Some(run[change - 1].0)
    }

    /// Yields each node once, clockwise from `after`. Within a datacenter the first is a replica, and the next ones usually are.
    pub fn walk(&self, after: i128) -> impl Iterator<Item = Uuid> {
        let (before, from) = self.0.split_at(self.0.partition_point(|(token, _)| *token <= after));
        let mut seen = HashSet::new();
        from.iter().chain(before).map(|(_, node)| *node).filter(move |node| seen.insert(*node))
    }
}

/// Tells the driver which nodes to connect to, and where.
pub enum NodeFilter {
    /// The driver keeps one connection pool, which leads to the contact point whatever address that node advertises.
    ContactOnly {
        contact: SocketAddr,
        chosen: OnceLock<Uuid>,
    },
    Nodes {
        nodes: Vec<Node>,
        astra: Option<Arc<Astra>>,
    },
}

impl HostFilter for NodeFilter {
    fn accept(&self, peer: &Peer) -> bool {
        match self {
            NodeFilter::ContactOnly { chosen, .. } => *chosen.get_or_init(|| peer.host_id) == peer.host_id,
            // When a page-size guardrail refuses the driver's own queries, it makes up a peer without a datacenter for
            // the node that it contacted. That node then coordinates every query.
            NodeFilter::Nodes { nodes, .. } => {
                peer.datacenter.is_none() || nodes.iter().any(|node| node.id == peer.host_id)
            }
        }
    }
}

#[async_trait]
impl AddressTranslator for NodeFilter {
    async fn translate_address(&self, peer: &UntranslatedPeer) -> Result<SocketAddr, TranslationError> {
        match self {
            NodeFilter::ContactOnly { contact, .. } => Ok(*contact),
            NodeFilter::Nodes { astra: Some(astra), .. } => {
                astra.address_of(peer.host_id()).await.map_err(|error| TranslationError::IoError(error.into()))
            }
            NodeFilter::Nodes { nodes, .. } => {
                let node = nodes.iter().find(|node| node.id == peer.host_id());
                node.map(|node| node.address).ok_or(TranslationError::NoRuleForHost(peer.host_id()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_belongs_to_the_next_node_clockwise() {
        let [a, b] = [1, 2].map(Uuid::from_u128);
        let ring = Ring(vec![(-10, a), (0, a), (10, b), (20, a)]);
        assert_eq!(
            [-50, -1, 0, 10, 20].map(|after| ring.owner_changes_at(after)),
            [Some(0), Some(0), Some(10), None, None]
        );
        assert_eq!(ring.walk(0).collect::<Vec<_>>(), [b, a]);
        assert_eq!(ring.walk(20).collect::<Vec<_>>(), [a, b]);
    }
}
