//! An export's plan: its folder, its tables and their key ranges. A resumed export keeps it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use engine::journal::State;
use serde::{Deserialize, Serialize};

use crate::backup::families_file;
use crate::bucket::Bucket;
use crate::cli::Job;
use crate::format::families::{self, Families};
use crate::keys::KeyRange;
use crate::names::parse_id;
use crate::service::{self, Service, admin};

/// The part of a table's stored size that goes into one file, and so the most that a kill makes a worker repeat.
const PART_BYTES: u64 = 256 << 20;
const CLAIM: &str = "claim";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub folder: String,
    pub tables: BTreeMap<String, TablePlan>,
}

impl State for Plan {
    const FORMAT: u32 = 1;
}

#[derive(Serialize, Deserialize)]
pub struct TablePlan {
    pub families: Families,
    pub ranges: Vec<KeyRange>,
}

impl Plan {
    pub fn has_schema_of(&self, tables: &BTreeMap<String, TablePlan>) -> bool {
        let schemas = |tables: &BTreeMap<String, TablePlan>| -> Vec<_> {
            tables.iter().map(|(name, table)| (name.clone(), table.families.clone())).collect()
        };
        schemas(&self.tables) == schemas(tables)
    }

    /// Claims a new folder, and writes the families into it.
    pub async fn begin(bucket: &Bucket, tables: BTreeMap<String, TablePlan>) -> anyhow::Result<Plan> {
        // Two exports that start in the same second must not share a folder.
        loop {
            let name = jiff::Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S").to_string();
            let folder = bucket.folder(&name)?;
            folder.make_private()?;
            if folder.put_new(CLAIM, Vec::new()).await? {
                let is_ours = folder.files().await?.len() == 1;
                for (table, plan) in tables.iter().filter(|_| is_ours) {
                    folder.folder(table)?.put(&families_file(table), families::encode(&plan.families)).await?;
                }
                folder.remove(CLAIM).await?;
                if is_ours {
                    return Ok(Plan { folder: name, tables });
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

pub async fn plan_tables(job: &Job, service: &Service) -> anyhow::Result<BTreeMap<String, TablePlan>> {
    let (mut existing, mut tables) = (admin::existing(service, &job.tables).await?, BTreeMap::new());
    if job.tables.is_empty() {
        existing = admin::tables(service).await?;
    } else if !job.tables.iter().all(|name| existing.contains(name)) {
        // The list only serves to suggest a name, so a role that may not see it loses nothing else.
        existing.extend(admin::tables(service).await.unwrap_or_default());
    }
    let workers = usize::from(job.storage.concurrency) * job.share().count() as usize;
    for table in job.choose(existing.iter().map(String::as_str).collect(), &job.instance.name())? {
        let families = admin::families(service, table).await?;
        let families = families.and_then(|families| check_importable(table, &families).map(|()| families));
        let families = families.with_context(|| format!("cannot export {table}; leave it out with --tables"))?;
        let sample = service::sample_keys(service, table).await?;
        let ranges = job.range()?.split(sample.keys, workers.max(sample.bytes.div_ceil(PART_BYTES) as usize));
        tables.insert(table.to_owned(), TablePlan { families, ranges });
    }
    Ok(tables)
}

/// Applies the checks that an import will make.
fn check_importable(table: &str, families: &Families) -> anyhow::Result<()> {
    parse_id(table).map_err(anyhow::Error::msg)?;
    families::decode(&families::encode(families)).map(drop).context("an import would refuse its .families file")
}
