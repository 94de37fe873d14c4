//! Any file is read or refused, and its rows come in the order of their lines.

#![no_main]

use engine::user_csv::{Batch, Header, Options, Reader, Wanted};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, file)) = bytes.split_first() else { return };
    let header = [Header::Names, Header::AnyText, Header::Absent][usize::from(choice) % 3];
    let options = Options { header, backslash_escapes: choice > 127, ..Options::default() };
    let wanted = [Wanted { name: "a", required: true }, Wanted { name: "b", required: false }];
    let Ok(mut reader) = Reader::new("file", std::io::Cursor::new(file.to_vec()), &wanted, &options) else { return };
    let (mut batch, mut line) = (Batch::default(), 0);
    while let Ok(true) = reader.read(&mut batch) {
        for row in batch.rows() {
            assert!(std::mem::replace(&mut line, row.line()) < row.line());
            assert!(row.fields().map_or(0, |fields| fields.get(0).len() + fields.get(1).len()) <= row.raw().len());
        }
    }
});
