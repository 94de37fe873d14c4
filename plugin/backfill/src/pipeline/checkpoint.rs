//! Puts a state on disk in the order that a power cut cannot spoil: the files, the journal, and then the marker.

use std::sync::Arc;

use engine::journal::Journal;

use crate::export::{Folder, Unsynced};
use crate::journal::{Origin, State};

pub struct Checkpointer {
    journal: Arc<Journal<State>>,
    folder: Folder,
    saved: Option<State>,
}

impl Checkpointer {
    pub fn new(journal: Arc<Journal<State>>, folder: Folder) -> Checkpointer {
        Checkpointer { journal, folder, saved: None }
    }

    /// `unsynced` is what was written since the last call. This blocks.
    pub fn save(&mut self, state: &State, unsynced: Unsynced) -> anyhow::Result<()> {
        if self.saved.as_ref() == Some(state) {
            return Ok(());
        }
        unsynced.sync(&self.folder)?;
        self.journal.save(state)?;
        unsynced.staged.iter().try_for_each(|name| self.folder.publish(name))?;
        if earns_marker(state) && !self.saved.as_ref().is_some_and(earns_marker) {
            self.folder.write_marker(&state.export_id)?;
        }
        self.saved = Some(state.clone());
        Ok(())
    }
}

/// The Java tool's marker says that the export files hold every key of the table.
fn earns_marker(state: &State) -> bool {
    state.origin == Origin::Scan && state.is_whole_export && !state.has_ranges_left()
}
