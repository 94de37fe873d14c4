//! The index within a wide partition, with which a slice is read without the rows before it: `RowIndexEntry` and
//! `IndexInfo`. Offsets count from the partition's start.

use cql::vint;

use super::put::{NOT_DELETED, Put};

const BLOCK_BYTES: u64 = 64 << 10;
/// The index is kept in memory until its partition ends, so blocks double in size whenever it has grown by this much.
const INDEX_BYTES_PER_DOUBLING: usize = 256 << 10;
/// `ClusteringPrefix.Kind.CLUSTERING`
const WHOLE_CLUSTERING: u8 = 4;

#[derive(Default)]
pub struct RowIndex {
    /// The offset of the first row.
    header_length: u64,
    blocks: Vec<u8>,
    block_offsets: Vec<i32>,
    open_block_start: Option<u64>,
}

impl RowIndex {
    #[inline]
    pub fn add_row(&mut self, clustering: &[u8], start: u64, end: u64) {
        let block_start = *self.open_block_start.get_or_insert(start);
        if block_start == start {
            if self.block_offsets.is_empty() {
                self.header_length = start;
            }
            self.block_offsets.push(self.blocks.len() as i32);
            self.blocks.push(WHOLE_CLUSTERING);
            self.blocks.extend_from_slice(clustering);
        }
        if end - block_start >= BLOCK_BYTES << (self.blocks.len() / INDEX_BYTES_PER_DOUBLING) {
            self.close_block(clustering, end);
        }
    }

    fn close_block(&mut self, last_clustering: &[u8], end: u64) {
        let Some(start) = self.open_block_start.take() else { return };
        self.blocks.push(WHOLE_CLUSTERING);
        self.blocks.extend_from_slice(last_clustering);
        self.blocks.vint(start);
        vint::write_signed((end - start) as i64 - BLOCK_BYTES as i64, &mut self.blocks);
        self.blocks.push(0); // no open range tombstone
    }

    /// Appends the index after its size, and makes ready for the next partition. One block needs no index.
    #[inline]
    pub fn finish(&mut self, last_clustering: &[u8], partition_size: u64, out: &mut Vec<u8>) {
        let count = self.block_offsets.len() as u64;
        if count > 1 {
            self.close_block(last_clustering, partition_size);
            let head = vint::size(self.header_length) + NOT_DELETED.len() + vint::size(count);
            out.vint((head + self.blocks.len()) as u64 + 4 * count);
            out.vint(self.header_length);
            out.extend_from_slice(&NOT_DELETED);
            out.vint(count);
            out.extend_from_slice(&self.blocks);
            self.block_offsets.iter().for_each(|&offset| out.int(offset));
        } else {
            out.push(0);
        }
        self.blocks.clear();
        self.block_offsets.clear();
        self.open_block_start = None;
    }
}
