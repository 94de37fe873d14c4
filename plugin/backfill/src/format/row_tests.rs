//! Rows against what the real connector wrote, and against independent decoders.

use std::sync::Arc;

use apache_avro::types::Value as Avro;
use cql::{Scalar, Type, UserType};
use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::composite::Place;
use super::tests::{one_key, seeded, value_and_meaning};
use super::{OutputFormat, RowComparer, RowFormat, Scratch, connector_types, key_reader, map_key, schema};
use crate::cassandra::parse_type;
use crate::table::{KeyColumn, Keys, Table, ValueColumn};

const FORMATS: [OutputFormat; 3] = [OutputFormat::KeyValueAvro, OutputFormat::KeyValueJson, OutputFormat::Json];

fn recorded() -> Value {
    serde_json::from_str(include_str!("../../../../tests/data/rows/cases.json")).unwrap()
}

/// The items between the outer parentheses of a statement.
fn items(statement: &str) -> Vec<&str> {
    let (inside, mut depth) = (statement.split_once('(').unwrap().1, 0);
    let inside = inside.split(" WITH ").next().unwrap().strip_suffix(')').unwrap();
    let is_separator = move |letter| {
        depth += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
        letter == ',' && depth == 0
    };
    inside.split(is_separator).map(str::trim).collect()
}

/// The user types are those of all recorded cases.
fn type_of(name: &str, recorded: &Value) -> Option<Type> {
    parse_type(name, &|name| {
        let mut all = recorded["cases"].as_array()?.iter().filter_map(|case| case["types"].as_array()).flatten();
        let statement = all.find_map(|text| text.as_str().filter(|text| text.contains(&format!("rows.{name} "))))?;
        let fields = items(statement).into_iter().filter_map(|field| field.split_once(' '));
        let fields = fields.map(|(name, kind)| (name.into(), type_of(kind, recorded).unwrap())).collect();
        Some(UserType { keyspace: "rows".into(), name: name.into(), fields })
    })
}

fn table_of(case: &Value, recorded: &Value) -> (Arc<Table>, Vec<ValueColumn>) {
    let (mut columns, mut key, mut partition_columns) = (Vec::new(), Vec::new(), 1);
    for item in items(case["create"].as_str().unwrap()) {
        if item.starts_with("PRIMARY KEY") {
            partition_columns = items(item)[0].split(',').count();
            key.extend(
                items(item).iter().flat_map(|part| part.split(',')).map(|name| name.trim_matches(['(', ')', ' '])),
            );
            continue;
        }
        let words: Vec<&str> = item.split(' ').collect();
        key.extend(item.ends_with("PRIMARY KEY").then_some(words[0]));
        let (name, kind) = (words[0].trim_matches('"').into(), type_of(words[1], recorded));
        columns.push(ValueColumn { name, is_static: item.ends_with("static"), cql_type: words[1].into(), kind });
    }
    let key_column = |name: &&str| {
        let ValueColumn { name, cql_type, .. } =
            columns.remove(columns.iter().position(|it| it.name == *name).unwrap());
        KeyColumn { name, kind: Scalar::from_name(&cql_type).unwrap() }
    };
    let (keyspace, name) = ("rows".into(), case["table"].as_str().unwrap().into());
    let table = Table {
        keyspace,
        name,
        columns: key.iter().map(key_column).collect(),
        ..Table::sample(&[], partition_columns)
    };
    columns.sort_by_key(|column| (column.is_static, column.name.clone()));
    (table.into(), columns)
}

#[test]
fn schemas_are_the_recorded_ones_and_the_recorded_messages_can_be_compared() {
    let (recorded, mut checked) = (recorded(), 0);
    for case in recorded["cases"].as_array().unwrap() {
        let ((table, all), columns) = (table_of(case, &recorded), case["columns"].as_str());
        for (name, topic) in case["formats"].as_object().unwrap() {
            let format = serde_json::from_value(json!(name)).unwrap();
            let ours = RowFormat::resolve(table.clone(), all.clone(), None, Some(format), columns).unwrap().schema();
            let properties: Value = ours.properties.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect();
            let texts = schema::halves(&ours).unwrap_or([b"", &ours.schema_data]).map(String::from_utf8_lossy);
            assert_eq!(texts, ["key_schema", "value_schema"].map(|half| topic["schema"][half].as_str().unwrap_or("")));
            assert_eq!(properties, topic["schema"]["properties"]);

            RowFormat::resolve(table.clone(), all.clone(), Some(&ours), None, columns).unwrap();
            let comparer = RowComparer::new(table.clone(), &all, Some(&ours), None, None).unwrap().unwrap();
            for message in topic["messages"].as_array().unwrap() {
                let text = message["value"].as_str().unwrap();
                let value = if format.is_avro() { hex::decode(text).unwrap() } else { text.into() };
                let digests = [None, Some(&ours)].map(|schema| {
                    comparer.digest(&comparer.encoding(schema).unwrap(), &value, &mut Scratch::default())
                });
                assert!(digests[0].is_some() && digests[0] == digests[1], "{table} in {format}: {text}");
            }
            checked += 1;
        }
    }
    assert_eq!(checked, 43);
}

#[test]
fn the_connector_is_said_to_fail_on_exactly_the_types_on_which_it_did() {
    let recorded = recorded();
    for (name, format) in [("avro", FORMATS[0]), ("json", FORMATS[1])] {
        for kind in recorded["connector_fails_on"][name].as_array().unwrap() {
            assert!(
                connector_types::throws_on(&type_of(kind.as_str().unwrap(), &recorded).unwrap(), format),
                "{kind} {name}"
            );
        }
        for case in recorded["cases"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|case| case["formats"].get(format.to_string()).is_some())
        {
            for column in table_of(case, &recorded).1 {
                assert!(
                    !column.kind.is_some_and(|kind| connector_types::throws_on(&kind, format)),
                    "{} {name}",
                    column.cql_type
                );
            }
        }
    }
}

#[test]
fn the_format_and_the_columns_are_never_guessed() {
    let recorded = recorded();
    let (table, all) = table_of(&recorded["cases"][7], &recorded);
    let resolve = |table: &Arc<Table>, stored, format, columns| {
        RowFormat::resolve(table.clone(), all.clone(), stored, format, columns)
    };
    let stored = resolve(&table, None, Some(FORMATS[0]), Some("name.*")).unwrap().schema();
    let other = Arc::new(Table { name: "other".into(), ..(*table).clone() });
    let refusals = [
        (resolve(&table, None, None, None), "--output-format"),
        (resolve(&table, Some(&stored), Some(FORMATS[2]), Some("name.*")), "of the format key-value-avro"),
        (resolve(&table, Some(&stored), None, None), "lacks (secret, surname)"),
        (resolve(&table, Some(&stored), None, Some(".*name.*")), "lacks (surname)"),
        (resolve(&table, Some(&stored), None, Some("name")), "left out (name_2)"),
        (resolve(&table, None, Some(FORMATS[0]), Some("nothing")), "matches no column"),
        (resolve(&other, Some(&stored), None, Some("name.*")), "rows of rows.some_columns"),
    ];
    for (resolved, reason) in refusals {
        let error = resolved.err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

fn framed<'a>(count: Option<usize>, parts: impl IntoIterator<Item = Option<&'a [u8]>>) -> Vec<u8> {
    count
        .into_iter()
        .flat_map(|count| (count as u32).to_be_bytes())
        .chain(one_key(parts).get(0).0.iter().copied())
        .collect()
}

#[test]
fn map_keys_are_java_texts_or_else_literals() {
    let cases = [
        ("time", 60_000_000_000i64.to_be_bytes().into(), "00:01"),
        ("time", 1_500_000_000i64.to_be_bytes().into(), "00:00:01.500"),
        ("timestamp", 10i64.to_be_bytes().into(), "1970-01-01T00:00:00.010Z"),
        ("double", 1e-7f64.to_be_bytes().into(), "1.0E-7"),
        ("list<inet>", framed(Some(1), [Some(&[10, 0, 0, 1][..])]), "[/10.0.0.1]"),
        ("map<text, boolean>", framed(Some(1), [Some(&b"a"[..]), Some(&[1])]), "{a=true}"),
        ("set<blob>", framed(Some(2), [Some(&[][..]), Some(&[0xca])]), "{0x, 0xca}"),
        ("address", framed(None, [Some(&b"it's"[..])]), "{street: 'it''s', zip: null}"),
    ];
    let recorded = recorded();
    for (kind, key, text) in cases {
        let mut out = Vec::new();
        map_key::write(&type_of(kind, &recorded).unwrap(), &key, Place::Column, &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), text);
    }
}

/// A serialized value, and what readers of Avro and of JSON must make of it.
#[derive(Clone)]
struct Sample {
    bytes: Vec<u8>,
    avro: Avro,
    json: Value,
}

/// Makes types and values around scalars that proptest has chosen.
struct Generator {
    rng: Rng,
    scalars: Vec<(Scalar, Vec<u8>, Avro)>,
    user_types: u32,
}

impl Generator {
    fn kind(&mut self, depth: u32) -> Type {
        match if depth == 0 { 0 } else { self.rng.u8(..9) } {
            0..=2 => Type::Scalar(self.rng.choice(&self.scalars).unwrap().0),
            3 => Type::List(self.kind(depth - 1).into()),
            4 => Type::Set(self.kind(depth - 1).into()),
            5 => Type::Map(Type::Scalar(Scalar::Text).into(), self.kind(depth - 1).into()),
            6 => Type::Vector(self.kind(depth - 1).into(), self.rng.usize(1..4)),
            7 => Type::Tuple((0..self.rng.u8(1..4)).map(|_| self.kind(depth - 1)).collect()),
            _ => {
                let fields = (0..self.rng.u8(1..4)).map(|at| (format!("F{at}"), self.kind(depth - 1))).collect();
                self.user_types += 1;
                Type::User(UserType { keyspace: "ks".into(), name: format!("u{}", self.user_types), fields })
            }
        }
    }

    /// `is_typed` holds for a column and for a field of a user type.
    fn value(&mut self, kind: &Type, is_typed: bool) -> Sample {
        let mut sample = match kind {
            Type::Scalar(scalar) => self.scalar(*scalar, is_typed),
            Type::List(element) | Type::Set(element) | Type::Vector(element, _) => {
                let count = if let Type::Vector(_, dimension) = kind { *dimension } else { self.rng.usize(..4) };
                let items: Vec<_> = (0..count).map(|_| self.value(element, false)).collect();
                let mut bytes = framed(Some(count), items.iter().map(|item| Some(&item.bytes[..])));
                if let Type::Vector(..) = kind {
                    bytes.clear();
                    for item in &items {
                        element.fixed_width().is_none().then(|| cql::vint::write(item.bytes.len() as u64, &mut bytes));
                        bytes.extend(&item.bytes);
                    }
                }
                let (avro, json): (_, Vec<_>) = items.into_iter().map(|item| (item.avro, item.json)).unzip();
                Sample { bytes, avro: Avro::Array(avro), json: json.into() }
            }
            Type::Map(_, value) => {
                let keys = &["", "a\"\n😀é", &"long".repeat(20)].map(String::from)[..self.rng.usize(..4)];
                let entries: Vec<_> = keys.iter().map(|key| (key.clone(), self.value(value, false))).collect();
                let parts = entries.iter().flat_map(|(key, value)| [Some(key.as_bytes()), Some(&value.bytes[..])]);
                Sample {
                    bytes: framed(Some(keys.len()), parts),
                    avro: Avro::Map(entries.iter().map(|(key, value)| (key.clone(), value.avro.clone())).collect()),
                    json: entries.into_iter().map(|(key, value)| (key, value.json)).collect(),
                }
            }
            Type::Tuple(kinds) => {
                let fields: Vec<_> = (0..).zip(kinds).map(|(at, kind)| (format!("index_{at}"), kind.clone())).collect();
                self.record(&fields, Place::TupleField)
            }
            Type::User(user) => self.record(&user.fields, Place::UserField),
        };
        if is_typed && matches!(kind, Type::Tuple(_) | Type::Vector(..)) {
            sample.json = Value::Null;
        }
        sample
    }

    /// Some fields are null, and a value of a user type may end early, as one does that predates a field.
    fn record(&mut self, fields: &[(String, Type)], place: Place) -> Sample {
        let written = if place == Place::UserField { self.rng.usize(1..=fields.len()) } else { fields.len() };
        let (mut cells, mut avro, mut json) = (Vec::new(), Vec::new(), serde_json::Map::new());
        for (index, (name, kind)) in fields.iter().enumerate() {
            let value = (index < written && self.rng.u8(..4) > 0).then(|| self.value(kind, place != Place::TupleField));
            let is_lost = place == Place::UserField && matches!(kind, Type::Tuple(_));
            avro.push((
                name.clone(),
                match value.clone().filter(|_| !is_lost) {
                    Some(value) => Avro::Union(1, value.avro.into()),
                    None => Avro::Union(0, Avro::Null.into()),
                },
            ));
            if value.is_some() || place != Place::UserField {
                json.insert(name.clone(), value.clone().map_or(Value::Null, |value| value.json));
            }
            cells.push(value.map(|value| value.bytes));
        }
        Sample {
            bytes: framed(None, cells[..written].iter().map(Option::as_deref)),
            avro: Avro::Record(avro),
            json: json.into(),
        }
    }

    fn scalar(&mut self, scalar: Scalar, is_typed: bool) -> Sample {
        let (_, bytes, avro) = self.scalars.iter().find(|one| one.0 == scalar).unwrap().clone();
        let avro = match (scalar, avro) {
            (Scalar::TinyInt, Avro::Int(unsigned)) => Avro::Int((unsigned as i8).into()),
            (Scalar::SmallInt, Avro::Int(unsigned)) => Avro::Int((unsigned as i16).into()),
            (_, avro) => avro,
        };
        let base64 = |bytes: &[u8]| base64_simd::STANDARD.encode_to_string(bytes);
        let json = match &avro {
            Avro::String(address) if scalar == Scalar::Inet && !is_typed => json!(format!("/{address}")),
            Avro::Bytes(bytes) => json!(base64(bytes)),
            Avro::Record(_) => {
                json!({"bigint": base64(&bytes[4..]), "scale": i32::from_be_bytes(*bytes.first_chunk().unwrap())})
            }
            Avro::Float(number) => json!(number.to_string().parse::<f64>().unwrap()),
            other => other.clone().try_into().unwrap(),
        };
        Sample { bytes, avro, json }
    }
}

/// serde_json reads a float only to within its last digits, and Java has its own rule for the very smallest.
fn is_same(ours: &Value, expected: &Value) -> bool {
    match (ours, expected) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one.iter().all(|(name, value)| other.get(name).is_some_and(|it| is_same(value, it)))
        }
        (Value::Number(one), Value::Number(other)) if one.is_f64() && other.is_f64() => {
            let [one, other] = [one, other].map(|number| number.as_f64().unwrap());
            (one - other).abs() <= other.abs() * 1e-15 + 1e-44
        }
        _ => ours == expected,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn independent_readers_decode_random_rows(scalars in prop::collection::vec(value_and_meaning(), 1..6), seed: u64) {
        let mut generator = Generator { rng: Rng::with_seed(seed), scalars, user_types: 0 };
        let fields: Vec<_> = (0..generator.rng.u8(1..5)).map(|at| (format!("v{at}"), generator.kind(3))).collect();
        let column = |(name, kind): &(String, Type)| ValueColumn { name: name.clone(), is_static: false, cql_type: String::new(), kind: Some(kind.clone()) };
        let (table, all) = (Arc::new(Table::sample(&[Scalar::Int], 1)), fields.iter().map(column).collect::<Vec<_>>());
        let (mut row, key) = (generator.record(&fields, Place::Column), one_key([Some(&[0, 0, 0, 7][..])]));
        for format in FORMATS {
            let comparer = RowComparer::new(table.clone(), &all, None, Some(format), None).unwrap().unwrap();
            let cells = crate::table::Key(&row.bytes).cells().zip(&all);
            let values = one_key(cells.filter(|(_, column)| comparer.rows.value_columns().contains(column)).map(|(cell, _)| cell));
            let (mut bytes, scratch) = (Vec::new(), &mut Scratch::default());
            comparer.rows.write_value(key.get(0), values.get(0), &mut bytes).unwrap();
            if format.is_avro() {
                // Java finds the bare name `cql_decimal` outside the enclosing namespace; apache-avro does not.
                let text = String::from_utf8_lossy(schema::halves(&comparer.rows.schema()).unwrap()[1]).replace(r#""namespace":"","#, "");
                let (schema, mut rest) = (apache_avro::Schema::parse_str(&text).unwrap(), &bytes[..]);
                let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema).build().unwrap();
                prop_assert_eq!(&reader.read_value(&mut rest).unwrap(), &row.avro);
                prop_assert!(rest.is_empty());
            } else {
                (format == OutputFormat::Json).then(|| row.json["c0"] = json!(7));
                let ours: Value = serde_json::from_slice(&bytes).unwrap();
                prop_assert!(is_same(&ours, &row.json), "{ours} is not {}", row.json);
            }
            // A message of a schema with one more column takes the long way, and must arrive at the row's digest.
            let dropped = ValueColumn { name: "w".into(), kind: Some(Type::Scalar(Scalar::Int)), ..all[0].clone() };
            let older = RowFormat::resolve(table.clone(), [&all[..], &[dropped]].concat(), None, Some(format), None).unwrap();
            bytes.clear();
            older.write_value(key.get(0), one_key(values.get(0).cells().chain([Some(&[0; 4][..])])).get(0), &mut bytes).unwrap();
            let of_message = comparer.digest(&comparer.encoding(Some(&older.schema())).unwrap(), &bytes, scratch);
            prop_assert!(of_message.is_some() && of_message == comparer.digest_row(key.get(0), values.get(0), scratch));
        }
    }

    #[test]
    fn a_key_on_the_topic_turns_back_into_the_primary_key(columns in prop::collection::vec(value_and_meaning(), 1..6), split in 1..6usize) {
        let table = Table::sample(&columns.iter().map(|column| column.0).collect::<Vec<_>>(), split.min(columns.len()));
        let key = one_key(columns.iter().map(|column| Some(&column.1[..])));
        let (mut avro, mut partition, mut read) = (Vec::new(), Vec::new(), Keys::default());
        super::key::write(&table, key.get(0), &mut avro).unwrap();
        super::key::write(&table, key.get(0).prefix(table.partition_columns), &mut partition).unwrap();
        prop_assert_eq!(key_reader::partition_length(&table, &avro), Some(partition.len()));
        key_reader::push_primary_key(&table, &avro, &mut read, &mut Vec::new()).unwrap();
        prop_assert_eq!(read, key);
    }
}
