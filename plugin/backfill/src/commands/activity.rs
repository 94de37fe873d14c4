//! How a running backfill is doing, in a file beside its journal from which `status` reads it.
//!
//! It changes all the time and is of no use after a crash, so it is not part of the journal and is never synced.

use std::io::Write;
use std::path::PathBuf;

use engine::{Progress, files};
use serde::{Deserialize, Serialize};

use crate::export::Folder;

#[derive(Default, Serialize, Deserialize)]
pub struct Activity {
    pub rows_per_second: Option<u64>,
    pub seconds_left: Option<u64>,
    pub backlog: Option<u64>,
    /// Names the subscription that has the backlog, and says if it has no consumers.
    pub backlog_note: Option<String>,
    pub consumers: Option<u64>,
    pub stalled_seconds: u64,
}

impl Activity {
    pub fn of(progress: &Progress) -> Activity {
        let pace = ["consumed", "sent", "read"].into_iter().find_map(|meter| progress.pace(meter));
        let backlog = progress.find_gauge("backlog");
        Activity {
            rows_per_second: pace.map(|pace| pace.per_second),
            seconds_left: pace.and_then(|pace| pace.time_left).map(|left| left.as_secs()),
            backlog: backlog.as_ref().map(|gauge| gauge.level()),
            backlog_note: backlog.map(|gauge| gauge.note()),
            consumers: progress.find_gauge("consumers").map(|gauge| gauge.level()),
            stalled_seconds: progress.stalled().as_secs(),
        }
    }

    pub fn save(&self, folder: &Folder) -> anyhow::Result<()> {
        let draft = path(folder).with_extension("new");
        files::private().create(true).truncate(true).open(&draft)?.write_all(&serde_json::to_vec(self)?)?;
        Ok(std::fs::rename(draft, path(folder))?)
    }

    /// Returns `None` until a run has saved one.
    pub fn read(folder: &Folder) -> Option<Activity> {
        serde_json::from_slice(&std::fs::read(path(folder)).ok()?).ok()
    }

    pub fn remove(folder: &Folder) -> anyhow::Result<()> {
        files::remove(&path(folder))
    }
}

fn path(folder: &Folder) -> PathBuf {
    folder.state().join("activity.json")
}
