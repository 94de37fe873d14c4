//! The cluster's nodes: where each is reached, which may be used, and which to ask for a token.
//!
//! The driver's own ring is not used: it invents tokens for RandomPartitioner, and takes every node to listen on the
//! contact point's port.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures::TryStreamExt;
use scylla::client::session::Session;
use scylla::cluster::metadata::Peer;
use scylla::errors::TranslationError;
use scylla::policies::address_translator::{AddressTranslator, UntranslatedPeer};
use scylla::policies::host_filter::HostFilter;
use uuid::Uuid;

use super::astra::Astra;

#[derive(Clone, Debug)]
pub struct Node {
    pub id: Uuid,
    pub address: SocketAddr,
    pub datacenter: String,
    pub tokens: Vec<i128>,
}

type NodeRow = (Option<Uuid>, Option<String>, Option<Vec<String>>, Option<IpAddr>, Option<i32>);

/// The node at `contact`, then its peers. `session` must talk to that node alone.
pub async fn read_nodes(session: &Session, contact: SocketAddr) -> anyhow::Result<Vec<Node>> {
    let select = async |columns_and_table: &str| -> anyhow::Result<Vec<NodeRow>> {
        let query = format!("SELECT host_id, data_center, tokens, {columns_and_table}");
        Ok(session.query_iter(query, ()).await?.rows_stream()?.try_collect().await?)
    };
    let local = select("rpc_address, gossip_generation FROM system.local").await?;
    let mut rows: Vec<NodeRow> = local.into_iter().map(|(id, dc, tokens, ..)| (id, dc, tokens, None, None)).collect();
    match select("native_address, native_port FROM system.peers_v2").await {
        Ok(peers) => rows.extend(peers),
        // Before Cassandra 4.0 all nodes share a port.
        Err(_) => {
            let peers =
                session.query_iter("SELECT host_id, data_center, tokens, rpc_address FROM system.peers", ()).await?;
            let peers = peers.rows_stream()?.map_ok(|(id, dc, tokens, address)| (id, dc, tokens, address, None));
            rows.extend(peers.try_collect::<Vec<NodeRow>>().await?);
        }
    }
    let node = |(id, datacenter, tokens, ip, port): NodeRow| {
        Some(Node {
            id: id?,
            address: SocketAddr::new(ip.unwrap_or(contact.ip()), port.map_or(contact.port(), |port| port as u16)),
            datacenter: datacenter?,
            tokens: tokens.iter().flatten().filter_map(|token| token.parse().ok()).collect(),
        })
    };
    Ok(rows.into_iter().filter_map(node).collect())
}

/// The tokens of the nodes that we may ask. It only steers queries: any node answers any of them correctly.
#[derive(Default)]
pub struct Ring(Vec<(i128, Uuid)>);

impl Ring {
    pub fn of(nodes: &[Node]) -> Ring {
        let mut tokens: Vec<_> =
            nodes.iter().flat_map(|node| node.tokens.iter().map(|token| (*token, node.id))).collect();
        tokens.sort();
        Ring(tokens)
    }

    /// The last token that has the same owner as the one that follows `after`.
    pub fn owner_changes_at(&self, after: i128) -> Option<i128> {
        let run = &self.0[self.0.partition_point(|(token, _)| *token <= after)..];
        let change = run.iter().position(|(_, owner)| *owner != run[0].1)?;
        Some(run[change - 1].0)
    }

    /// Each node once, clockwise from `after`. Within a datacenter the first is a replica, and the next ones usually are.
    pub fn walk(&self, after: i128) -> impl Iterator<Item = Uuid> {
        let (before, from) = self.0.split_at(self.0.partition_point(|(token, _)| *token <= after));
        let mut seen = HashSet::new();
        from.iter().chain(before).map(|(_, node)| *node).filter(move |node| seen.insert(*node))
    }
}

/// Tells the driver which nodes to connect to, and where.
pub enum NodeFilter {
    /// One connection pool, which leads to the contact point whatever address that node advertises.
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
            NodeFilter::Nodes { nodes, .. } => nodes.iter().any(|node| node.id == peer.host_id),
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
