//! What holds for any bytes. The fuzzer runs these too.

use bigtable_backup::format::row::Row;
use bigtable_backup::format::sequence::Block;
use bigtable_backup::format::{families, sequence};

/// Reads a file that arrives in pieces of this size.
pub fn blocks(bytes: &[u8], piece: usize) -> Result<Vec<Block>, String> {
    let (mut reader, mut blocks) = (sequence::Reader::default(), Vec::new());
    for piece in bytes.chunks(piece) {
        reader.feed(piece);
        while let Some(block) = reader.next_block().map_err(|error| format!("{error:#}"))? {
            block.rows().map_err(|error| format!("{error:#}"))?;
            blocks.push(block);
        }
    }
    reader.finish().map(|()| blocks).map_err(|error| error.to_string())
}

pub fn rows(blocks: &[Block]) -> Vec<Row<'_>> {
    blocks.iter().flat_map(|block| block.rows().unwrap()).collect()
}

pub fn file(rows: &[Row]) -> Vec<u8> {
    let mut writer = sequence::Writer::default();
    let mut blocks: Vec<_> = rows.iter().filter_map(|row| writer.push(row).unwrap()).collect();
    blocks.push(writer.flush());
    blocks.concat()
}

pub fn sequence_file(bytes: &[u8]) {
    let (whole, in_pieces) = (blocks(bytes, usize::MAX), blocks(bytes, 97));
    assert_eq!(whole.as_deref().map(rows), in_pieces.as_deref().map(rows));
    if let Ok(found) = whole.as_deref().map(rows) {
        assert_eq!(rows(&blocks(&file(&found), usize::MAX).unwrap()), found);
    }
}

pub fn pickle(bytes: &[u8]) {
    if let Ok(found) = families::decode(bytes) {
        let again = families::encode(&found);
        assert!(again.len() > families::MAX_BYTES || families::decode(&again).unwrap() == found);
    }
}
