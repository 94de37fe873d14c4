//! csv-to-sstable's schema, control file and value parsers. Its tests/data folder makes a good first corpus.

#![no_main]

#[path = "../../../plugin/sstable/tests/parsers/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|text: &str| {
    properties::schema(text);
    properties::control(text);
    properties::value(text);
});
