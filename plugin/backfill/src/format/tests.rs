use std::net::{Ipv4Addr, Ipv6Addr};

use apache_avro::types::Value;
use cql::Scalar;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::events::{EventKeyEncoder, key_schema};
use super::key::Unsendable;
use crate::table::{Keys, Table};

/// Every run tries the same cases, unless `PROPTEST_RNG_SEED` names others.
pub fn seeded() -> ProptestConfig {
    let asked = ProptestConfig::default().rng_seed;
    ProptestConfig {
        rng_seed: if matches!(asked, RngSeed::Random) { RngSeed::Fixed(2027) } else { asked },
        cases: 1000,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A CQL value, and what an Avro reader must make of it.
pub fn value_and_meaning() -> impl Strategy<Value = (Scalar, Vec<u8>, Value)> {
    let hex = |bytes: [u8; 16]| uuid::Uuid::from_bytes(bytes);
    let groups = |address: Ipv6Addr| address.segments().map(|group| format!("{group:x}")).join(":");
    let integer = || (1..=0x7eu8, any::<Vec<u8>>()).prop_map(|(first, rest)| [vec![first], rest].concat());
    prop_oneof![
        any::<String>().prop_map(|text| (Scalar::Text, text.clone().into(), Value::String(text))),
        "[ -~]*".prop_map(|text| (Scalar::Ascii, text.clone().into(), Value::String(text))),
        any::<Vec<u8>>().prop_map(|bytes| (Scalar::Blob, bytes.clone(), Value::Bytes(bytes))),
        any::<bool>().prop_map(|truth| (Scalar::Boolean, vec![truth.into()], Value::Boolean(truth))),
        any::<u8>().prop_map(|byte| (Scalar::TinyInt, vec![byte], Value::Int(byte.into()))),
        any::<u16>().prop_map(|n| (Scalar::SmallInt, n.to_be_bytes().into(), Value::Int(n.into()))),
        any::<i32>().prop_map(|n| (Scalar::Int, n.to_be_bytes().into(), Value::Int(n))),
        any::<i64>().prop_map(|n| (Scalar::BigInt, n.to_be_bytes().into(), Value::Long(n))),
        any::<i64>().prop_map(|n| (Scalar::Timestamp, n.to_be_bytes().into(), Value::TimestampMillis(n))),
        any::<i32>().prop_map(|n| (Scalar::Date, (n ^ i32::MIN).to_be_bytes().into(), Value::Date(n))),
        (0..86_400_000_000i64).prop_map(|n| (Scalar::Time, (n * 1000).to_be_bytes().into(), Value::TimeMicros(n))),
        any::<f32>().prop_map(|n| (Scalar::Float, n.to_be_bytes().into(), Value::Float(n))),
        any::<f64>().prop_map(|n| (Scalar::Double, n.to_be_bytes().into(), Value::Double(n))),
        any::<[u8; 16]>().prop_map(move |bytes| (Scalar::Uuid, bytes.into(), Value::Uuid(hex(bytes)))),
        any::<[u8; 4]>().prop_map(|bytes| (
            Scalar::Inet,
            bytes.into(),
            Value::String(Ipv4Addr::from(bytes).to_string())
        )),
        any::<[u8; 16]>().prop_map(move |bytes| (Scalar::Inet, bytes.into(), Value::String(groups(bytes.into())))),
        integer().prop_map(|bytes| (Scalar::Varint, bytes.clone(), Value::Bytes(bytes))),
        (integer(), any::<i32>()).prop_map(|(bytes, scale)| {
            let fields = vec![("bigint".into(), Value::Bytes(bytes.clone())), ("scale".into(), Value::Int(scale))];
            (Scalar::Decimal, [&scale.to_be_bytes()[..], &bytes].concat(), Value::Record(fields))
        }),
    ]
}

pub fn one_key<'a>(cells: impl IntoIterator<Item = Option<&'a [u8]>>) -> Keys {
    let mut keys = Keys::default();
    cells.into_iter().for_each(|cell| keys.push_cell(cell));
    keys.end_key();
    keys
}

fn avro(table: &Table, keys: &Keys) -> Result<Vec<u8>, Unsendable> {
    EventKeyEncoder::new(table).encode(keys.get(0)).map(|key| key.avro.to_vec())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_independent_reader_decodes_the_same_values(columns in prop::collection::vec(value_and_meaning(), 1..6), split in 1..6usize) {
        let table = Table::sample(&columns.iter().map(|column| column.0).collect::<Vec<_>>(), split.min(columns.len()));
        let bytes = avro(&table, &one_key(columns.iter().map(|column| Some(&column.1[..])))).unwrap();
        // Java finds the bare name `cql_decimal` outside the enclosing namespace; apache-avro does not.
        let text = key_schema(&table).unwrap().replace(r#""namespace":"","#, "");
        let schema = apache_avro::Schema::parse_str(&text).unwrap();
        let mut rest = &bytes[..];
        let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema).build().unwrap();
        let expected = table.columns.iter().zip(columns).enumerate().map(|(index, (column, (_, _, meaning)))| {
            (column.name.clone(), if index < table.partition_columns { meaning } else { Value::Union(1, Box::new(meaning)) })
        });
        prop_assert_eq!(reader.read_value(&mut rest).unwrap(), Value::Record(expected.collect()));
        prop_assert!(rest.is_empty());
    }

    /// The second key is the first with one bit changed, so that both are nearly always values of the type.
    #[test]
    fn two_partitions_never_share_an_event((kind, first, _) in value_and_meaning(), byte: prop::sample::Index, bit in 0..8) {
        prop_assume!(!first.is_empty());
        let (table, mut second) = (Table::sample(&[kind], 1), first.clone());
        *byte.get_mut(&mut second) ^= 1u8 << bit;
        let [first, second] = [first, second].map(|value| avro(&table, &one_key([Some(&value[..])])));
        prop_assert!(first.is_ok() && first != second);
    }
}

#[test]
fn keys_that_would_arrive_altered_are_refused() {
    let mapped = Ipv4Addr::new(1, 2, 3, 4).to_ipv6_mapped().octets();
    let cases: [(Scalar, &[u8], Unsendable); 6] = [
        (Scalar::Int, &[], Unsendable::Empty),
        (Scalar::Time, &1001i64.to_be_bytes(), Unsendable::FineTime),
        (Scalar::Inet, &mapped, Unsendable::MappedAddress),
        (Scalar::Varint, &[0, 1], Unsendable::Irregular),
        (Scalar::Boolean, &[2], Unsendable::Irregular),
        (Scalar::Text, &[0xc0, 0x80], Unsendable::Irregular),
    ];
    for (kind, value, reason) in cases {
        assert_eq!(avro(&Table::sample(&[kind], 1), &one_key([Some(value)])), Err(reason));
    }
}

#[test]
fn a_nan_keeps_its_payload() {
    let bytes = avro(&Table::sample(&[Scalar::Float], 1), &one_key([Some(&[0x7f, 0xc0, 0, 1][..])]));
    assert_eq!(bytes.unwrap(), [1, 0, 0xc0, 0x7f]);
}
