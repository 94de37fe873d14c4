//! Makes the state that an earlier run left fit for going on.

use std::sync::Arc;

use anyhow::{Context, ensure};
use engine::{CancellationToken, Failure, Shard, files};

use crate::export::{self, ExportFile, Folder};
use crate::journal::{AcknowledgedBuckets, Input, Origin, Pending, State};
use crate::table::Table;

/// Cuts off what was written after the last checkpoint, and plans a new scan for the rows of damaged or missing files.
pub fn recover_files(
    state: &mut State,
    folder: &Folder,
    table: &Arc<Table>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    state.files.iter().try_for_each(|file| folder.publish(&file.name))?;
    folder.remove_staged_files(&state.identity.format)?;
    let is_from_scan = state.origin == Origin::Scan;
    let (mut kept, mut new_indices): (Vec<ExportFile>, Vec<Option<usize>>) = Default::default();
    for (index, file) in std::mem::take(&mut state.files).into_iter().enumerate() {
        ensure!(!stop.is_cancelled(), Failure::interrupted("interrupted while checking the export files"));
        let path = folder.file(&file.name);
        let has_unsent = state.pending.iter().any(|pending| matches!(pending.input, Input::Rows(of, _) if of == index));
        let is_whole = export::checksum(&path, if is_from_scan { file.bytes } else { u64::MAX })
            .is_ok_and(|found| found == (file.bytes, file.crc32c))
            && (!has_unsent || export::reads_back(&path, &file, &state.identity.format, table.clone()));
        if is_whole && is_from_scan {
            let cut = files::private().open(&path).and_then(|opened| opened.set_len(file.bytes));
            cut.with_context(|| format!("cannot write {}", path.display()))?;
        }
        ensure!(
            is_whole || is_from_scan,
            "{} has changed since the run began; pass --restart to start over",
            path.display()
        );

        let is_kept = is_whole && (file.rows > 0 || !is_from_scan);
        new_indices.push(is_kept.then_some(kept.len()));
        if is_kept {
            kept.push(file);
            continue;
        }
        if !is_whole {
            tracing::warn!("{} is damaged or missing; its rows are exported again", path.display());
        }
        folder.remove_marker()?;
        files::remove(&path)?;
        let acknowledged = if has_unsent { AcknowledgedBuckets::default() } else { AcknowledgedBuckets::ALL };
        let again = |range| Pending { input: Input::Scan(range), acknowledged, is_counted: true };
        state.pending.extend(file.ranges.into_iter().map(again));
    }
    state.files = kept;
    state.pending.retain_mut(|pending| match &mut pending.input {
        Input::Rows(file, _) => new_indices[*file].map(|index| *file = index).is_some(),
        Input::Scan(_) => true,
    });
    Ok(())
}

/// Cuts the unread token ranges so that there are about `splits` of them, whatever an earlier run chose. A range that
/// was begun can be cut only if `rows_follow_tokens`.
pub fn resplit(state: &mut State, splits: u32, rows_follow_tokens: bool) {
    let width = |pending: &Pending| match &pending.input {
        Input::Scan(range) if range.last_key.is_none() && (range.cursor.is_none() || rows_follow_tokens) => {
            range.width() as f64
        }
        _ => 0.0,
    };
    let total: f64 = state.pending.iter().map(width).sum();
    for pending in std::mem::take(&mut state.pending) {
        let parts = (f64::from(splits) * width(&pending) / total).round() as u32;
        let Input::Scan(whole) = &pending.input else {
            state.pending.push(pending);
            continue;
        };
        let mut rest = whole.clone();
        for end in Shard::all(parts).filter_map(|shard| whole.part(shard)).map(|part| part.end) {
            if let Some((first, second)) = rest.cut(end) {
                state.pending.push(Pending { input: Input::Scan(first), ..pending });
                rest = second;
            }
        }
        state.pending.push(Pending { input: Input::Scan(rest), ..pending });
    }
}
