//! One job for the tables of several keyspaces.

use harness::process::run;

use crate::support::Table;

#[test]
fn a_toml_file_names_tables_by_patterns_and_each_gets_a_line_of_the_summary() {
    let (first, second) = (Table::of_numbers(3), Table::of_numbers(5));
    let beside_first =
        |name: &str| Table { keyspace: first.keyspace.clone(), name: name.into(), ..Table::new(Table::NUMBERS) };
    let (scratch_table, _without_topic) = (beside_first("tmp_1").create(), beside_first("lost").create_without_topic());
    scratch_table.insert_numbers(0..7);
    let (one, two, host) = (&first.keyspace, &second.keyspace, first.cassandra.address());
    let settings = format!(
        "export-host = ['{host}']\ntable = ['{one}.*', '{two}.items']\nexclude_table = 'tmp_*'\ndata-dir = 'state'\n\n[verify]\nevents = true\n"
    );
    first.scratch.write("jobs/all.toml", settings);
    let command = |name, flags: &[&str]| first.bare_command(name, &[&["--config", "jobs/all.toml"], flags].concat());

    let finished = run(&mut command("backfill", &[])).exits_with(1).says("1 of 3 tables had errors");
    let summary: Vec<&str> =
        finished.stdout.lines().skip_while(|line| *line != "Summary of 3 tables").skip(1).collect();
    let expected = [(one, "items", "sent 3 keys"), (one, "lost", "failed: the topic"), (two, "items", "sent 5 keys")];
    for (line, (keyspace, table, words)) in summary.iter().zip(expected) {
        assert!(line.trim().starts_with(&format!("{keyspace}.{table} ")) && line.contains(words), "{finished}");
    }
    assert!(summary.len() == 4 && summary[3].starts_with("Pulsar Importer Summary"), "{finished}");
    assert_eq!((first.assert_sent(0..3), second.assert_sent(0..5), scratch_table.published()), (0, 0, 0));
    assert!(first.scratch.join("jobs/state/__backfill__").join(two).exists());

    run(&mut command("verify", &["--exclude-table", "lost,tmp_1"]))
        .succeeds()
        .says("Summary of 2 tables")
        .says("5 keys compared");
    run(first.scratch.tool("cassandra-cdc").args(["status", "--config", "jobs/all.toml"]))
        .succeeds()
        .says(&format!("{two}.items: finished"));
    run(&mut command("backfill", &["--exclude-table", "tpm_*"])).exits_with(2).says("matches no table");
    run(&mut command("backfill", &["--events-topic", "one"])).exits_with(2).says("--events-topic takes one table");
}
