//! Writes numbers and strings as Java does.

/// A `DeletionTime` that deletes nothing.
pub const NOT_DELETED: [u8; 12] = [0x7f, 0xff, 0xff, 0xff, 0x80, 0, 0, 0, 0, 0, 0, 0];

/// Java's `DataOutput`.
pub trait Put {
    fn int(&mut self, value: i32);
    fn long(&mut self, value: i64);
    fn vint(&mut self, value: u64);
    /// At most 65,535 bytes, after their length.
    fn short_sized(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    #[inline]
    fn int(&mut self, value: i32) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn long(&mut self, value: i64) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn vint(&mut self, value: u64) {
        cql::vint::write(value, self);
    }

    #[inline]
    fn short_sized(&mut self, bytes: &[u8]) {
        self.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
        self.extend_from_slice(bytes);
    }
}
