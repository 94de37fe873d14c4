use cql::{Scalar, Type};

use super::*;

fn parse(cql: &str) -> Result<Table, Error> {
    super::parse(cql, Choice::default())
}

const DESCRIBED: &str = include_str!("../../tests/data/described.cql");

#[test]
fn reads_what_describe_prints() {
    let table = super::parse(DESCRIBED, Choice { table: Some("Orders"), keyspace: None }).unwrap();
    assert_eq!((table.keyspace.as_str(), table.name.as_str()), ("shop", "orders"));
    let kinds: Vec<_> =
        table.columns.iter().map(|column| (column.name.as_str(), column.kind, column.multi_cell)).collect();
    assert_eq!(
        kinds,
        [
            ("region", Kind::Partition, false),
            ("Customer", Kind::Partition, false),
            ("placed", Kind::Clustering { descending: true }, false),
            ("id", Kind::Clustering { descending: false }, false),
            ("tier", Kind::Static, false),
            ("card", Kind::Regular, false),
            ("ship_to", Kind::Regular, true),
            ("lines", Kind::Regular, true),
        ]
    );
    assert_eq!(table.columns[2].data_type, Type::Scalar(Scalar::Timestamp));
    let options = TableOptions { default_time_to_live: 86400, bloom_filter_fp_chance: 0.001, min_index_interval: 64 };
    assert_eq!(table.options, options);
    let line = Type::Tuple(vec![Type::Scalar(Scalar::Int), Type::Scalar(Scalar::Decimal)]);
    assert_eq!(
        table.columns[7].data_type,
        Type::Map(Type::Scalar(Scalar::Text).into(), Type::List(line.into()).into())
    );
}

#[test]
fn the_keyspace_comes_from_the_name_or_use_or_the_flag() {
    let table = "CREATE TABLE t (k int PRIMARY KEY,)";
    assert_eq!(parse(&format!("cqlsh> use A;\r\n{table}")).unwrap().keyspace, "a");
    assert_eq!(super::parse(table, Choice { keyspace: Some("B"), table: None }).unwrap().keyspace, "B");
}

#[test]
fn migrations_give_the_table_as_it_is_now() {
    let migrated = parse(
        "USE a;
         CREATE TABLE t (gone int PRIMARY KEY); DROP TABLE IF EXISTS t;
         CREATE TYPE u (x int); ALTER TYPE a.u ADD y text; ALTER TYPE u RENAME x TO w AND y TO z;
         CREATE TABLE t (k int, c int, old int, older int, b text, PRIMARY KEY (k, c)) WITH CLUSTERING ORDER BY (c DESC);
         CREATE TABLE IF NOT EXISTS t (other int PRIMARY KEY);
         ALTER TABLE t WITH cdc = true AND default_time_to_live = 60 AND caching = {'keys': 'ALL'};
         ALTER TABLE IF EXISTS t ADD IF NOT EXISTS (b int, v frozen<u>);
         ALTER TABLE t ADD s int STATIC, m map<int, text> MASKED WITH mask_null();
         ALTER TABLE t DROP (old, older); ALTER TABLE t DROP IF EXISTS old;
         ALTER TABLE t RENAME k TO id AND c TO at; ALTER TABLE t ALTER b TYPE blob; ALTER TABLE t ALTER m DROP MASKED;
         ALTER TABLE b.t DROP b; ALTER TABLE elsewhere ADD n counter",
    );
    let now = parse(
        "CREATE TYPE a.u (w int, z text);
         CREATE TABLE a.t (id int, at int, b blob, v frozen<u>, s int STATIC, m map<int, text>, PRIMARY KEY (id, at))
         WITH CLUSTERING ORDER BY (at DESC) AND default_time_to_live = 60",
    );
    assert_eq!(migrated.unwrap(), Table { has_added_or_dropped_columns: true, ..now.unwrap() });
}

#[test]
fn refusals_name_the_cause() {
    let deep = format!("CREATE TABLE a.t (k int PRIMARY KEY, v {})", "list<".repeat(100_000));
    let doubling: String = (1..30).map(|n| format!("CREATE TYPE t{n} (a t{0}, b t{0});", n - 1)).collect();
    for (cql, cause) in [
        (DESCRIBED, "several tables; choose one with --table and --keyspace: shop.orders, shop.visits"),
        ("", "no CREATE TABLE"),
        ("CREATE TABLE t (k int PRIMARY KEY)", "no keyspace"),
        ("CREATE TABLE a.\"../t\" (k int PRIMARY KEY)", "only letters"),
        ("CREATE TABLE a.t (k int PRIMARY KEY,\n n counter)", "line 2: column n: a counter"),
        ("CREATE TABLE a.t (k int PRIMARY KEY\n v int)", "line 2: expected ',' or ')', found \"v\""),
        ("CREATE TABLE a.t (k int PRIMARY KEY, v txt)", "did you mean text"),
        ("CREATE TABLE a.t (k int, v int)", "no PRIMARY KEY"),
        ("CREATE TABLE a.t (k int, PRIMARY KEY (k, c))", "column c is undeclared"),
        ("CREATE TABLE a.t (k set<int> PRIMARY KEY)", "must be frozen"),
        ("CREATE TABLE a.t (k duration PRIMARY KEY)", "no order"),
        ("CREATE TABLE a.t (k int PRIMARY KEY) WITH COMPACT STORAGE", "COMPACT STORAGE"),
        ("CREATE TABLE a.t (k int, c int, PRIMARY KEY (k, c)) WITH CLUSTERING ORDER BY (d DESC)", "ORDER BY must"),
        ("CREATE TABLE a.t (k int PRIMARY KEY); \nALTER TABLE a.t DROP v", "line 2: cannot alter t: it has no v"),
        ("CREATE TABLE a.t (k int PRIMARY KEY); ALTER TABLE a.t ADD k int", "it already has k"),
        ("CREATE TABLE a.t (k int PRIMARY KEY); ALTER TABLE a.t DROP k", "k is part of the primary key"),
        ("ALTER TABLE a.t ADD v int; CREATE TABLE a.t (k int PRIMARY KEY)", "altered before it is created"),
        ("CREATE TYPE u (a int); ALTER TYPE u RENAME b TO c; CREATE TABLE a.t (k int PRIMARY KEY, v u)", "no b"),
        ("CREATE TYPE u (a u); CREATE TABLE a.t (k int PRIMARY KEY, v u)", "limit of 32"),
        (&deep, "limit of 32"),
        (&format!("CREATE TYPE t0 (a int); {doubling} CREATE TABLE a.t (k int PRIMARY KEY, v t29)"), "100000 parts"),
    ] {
        let error = parse(cql).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
