//! What must hold for any input. The mutation tests beside this file and the targets in tests/fuzz both call these.

use csv_input::{Cell, ValueFormat};
use csv_to_sstable::control::Control;
use csv_to_sstable::schema::{self, Choice, Kind};
use csv_to_sstable::value::{self, order};

/// A table that is accepted has a key, and names that are safe as folders. Returns whether it was accepted.
pub fn schema(text: &str) -> bool {
    let Ok(table) = schema::parse(text, Choice { keyspace: None, table: Some("orders") }) else { return false };
    assert_eq!(table.columns[0].kind, Kind::Partition);
    assert!([&table.keyspace, &table.name].iter().all(|name| !name.is_empty() && !name.contains(['/', '.'])));
    true
}

/// A control file that is accepted covers the key, and names no column twice.
pub fn control(text: &str) -> bool {
    let table = schema::parse(include_str!("../data/prices.cql"), Choice::default()).unwrap();
    let Ok(columns) = Control::parse(text).and_then(|control| control.columns(&table)) else { return false };
    let mut all: Vec<usize> = columns.in_csv.iter().map(|column| column.index).chain([columns.generated]).collect();
    all.sort_unstable();
    assert!(all.starts_with(&[0, 1]) && all.is_sorted_by(|a, b| a < b));
    true
}

/// The lines are a type, a date pattern and a field. A value that is accepted has its type's width and can be sorted.
pub fn value(text: &str) -> bool {
    let [type_name, pattern, field] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return false };
    let cql = format!("CREATE TYPE u (a int, \"B\" text); CREATE TABLE k.t (k int PRIMARY KEY, v {type_name})");
    let (Ok(table), Ok(dates)) = (schema::parse(&cql, Choice::default()), pattern.parse()) else { return false };
    let (data_type, mut value) = (&table.columns[1].data_type, Vec::new());
    if value::read(&ValueFormat { dates, ..ValueFormat::default() }, data_type, Cell::of(field), 1 << 20, &mut value)
        .is_err()
    {
        return false;
    }
    assert!(data_type.fixed_width().is_none_or(|width| width == value.len()));
    let mut sortable = Vec::new();
    order::write(data_type, &value, &mut sortable);
    assert!(!sortable.is_empty());
    true
}
