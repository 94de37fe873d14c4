//! The `md` SSTable format, which every Cassandra from 3.11 to 5.0 loads. Comments name the Java classes that read
//! each part. Numbers are big-endian unless a comment says otherwise.

mod cardinality;
mod data;
mod keys;
mod layout;
mod marshal;
mod row;
mod row_index;
mod statistics;
mod writer;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

pub use layout::{Layout, Liveness, StoredColumn};
pub use row::{Cells, Part};
pub use writer::{Writer, Written};

/// In the order in which they get their final names: the table of contents is last.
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

/// A `DeletionTime` that deletes nothing.
const NOT_DELETED: [u8; 12] = [0x7f, 0xff, 0xff, 0xff, 0x80, 0, 0, 0, 0, 0, 0, 0];

/// An SSTable under temporary names that no loader recognises.
#[derive(Clone)]
pub struct Draft(PathBuf);

impl Draft {
    pub fn path(&self, component: &str) -> PathBuf {
        self.0.with_extension(format!("{component}.part"))
    }

    pub fn final_name(generation: usize, component: &str) -> String {
        format!("md-{generation}-big-{component}")
    }

    fn create(&self, component: &str) -> io::Result<File> {
        File::create_new(self.path(component))
    }

    fn write(&self, component: &str, bytes: &[u8]) -> io::Result<()> {
        self.create(component)?.write_all(bytes)
    }
}

/// Java's `DataOutput`.
trait Put {
    fn int(&mut self, value: i32);
    fn long(&mut self, value: i64);
    fn vint(&mut self, value: u64);
    /// At most 65,535 bytes, after their length.
    fn short_sized(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    #[inline]
    fn int(&mut self, value: i32) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn long(&mut self, value: i64) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn vint(&mut self, value: u64) {
        cql::vint::write(value, self);
    }

    #[inline]
    fn short_sized(&mut self, bytes: &[u8]) {
        self.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
        self.extend_from_slice(bytes);
    }
}
