//! Copies the keys of `--keys-from` into a file of our own, which a resumed run can read again.

use std::io::Write;

use anyhow::{Context, ensure};
use engine::Failure;
use tokio::task::spawn_blocking;

use super::plan::Plan;
use crate::commands::job::{HOW_TO_RESUME, Job};
use crate::export::{Dialect, ExportFile, user_keys};
use crate::table::Keys;

pub const NAME: &str = "keys.csv";

/// Checks every key, and writes this shard's to `out` in the export's dialect. Returns `None` without `--keys-from`.
pub async fn copy(job: &Job, plan: &Plan, mut out: impl Write + Send + 'static) -> anyhow::Result<Option<ExportFile>> {
    let Some(path) = job.config.selection.keys_from.clone() else { return Ok(None) };
    let (table, range, stop) = (plan.table.clone(), plan.range.clone(), job.context.stop.clone());
    let options = job.config.key_files.clone();
    let read = spawn_blocking(move || {
        let mut file = ExportFile { name: NAME.into(), ..ExportFile::default() };
        let mut write = |text: &[u8], rows: usize| {
            (file.bytes, file.rows) = (file.bytes + text.len() as u64, file.rows + rows as u64);
            file.crc32c = crc32c::crc32c_append(file.crc32c, text);
            out.write_all(text).context("cannot copy the keys to the data folder")
        };
        let (dialect, mut scratch) = (Dialect::default(), Vec::new());
        write(&dialect.header_line(&table), 0)?;
        user_keys::read(&path, &options, &table, |all| {
            ensure!(!stop.is_cancelled(), Failure::interrupted(HOW_TO_RESUME));
            let mut keys = Keys::default();
            let is_mine = |key: &_| {
                range
                    .as_ref()
                    .is_some_and(|range| table.token(*key, &mut scratch).is_none_or(|token| range.holds(token)))
            };
            all.iter().filter(is_mine).for_each(|key| keys.push(key));
            write(&dialect.lines(&table, &keys).text, keys.len())
        })?;
        Ok(Some(file))
    });
    job.context.unless_stopped(HOW_TO_RESUME, async { engine::joined(read.await) }).await
}
