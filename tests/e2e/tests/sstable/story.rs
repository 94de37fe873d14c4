//! From a CSV file to events on the topic.

use harness::process;

use crate::loading::{Route, convert, load};
use crate::support::Table;

#[test]
fn imported_rows_reach_the_events_topic_through_the_printed_backfill_command() {
    let table = Table::new(Table::NUMBERS).create();
    let schema = format!("CREATE TABLE {} {}", table.cql_name(), table.definition);
    let csv = (0..5000).fold("id,note\n".to_owned(), |csv, id| csv + &format!("{id},row {id}\n"));
    let converted = convert(&table.scratch, &schema, &csv, &[]).succeeds().says("nodetool import makes no CDC events");
    load(table.cassandra, Route::Import, &table.scratch.join("out").join(&table.keyspace).join(&table.name));

    let printed = converted.stdout.lines().find_map(|line| line.trim().strip_prefix("cassandra-cdc ")).unwrap();
    let mut backfill = table.scratch.tool("cassandra-cdc");
    backfill.args(printed.replace("HOST", &table.cassandra.address().to_string()).split(' '));
    backfill.args(["--pulsar-url", &table.pulsar.service_url(), "--pulsar-admin-url", &table.pulsar.admin_url()]);
    process::run(&mut backfill).succeeds().says("Sent mutations=5000");
    assert_eq!(table.assert_sent(0..5000), 0);
}
