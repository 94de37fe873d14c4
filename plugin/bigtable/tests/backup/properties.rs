//! What holds for any bytes. The fuzzer runs these too.

use bigtable_backup::format::row::Row;
use bigtable_backup::format::{families, sequence};

/// Reads a file that arrives in pieces of this size.
pub fn rows(bytes: &[u8], piece: usize) -> Result<Vec<Row>, String> {
    let (mut reader, mut rows) = (sequence::Reader::default(), Vec::new());
    for piece in bytes.chunks(piece) {
        reader.feed(piece);
        while let Some(more) = reader.next_rows().map_err(|error| format!("{error:#}"))? {
            rows.extend(more);
        }
    }
    reader.finish().map(|()| rows).map_err(|error| error.to_string())
}

pub fn file(rows: &[Row]) -> Vec<u8> {
    let mut writer = sequence::Writer::default();
    let mut blocks: Vec<_> = rows.iter().filter_map(|row| writer.push(row).unwrap()).collect();
    blocks.push(writer.flush());
    blocks.concat()
}

pub fn sequence_file(bytes: &[u8]) {
    let whole = rows(bytes, usize::MAX);
    assert_eq!(whole, rows(bytes, 97));
    if let Ok(found) = &whole {
        assert_eq!(rows(&file(found), usize::MAX), whole);
    }
}

pub fn pickle(bytes: &[u8]) {
    if let Ok(found) = families::decode(bytes) {
        let again = families::encode(&found);
        assert!(again.len() > families::MOST_BYTES || families::decode(&again).unwrap() == found);
    }
}
