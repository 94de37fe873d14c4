//! The timeuuid keys that are generated for a control file's first column.

/// 1970-01-01 in a UUID's ticks of 100 ns.
const UNIX_EPOCH: u64 = 122_192_928_000_000_000;

/// Version 1 UUIDs that rise with the row's number. A random node and clock sequence keep runs apart.
pub struct TimeUuids {
    first_tick: u64,
    clock_sequence: u16,
    node: [u8; 6],
}

impl TimeUuids {
    pub fn from_now() -> Self {
        let [a, b, c, d, e, f, _, _, _, g, h, ..] = uuid::Uuid::new_v4().into_bytes();
        TimeUuids {
            first_tick: UNIX_EPOCH + (jiff::Timestamp::now().as_nanosecond() / 100) as u64,
            clock_sequence: u16::from_be_bytes([g, h]),
            // The multicast bit marks a node that is no network card's address.
            node: [a | 1, b, c, d, e, f],
        }
    }

    pub fn nth(&self, row: u64) -> [u8; 16] {
        uuid::Builder::from_gregorian_timestamp(self.first_tick + row, self.clock_sequence, &self.node)
            .into_uuid()
            .into_bytes()
    }
}
