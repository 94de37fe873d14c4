//! Reads CQL values from CSV files as people, cqlsh and DSBulk write them. What has two meanings is refused, with the
//! file, the line and the flag that settles it.
//!
//! ```text
//! source (decompress, decode) -> header (layout) -> tokenizer -> batch (rows, cells) -> value (serialized bytes)
//! ```
//!
//! The backfill reads its own export files with the same tokenizer. This crate logs nothing, because a tool's log
//! admits only the tool's own crate and `engine`.

mod backslashes;
mod batch;
mod decode;
mod files;
mod header;
mod layout;
mod options;
mod reader;
mod sample;
mod source;
#[cfg(test)]
mod tests;
pub mod tokenizer;
mod value;

pub use backslashes::Backslashes;
pub use batch::{Batch, Cell, Fields, Malformed, Row};
pub use decode::{Compression, decoded};
pub use encoding_rs::Encoding;
pub use files::files_at;
pub use layout::{FileFormat, Header, Layout, Wanted};
pub use options::{CsvOptions, DatePattern};
pub use reader::{Next, Reader};
pub use value::{BlobForm, DateFormat, Problem, ValueFormat, excerpt};
