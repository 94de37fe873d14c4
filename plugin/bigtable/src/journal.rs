//! What a job has begun and finished, as small journal files. One process keeps them under `--data-dir`, which it
//! locks. Shards share theirs in the bucket, without a lock, since two attempts at a shard may run at once.

use std::collections::BTreeSet;

use anyhow::Context;
use engine::journal::{self, Journal, State};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::bucket::{Bucket, Location};
use crate::cli::Job;

pub const SHARED_FOLDER: &str = "unfinished-jobs";
const MAX_BYTES: usize = 256 << 20;

/// An empty record. That it exists means that a part is done.
#[derive(Serialize, Deserialize)]
pub struct Done;

impl State for Done {
    const FORMAT: u32 = 1;
}

pub struct JobJournal {
    files: Bucket,
    _lock: Option<Journal<Done>>,
}

impl JobJournal {
    /// `identity` holds whatever makes two runs the same job.
    pub fn open(job: &Job, bucket: &Bucket, kind: &str, identity: &impl Serialize) -> anyhow::Result<JobJournal> {
        let identity = (job.instance.name(), bucket.location.to_string(), job.range()?, identity);
        let digest = Sha256::digest(serde_json::to_vec(&identity)?);
        let name = format!("bigtable-{kind}-{}", hex::encode(&digest[..8]));
        if job.shard.is_some() {
            return Ok(JobJournal { files: bucket.folder(&format!("{SHARED_FOLDER}/{name}"))?, _lock: None });
        }
        let folder = job.data_dir.join(name);
        let lock = (!job.dry_run).then(|| Journal::lock(&folder)).transpose()?;
        let files = Bucket::open(&Location::on_disk(&folder)?, job.storage.stall.max_stall)?.folder("journal")?;
        Ok(JobJournal { files, _lock: lock })
    }

    pub async fn get<S: State>(&self, name: &str) -> anyhow::Result<Option<S>> {
        let state = self.files.get(name, MAX_BYTES).await?.map(|bytes| journal::decode(&bytes)).transpose();
        state.with_context(|| format!("cannot read the journal {}/{name}", self.files.location))
    }

    pub async fn put(&self, name: &str, state: &impl State) -> anyhow::Result<()> {
        self.files.make_private()?;
        self.files.put(name, journal::encode(state)?).await
    }

    /// Keeps the record that is there already, if any.
    pub async fn put_new(&self, name: &str, state: &impl State) -> anyhow::Result<()> {
        self.files.put_new(name, journal::encode(state)?).await.map(drop)
    }

    pub async fn names_in(&self, folder: &str) -> anyhow::Result<BTreeSet<String>> {
        Ok(self.files.folder(folder)?.files().await?.into_keys().collect())
    }

    pub async fn remove(&self, name: &str) -> anyhow::Result<()> {
        self.files.remove(name).await
    }

    pub async fn remove_folder(&self, folder: &str) -> anyhow::Result<()> {
        self.files.folder(folder)?.remove_all().await
    }
}
