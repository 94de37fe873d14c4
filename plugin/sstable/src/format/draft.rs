//! The files of one SSTable.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

/// The components, in the order in which they get their final names: the table of contents is last.
pub const COMPONENTS: [&str; 8] = [
    "Index.db",
    "Summary.db",
    "Filter.db",
    "Statistics.db",
    "CompressionInfo.db",
    "Digest.crc32",
    "Data.db",
    "TOC.txt",
];

/// An SSTable under temporary names that no loader recognises.
#[derive(Clone)]
pub struct Draft(pub(super) PathBuf);

impl Draft {
    pub fn path(&self, component: &str) -> PathBuf {
        self.0.with_extension(format!("{component}.part"))
    }

    pub fn final_name(generation: usize, component: &str) -> String {
        format!("md-{generation}-big-{component}")
    }

    pub(super) fn create(&self, component: &str) -> io::Result<File> {
        File::create_new(self.path(component))
    }

    pub(super) fn write(&self, component: &str, bytes: &[u8]) -> io::Result<()> {
        self.create(component)?.write_all(bytes)
    }
}
