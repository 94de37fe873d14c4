//! bigtable-backup's SequenceFile and pickle parsers. tests/data/bigtable makes a good first corpus.

#![no_main]

#[path = "../../../plugin/bigtable/tests/backup/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    properties::sequence_file(bytes);
    properties::pickle(bytes);
});
