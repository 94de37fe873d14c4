//! The `md` SSTable format, which every Cassandra from 3.11 to 5.0 loads. Comments name the Java classes that read
//! each part. Numbers are big-endian unless a comment says otherwise.

mod cardinality;
mod data;
mod draft;
mod keys;
mod layout;
mod marshal;
mod put;
mod row;
mod row_index;
mod statistics;
mod writer;

pub use draft::{COMPONENTS, Draft};
pub use layout::{Layout, Liveness, StoredColumn};
pub use row::{Cells, MAX_STORED_ROW_BYTES, Part};
pub use writer::{Writer, Written};
