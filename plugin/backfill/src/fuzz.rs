//! The entry points of the fuzz targets in tests/fuzz. Each must neither panic nor allocate without bound.

use std::sync::Arc;

use cql::Scalar;

use crate::export::{Dialect, Reader};
use crate::journal::State;
use crate::pulsar::frame::{self, Frame};
use crate::table::Table;

/// Reads the bytes as a journal, and as the state inside one whose checksum is right.
pub fn journal(bytes: &[u8]) {
    let _ = engine::journal::decode::<State>(bytes);
    if let Ok(state) = serde_json::from_slice::<State>(bytes)
        && state.check().is_ok()
    {
        let _ = state.shares();
    }
}

/// The first byte picks a column type. Whatever is read must be written and read back the same.
pub fn csv_keys(bytes: &[u8]) {
    let Some((pick, text)) = bytes.split_first() else { return };
    let table =
        Arc::new(Table::sample(&[Table::KEY_TYPES[usize::from(*pick) % Table::KEY_TYPES.len()], Scalar::Text], 1));
    let dialect = Dialect { header: false, ..Dialect::default() };
    let read = |text: Vec<u8>| {
        Reader::new(String::new(), Box::new(std::io::Cursor::new(text)), dialect.clone(), table.clone())?.read(100)
    };
    if let Ok(keys) = read(text.to_vec()) {
        assert_eq!(read(dialect.lines(&table, &keys).text).expect("our own text is read"), keys);
    }
}

pub fn broker_frames(bytes: &[u8]) {
    let mut input = bytes.into();
    while let Ok(Some(frame)) = frame::decode(&mut input) {
        if let Frame::Message(_, payload) = frame
            && let Ok((metadata, body)) = payload.open()
        {
            let _ = crate::pulsar::unbatch::messages_of(metadata, body, |_, _| {});
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use crate::pulsar::frame;

    fn mutated(bytes: &[u8], edits: &[(Index, u8)]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = *byte;
        }
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::format::tests::seeded() })]

        /// The targets' own checks, on sound input with a few bytes changed.
        #[test]
        fn the_targets_survive_mutations(edits in prop::collection::vec((any::<Index>(), prop_oneof![b'0'..=b'9', any::<u8>()]), 1..4)) {
            let journal = include_str!("../../../tests/data/journal/backfill-format-1.json");
            let state = journal.split_once("\"state\":").unwrap().1.strip_suffix('}').unwrap();
            super::journal(&mutated(state.as_bytes(), &edits));
            for row in ["\x011,a\n", "\x05-1.10E+3,\"a\\\"\"\n", "\x0d2023-03-02T10:11:12.5Z,\n", "\x08::1,\"\"\n"] {
                super::csv_keys(&mutated(row.as_bytes(), &edits));
            }
            let mut frames = Vec::new();
            frame::encode(pulsar::proto::base_command::Type::Message, |command| command.message = Some(Default::default()), &mut frames);
            super::broker_frames(&mutated(&frames.repeat(2), &edits));
        }
    }
}
