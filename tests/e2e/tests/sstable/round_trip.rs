//! Loaded tables must answer every query exactly as a table of the same rows inserted through CQL does.

use futures::{StreamExt, stream};
use harness::{Cassandra, Scratch};

use crate::case::{Case, NULL_TEXT, Role, Row};
use crate::generate::{Generator, Type, Value, scalars};
use crate::loading::{Route, convert, create_keyspace, data_folder, files_in, load, nodetool, raw_rows};
use crate::support::{Cql, block_on};

const INSERTED: &str = "inserted";
const SAMPLED_ROWS: usize = 12;

#[test]
fn every_type_and_a_wide_partition_load_by_both_routes() {
    let cassandra = start("Murmur3Partitioner");
    let cases = [every_type(cassandra.version()), wide_partitions(cassandra.version())];
    let cases = cases.map(|case| (case, vec![Route::Import, Route::Stream]));
    check(&cassandra, &cases, &["--memory", "1MiB", "--sstable-size", "100KiB"]);
}

/// `CDC_TEST_SEED` picks other schemas.
#[test]
fn random_schemas_load_on_the_random_partitioner() {
    let cassandra = start("RandomPartitioner");
    let first: u64 = std::env::var("CDC_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let routes = |seed| if seed == first { vec![Route::Import, Route::Stream] } else { vec![Route::Restart] };
    let cases: Vec<_> = (first..first + 24).map(|seed| (random(seed, cassandra.version()), routes(seed))).collect();
    check(&cassandra, &cases, &["--partitioner", "random"]);
}

fn start(partitioner: &str) -> Cassandra {
    // The schema reaches the disk with the flush that comes before the restart.
    let builder = Cassandra::builder().jvm_option("-Dcassandra.test.flush_local_schema_changes=false");
    builder.partitioner(partitioner).start()
}

/// More than 32 clustering columns and more than 64 others, since the format changes at both counts.
fn every_type(version: &str) -> Case {
    let mut generator = Generator::new(1, version);
    let mut containers = |ordered| (0..12).map(|kind| generator.container(kind % 6, 2, ordered)).collect::<Vec<_>>();
    let (ordered, any) = ([scalars(true), containers(true)].concat(), [scalars(false), containers(false)].concat());
    let groups = [
        (Role::Partition, &ordered[..], true),
        (Role::Ascending, &ordered[..], true),
        (Role::Descending, &ordered[..24], true),
        (Role::Static, &any[..], false),
        (Role::Regular, &any[..], false),
        (Role::Regular, &any[..], true),
        (Role::Regular, &any[..6], true),
    ];
    let columns =
        groups.iter().flat_map(|&(role, types, frozen)| types.iter().map(move |one| (role, one.clone(), frozen)));
    Case::new("types", &generator, columns.collect()).fill(&mut generator, 400)
}

/// One partition of many index blocks among small ones, some of which have only a static value.
fn wide_partitions(version: &str) -> Case {
    let mut generator = Generator::new(2, version);
    let roles = [Role::Partition, Role::Descending, Role::Ascending, Role::Static, Role::Regular];
    let columns = roles
        .into_iter()
        .zip(["int", "int", "text", "int", "text"])
        .map(|(role, name)| (role, Type::Scalar(name), false));
    let mut case = Case::new("wide", &generator, columns.collect());
    let rng = &mut generator.rng;
    for number in 0..6000 {
        let key = Some(Value::bare(if number % 3 == 0 { number } else { -1 }));
        let mut text =
            |length| Some(Value::quoted(&(0..rng.usize(..length)).map(|_| rng.alphanumeric()).collect::<String>()));
        let (name, note) = (text(3), text(if number % 1000 == 1 { 200_000 } else { 600 }));
        case.rows.push(match number % 30 {
            0 => vec![key, None, None, Some(Value::bare(number)), None],
            _ => vec![
                key,
                Some(Value::bare(rng.i32(-900..900))),
                name,
                (number % 7 == 0).then(|| Value::bare(number)),
                note,
            ],
        });
    }
    case
}

fn random(seed: u64, version: &str) -> Case {
    let mut generator = Generator::new(seed, version);
    let rng = &mut generator.rng;
    let mut roles = vec![Role::Partition; rng.usize(1..=2)];
    let clustering = rng.usize(..=3);
    roles.extend((0..clustering).map(|_| if rng.bool() { Role::Ascending } else { Role::Descending }));
    roles.extend(vec![Role::Static; rng.usize(..=clustering)]);
    roles.extend(vec![Role::Regular; rng.usize(usize::from(clustering == 0)..5)]);
    let column = |role| {
        (role, generator.data_type(2, !matches!(role, Role::Static | Role::Regular)), generator.rng.u8(..3) == 0)
    };
    let columns = roles.into_iter().map(column).collect();
    Case::new(&format!("seed{seed}"), &generator, columns).fill(&mut generator, 150)
}

fn table_for(route: Route) -> String {
    format!("by_{route:?}").to_lowercase()
}

fn check(cassandra: &Cassandra, cases: &[(Case, Vec<Route>)], flags: &[&str]) {
    let cql = Cql::connect(cassandra.address());
    let mut kept_files = Vec::new();
    for (case, routes) in cases {
        create_keyspace(&cql, &case.keyspace);
        case.create_types().iter().for_each(|statement| drop(cql.execute(statement)));
        cql.execute(&case.create_table(INSERTED));
        insert(&cql, case.inserts(INSERTED));
        for &route in routes {
            let (scratch, table) = (Scratch::new(), table_for(route));
            cql.execute(&case.create_table(&table));
            let schema = case.create_types().concat() + &case.create_table(&table);
            convert(
                &scratch,
                &schema,
                &case.csv(),
                &[flags, &["--null-text", NULL_TEXT, "--backslashes", "plain"]].concat(),
            )
            .succeeds();
            let folder = scratch.join("out").join(&case.keyspace).join(&table);
            if route == Route::Restart {
                let stored = data_folder(cassandra, &case.keyspace, &table);
                let is_derived = |name: &str| name.ends_with("Summary.db") || name.ends_with("Filter.db");
                let derived = files_in(&folder).into_iter().filter(|file| is_derived(file.to_str().unwrap()));
                kept_files
                    .extend(derived.map(|file| (stored.join(file.file_name().unwrap()), std::fs::read(file).unwrap())));
            }
            load(cassandra, route, &folder);
            if route != Route::Restart {
                compare(&cql, case, route, "the load");
            }
        }
    }
    let compare_all = |cql: &Cql, after| {
        cases.iter().for_each(|(case, routes)| routes.iter().for_each(|&route| compare(cql, case, route, after)));
    };

    nodetool(cassandra, &["flush"]);
    cassandra.restart(0);
    let cql = Cql::connect(cassandra.address());
    compare_all(&cql, "a restart");
    for (file, bytes) in kept_files {
        assert!(std::fs::read(&file).unwrap() == bytes, "Cassandra rebuilt {file:?}");
    }
    let force = if cassandra.version() >= "4.1" { &["--force"][..] } else { &[] };
    nodetool(cassandra, &[&["verify", "--extended-verify"], force].concat());
    nodetool(cassandra, &["compact"]);
    compare_all(&cql, "a compaction");
}

fn insert(cql: &Cql, statements: Vec<String>) {
    let write = |statement: String| async move {
        cql.session.query_unpaged(statement.as_str(), ()).await.unwrap_or_else(|error| panic!("{statement}: {error}"));
    };
    block_on(stream::iter(statements).for_each_concurrent(8, write));
}

fn compare(cql: &Cql, case: &Case, route: Route, after: &str) {
    println!("after {after}: {}{}", case.create_types().concat(), case.create_table(&table_for(route)));
    let sampled = case.rows.iter().step_by(case.rows.len() / SAMPLED_ROWS + 1);
    for condition in [String::new()].into_iter().chain(sampled.flat_map(|row| conditions(case, row))) {
        let rows = |table: &str| raw_rows(cql, &format!("SELECT * FROM {}.{table} {condition}", case.keyspace));
        let (expected, found) = (rows(INSERTED), rows(&table_for(route)));
        assert!(!expected.is_empty() || condition.contains('<'), "nothing was inserted {condition}");
        assert!(
            expected == found,
            "{} rows in place of {} {condition}\na value that is missing, with its place in the row: {:02x?}",
            found.len(),
            expected.len(),
            expected
                .iter()
                .flat_map(|row| row.iter().enumerate())
                .find(|(at, value)| found.iter().all(|row| row[*at] != **value)),
        );
    }
}

/// The row's partition, the row itself, and the slices on either side of it in both directions.
fn conditions(case: &Case, row: &Row) -> Vec<String> {
    let key =
        case.columns.iter().zip(row).take_while(|(column, _)| column.role == Role::Partition || column.is_clustering());
    let key: Vec<_> = key.filter_map(|(column, value)| Some((&column.name, &value.as_ref()?.cql))).collect();
    let equal = |count: usize| {
        format!(
            "WHERE {}",
            key[..count].iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(" AND ")
        )
    };
    let partition = case.partition_key().count();
    let mut conditions = vec![equal(partition), equal(key.len())];
    if let Some((name, value)) = key.get(partition) {
        for (operator, order) in [(">=", "ASC"), (">=", "DESC"), ("<", "ASC"), ("<", "DESC")] {
            conditions
                .push(format!("{} AND {name} {operator} {value} ORDER BY {name} {order} LIMIT 300", equal(partition)));
        }
    }
    conditions
}
