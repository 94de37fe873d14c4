//! Any file is read or refused, and its rows come in the order of their lines.

#![no_main]

use csv_input::{Backslashes, Batch, FileFormat, Header, Reader, Wanted};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, file)) = bytes.split_first() else { return };
    let header = [Header::Names, Header::AnyText, Header::Absent][usize::from(choice) % 3];
    let forms = [Backslashes::Plain, Backslashes::Dsbulk, Backslashes::Cqlsh, Backslashes::CqlshOld];
    let format =
        FileFormat { header, backslashes: forms.get(usize::from(choice >> 5)).copied(), ..FileFormat::default() };
    let wanted = [Wanted { name: "a", required: true }, Wanted { name: "b", required: false }];
    let Ok(mut reader) = Reader::new("file", std::io::Cursor::new(file.to_vec()), &wanted, &format, |_, _| false)
    else {
        return;
    };
    let (mut batch, mut line) = (Batch::default(), 0);
    while let Ok(true) = reader.read(&mut batch) {
        for row in batch.rows() {
            assert!(std::mem::replace(&mut line, row.line()) < row.line());
            let Ok(fields) = row.fields() else { continue };
            let length = |index| fields.get(index, &mut Vec::new()).map_or(0, |cell| cell.text.len());
            assert!(length(0) + length(1) <= row.raw().len());
        }
    }
});
