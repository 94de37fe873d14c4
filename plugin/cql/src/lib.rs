//! CQL types, their text forms and partition tokens. No I/O.
//!
//! A value is always its serialized bytes, as the native protocol and SSTables carry it.

mod partitioner;
mod scalar;
pub mod text;
mod types;
pub mod vint;

pub use partitioner::{Partitioner, murmur3_128, partition_key};
pub use scalar::Scalar;
pub use types::{Type, UserType};

/// Quotes a keyspace, table or column name, so that a query reads it as exactly that name.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quote_in_a_name_cannot_end_the_identifier() {
        assert_eq!(super::quote_identifier(r#"a"; DROP"#), r#""a""; DROP""#);
    }
}
