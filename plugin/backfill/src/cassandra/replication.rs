//! Whether a keyspace has enough replicas for the scan's consistency level.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use scylla::statement::Consistency;

use super::cluster::Cluster;
use super::error::{ErrorKind, kind_of};
use super::options::consistency_name;
use super::query::RangeQuery;
use crate::token_range::TokenRange;

const PROBES_AT_ONCE: usize = 32;

/// The options of a keyspace's replication.
pub type Replication = BTreeMap<String, String>;

pub async fn read_replication(cluster: &Cluster, keyspace: &str) -> anyhow::Result<Replication> {
    let query = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = ?";
    let row = cluster.select::<(Replication,)>(query, &[keyspace]).await?.pop();
    Ok(row.with_context(|| format!("keyspace {keyspace} was dropped"))?.0)
}

/// Refuses a level that the keyspace's replication can never meet.
pub fn check_replication(cluster: &Cluster, keyspace: &str, replication: &Replication) -> anyhow::Result<()> {
    let (level, datacenter) = (cluster.options.consistency, &cluster.datacenter);
    let (needed, is_local) = match level {
        Consistency::Two => (2, false),
        Consistency::Three => (3, false),
        Consistency::LocalOne | Consistency::LocalQuorum => (1, true),
        _ => (1, false),
    };
    let Some(replicas) = replica_count(replication, is_local.then_some(datacenter)) else { return Ok(()) };
    let (place, flag) = match is_local {
        true => (format!(" in datacenter {datacenter}"), "--export-local-datacenter"),
        false => (String::new(), "--export-consistency"),
    };
    ensure!(
        replicas >= needed,
        "the consistency level {} cannot be met, because keyspace {keyspace} has a replication factor of {replicas}{place}; \
         check {flag}",
        consistency_name(level)
    );
    Ok(())
}

/// The replicas in one datacenter, or in all. This is `None` for a strategy that does not state them.
fn replica_count(replication: &Replication, datacenter: Option<&String>) -> Option<u32> {
    // Under transient replication, a factor is written as 3/1.
    let count = |factor: &String| factor.split('/').next()?.parse::<u32>().ok();
    match replication.get("class")?.rsplit('.').next()? {
        "SimpleStrategy" => count(replication.get("replication_factor")?),
        "NetworkTopologyStrategy" => {
            let counted = replication.iter().filter(|(name, _)| datacenter.is_none_or(|wanted| wanted == *name));
            Some(counted.filter_map(|(_, factor)| count(factor)).sum())
        }
        _ => None,
    }
}

/// Asks for one token of each node's ranges within `range`, and fails if too few of its replicas are up.
pub async fn check_replicas_are_up(query: &RangeQuery, range: &TokenRange) -> anyhow::Result<()> {
    let topology = query.cluster.topology();
    let tokens = topology.ring.range_ends().filter(|token| query.table.partitioner.is_some() && range.holds(*token));
    let probe = async |token: i128| {
        let reply = query.fetch(&TokenRange::new(token - 1, token), 1, topology.coordinator(token - 1, 0)).await;
        reply.map(drop).map_err(|error| match kind_of(&error) {
            Some(ErrorKind::Unavailable) => error.context(format!(
                "the consistency level {} cannot be met now, because too few replicas of token {token} are up; start \
                 the nodes that are down, or check --export-consistency",
                consistency_name(query.cluster.options.consistency)
            )),
            _ => error.context(format!("cannot read token {token} of {}", query.table)),
        })
    };
    let tokens: Vec<i128> = tokens.chain([range.end]).collect();
    stream::iter(tokens).map(probe).buffer_unordered(PROBES_AT_ONCE).try_collect().await
}
