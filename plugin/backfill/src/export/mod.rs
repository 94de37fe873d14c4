//! The export files: the durable record of the keys that were read.

mod compression;
mod dialect;
mod folder;
mod format;
mod reader;
mod rejects;
pub mod user_keys;
mod writer;

pub use compression::Compression;
pub use dialect::{Dialect, Lines};
pub use folder::Folder;
pub use format::Format;
pub use reader::{Reader, reads_back};
pub use rejects::RejectsFile;
pub use writer::{ExportFile, Unsynced, Writer, checksum};

#[cfg(test)]
mod tests;
