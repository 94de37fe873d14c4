//! The export files: the durable record of the keys that were read.

mod compression;
mod dialect;
mod folder;
mod reader;
mod rejects;
pub mod user_keys;
mod writer;

pub use compression::{Compression, Encoding};
pub use dialect::{Dialect, Lines};
pub use folder::{Folder, NameFormat};
pub use reader::Reader;
pub use rejects::RejectsFile;
use serde::{Deserialize, Serialize};
pub use writer::{ExportFile, Unsynced, Writer, checksum};

/// Everything that decides what the files look like. A run is resumed only with the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    pub dialect: Dialect,
    pub encoding: Encoding,
    pub compression: Compression,
    pub names: NameFormat,
    #[serde(rename = "rows_a_file")]
    pub rows_per_file: Option<u64>,
}

impl Format {
    /// Whether we, or the Java tool, would take a file of this name for part of an export.
    fn is_export_like(&self, name: &str) -> bool {
        name.starts_with("output-") || self.names.number_of(name, self.compression.suffix()).is_some()
    }
}

#[cfg(test)]
mod tests;
