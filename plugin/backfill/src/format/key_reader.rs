//! Reads the keys of a topic's messages. `None` means that the bytes are no key of the table.

use cql::Scalar;
use serde::Deserialize;

use super::avro::{self, AvroType, write_bytes, write_long};
use super::avro_reader::{read_bytes, read_is_present, read_long};
use super::json_reader::{read_float, read_members, read_string};
use crate::table::{Keys, Table};

#[derive(Deserialize)]
struct Decimal {
    bigint: String,
    scale: i32,
}

/// How many bytes of an Avro key are its partition columns.
pub fn partition_length(table: &Table, key: &[u8]) -> Option<usize> {
    let mut rest = key;
    for column in &table.columns[..table.partition_columns] {
        match avro::mapping(column.kind).0 {
            AvroType::String | AvroType::Bytes => read_bytes(&mut rest).map(drop),
            AvroType::Boolean | AvroType::Int | AvroType::Long => read_long(&mut rest).map(drop),
            AvroType::Float => rest.split_off(..4).map(drop),
            AvroType::Double => rest.split_off(..8).map(drop),
            AvroType::Decimal => read_bytes(&mut rest).and(read_long(&mut rest)).map(drop),
            AvroType::Duration => None,
        }?;
    }
    Some(key.len() - rest.len())
}

/// Appends the primary key that an Avro key names. On `None`, `keys` is unchanged.
pub fn push_primary_key(table: &Table, mut key: &[u8], keys: &mut Keys, cell: &mut Vec<u8>) -> Option<()> {
    let mut nulls = 0;
    let pushed = table.columns.iter().enumerate().try_for_each(|(index, column)| {
        let is_present = index < table.partition_columns || read_is_present(&mut key)?;
        cell.clear();
        if is_present {
            read_cell(column.kind, &mut key, cell)?;
        }
        nulls += usize::from(!is_present);
        keys.push_cell(is_present.then_some(cell));
        Some(())
    });
    let is_key =
        pushed.is_some() && key.is_empty() && [0, table.columns.len() - table.partition_columns].contains(&nulls);
    if is_key {
        keys.end_key()
    } else {
        keys.truncate(keys.len())
    }
    is_key.then_some(())
}

fn read_cell(kind: Scalar, input: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    match kind {
        Scalar::Text | Scalar::Ascii | Scalar::Blob | Scalar::Varint => out.extend_from_slice(read_bytes(input)?),
        Scalar::Uuid | Scalar::TimeUuid | Scalar::Inet => cql::text::read(kind, read_bytes(input)?, out).ok()?,
        Scalar::Boolean => out.push(*input.split_off_first()?),
        Scalar::TinyInt => out.push(read_long(input)?.try_into().ok()?),
        Scalar::SmallInt => out.extend(u16::try_from(read_long(input)?).ok()?.to_be_bytes()),
        Scalar::Int => out.extend(i32::try_from(read_long(input)?).ok()?.to_be_bytes()),
        Scalar::BigInt | Scalar::Timestamp => out.extend(read_long(input)?.to_be_bytes()),
        Scalar::Date => out.extend((i32::try_from(read_long(input)?).ok()? ^ i32::MIN).to_be_bytes()),
        Scalar::Time => out.extend(read_long(input)?.checked_mul(1000)?.to_be_bytes()),
        Scalar::Float => out.extend(input.split_off(..4)?.iter().rev()),
        Scalar::Double => out.extend(input.split_off(..8)?.iter().rev()),
        Scalar::Decimal => {
            let unscaled = read_bytes(input)?;
            out.extend(i32::try_from(read_long(input)?).ok()?.to_be_bytes().iter().chain(unscaled));
        }
        Scalar::Duration => return None,
    }
    Some(())
}

/// Puts the Avro form of a JSON key in `out`. The connector makes the one from the other, field by field.
pub fn json_to_avro(table: &Table, key: &[u8], out: &mut Vec<u8>) -> Option<()> {
    key.starts_with(b"{").then_some(())?;
    out.clear();
    let mut columns = table.columns.iter().enumerate();
    read_members(key, |name, json| {
        let (index, column) = columns.next().filter(|(_, column)| column.name == name)?;
        if index >= table.partition_columns {
            write_long((json != "null").into(), out);
            if json == "null" {
                return Some(());
            }
        }
        let binary = |text: &str| base64_simd::STANDARD.decode_to_vec(text).ok();
        match avro::mapping(column.kind).0 {
            AvroType::String => write_bytes(read_string(json)?.as_bytes(), out),
            AvroType::Bytes => write_bytes(&binary(&read_string(json)?)?, out),
            AvroType::Boolean => out.push(json.parse::<bool>().ok()?.into()),
            AvroType::Float => out.extend(read_float::<f32>(json)?.to_le_bytes()),
            AvroType::Double => out.extend(read_float::<f64>(json)?.to_le_bytes()),
            AvroType::Decimal => {
                let Decimal { bigint, scale } = serde_json::from_str(json).ok()?;
                write_bytes(&binary(&bigint)?, out);
                write_long(scale.into(), out);
            }
            AvroType::Int | AvroType::Long => write_long(json.parse().ok()?, out),
            AvroType::Duration => return None,
        }
        Some(())
    })?;
    columns.next().is_none().then_some(())
}

#[cfg(test)]
mod tests {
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
        json_to_avro(&table, json, &mut found).unwrap();
        assert_eq!(found, expected);
        assert_eq!(json_to_avro(&table, &expected, &mut found), None);
    }
}
