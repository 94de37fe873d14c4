//! The connector's JSON keys. It makes them from the event's Avro key, field by field, so they turn back into it.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::format::avro::{self, AvroType, write_bytes, write_long};
use crate::table::Table;

#[derive(Deserialize)]
struct Decimal {
    bigint: String,
    scale: i32,
}

/// Puts the Avro form of a JSON key of this table in `out`. `None` if `key` is anything else.
pub fn to_avro(table: &Table, key: &[u8], out: &mut Vec<u8>) -> Option<()> {
    key.starts_with(b"{").then_some(())?;
    let fields: HashMap<&str, &RawValue> = serde_json::from_slice(key).ok()?;
    out.clear();
    for (index, column) in table.columns.iter().enumerate() {
        let json = fields.get(column.name.as_str())?.get();
        if index >= table.partition_columns {
            write_long((json != "null").into(), out);
            if json == "null" {
                continue;
            }
        }
        let text = || serde_json::from_str::<String>(json).ok();
        let binary = |text: String| base64_simd::STANDARD.decode_to_vec(text).ok();
        match avro::mapping(column.kind).0 {
            AvroType::String => write_bytes(text()?.as_bytes(), out),
            AvroType::Bytes => write_bytes(&binary(text()?)?, out),
            AvroType::Boolean => out.push(json.parse::<bool>().ok()?.into()),
            // Jackson puts NaN and the infinities in quotes.
            AvroType::Float => out.extend(json.trim_matches('"').parse::<f32>().ok()?.to_le_bytes()),
            AvroType::Double => out.extend(json.trim_matches('"').parse::<f64>().ok()?.to_le_bytes()),
            AvroType::Decimal => {
                let Decimal { bigint, scale } = serde_json::from_str(json).ok()?;
                write_bytes(&binary(bigint)?, out);
                write_long(scale.into(), out);
            }
            AvroType::Int | AvroType::Long => write_long(json.parse().ok()?, out),
            AvroType::Duration => return None,
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use cql::Scalar;

    use super::*;
    use crate::format::tests::one_key;

    #[test]
    fn a_json_key_matches_the_event_that_it_came_from() {
        let table = Table::sample(
            &[Scalar::Text, Scalar::TinyInt, Scalar::Float, Scalar::Decimal, Scalar::Blob, Scalar::Date],
            2,
        );
        let cells: [Option<&[u8]>; 6] =
            [Some(b"a\""), Some(&[0xff]), Some(&[0xff, 0x80, 0, 0]), Some(&[0, 0, 0, 2, 110]), Some(&[1]), None];
        let (mut expected, mut found) = (Vec::new(), Vec::new());
        crate::format::key::write(&table, one_key(cells).get(0), &mut expected).unwrap();
        let json = br#"{"c0":"a\"","c1":255,"c2":"-Infinity","c3":{"bigint":"bg==","scale":2},"c4":"AQ==","c5":null}"#;
        to_avro(&table, json, &mut found).unwrap();
        assert_eq!(found, expected);
        assert_eq!(to_avro(&table, &expected, &mut found), None);
    }
}
