//! Cassandra 5 with masks, a denylist and a page-size guardrail. The tool logs in as an ordinary role.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use harness::cassandra::{SUPERUSER, VERSIONS};
use harness::process::run;
use harness::proxy::cql::UNAUTHORIZED;
use harness::proxy::{Fault, Proxy, Rule};
use harness::{Cassandra, Pulsar, unique_name, wait_until};

use crate::support::{Table, block_on};

/// The guardrail is below the page size of the driver's own queries, and of our first page.
static CASSANDRA: LazyLock<Cassandra> = LazyLock::new(|| {
    let yaml = "dynamic_data_masking_enabled: true\npage_size_fail_threshold: 90\nmaterialized_views_enabled: true\n\
                partition_denylist_enabled: true\ndenylist_refresh: 1s\ndenylist_consistency_level: ONE";
    Cassandra::builder().version(VERSIONS[0]).login().yaml(yaml).start()
});

/// A table, and a role that may select from it.
struct Fixture {
    table: Table<'static>,
    role: String,
}

impl Fixture {
    fn new(definition: &str) -> Fixture {
        let fixture =
            Fixture { table: Table::on(&CASSANDRA, Pulsar::shared(), definition).create(), role: unique_name("r") };
        fixture.execute("CREATE ROLE $role WITH LOGIN = true AND PASSWORD = 'pw'");
        fixture.execute("GRANT SELECT ON $table TO $role");
        fixture
    }

    fn of_numbers(count: i32) -> Fixture {
        let fixture = Fixture::new(Table::NUMBERS);
        fixture.table.insert_numbers(0..count);
        fixture
    }

    fn execute(&self, statement: &str) {
        self.table.cql.execute(&statement.replace("$table", &self.table.cql_name()).replace("$role", &self.role));
    }

    fn flags<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--export-username", &self.role, "--export-password", "pw"], more].concat()
    }

    fn backfill(&self, more: &[&str]) -> Command {
        self.table.backfill_with(&self.flags(more))
    }
}

#[test]
fn a_masked_clustering_column_is_refused_by_every_command() {
    for mask in ["DEFAULT", "mask_null()"] {
        let fixture = Fixture::new(&format!("(k int, email text MASKED WITH {mask}, PRIMARY KEY (k, email))"));
        let table = &fixture.table;
        fixture.execute("INSERT INTO $table (k, email) VALUES (1, 'ann@example.com')");
        table.scratch.write("keys.csv", "k,email\n1,ann@example.com\n");
        let verify = table.command("verify", &fixture.flags(&["--events"]));
        for mut command in [fixture.backfill(&[]), fixture.backfill(&["--keys-from", "keys.csv"]), verify] {
            run(&mut command).exits_with(3).says("column email").says("GRANT UNMASK");
        }
        assert_eq!(table.published(), 0);

        run(&mut table.backfill_with(&["--export-username", SUPERUSER, "--export-password", SUPERUSER])).succeeds();
        assert!(matches!(&table.events()[..], [event] if event.key.ends_with(b"ann@example.com")));
    }
}

#[test]
fn a_masked_value_is_refused_only_where_it_is_selected() {
    let fixture = Fixture::new("(k int PRIMARY KEY, name text, email text MASKED WITH DEFAULT)");
    fixture.execute("INSERT INTO $table (k, name, email) VALUES (1, 'Ann', 'ann@example.com')");
    let direct = |topic: &str, more: &[&str]| {
        let topic = format!("{topic}-{}", fixture.table.data_topic());
        let mut command = fixture.table.direct(&fixture.flags(more));
        command.args(["--restart", "--data-topic", &topic, "--create-subscription", "reader"]);
        (run(&mut command), topic)
    };
    direct("all", &[]).0.exits_with(3).says("column email").says("GRANT UNMASK");
    direct("some", &["--columns", "name"]).0.succeeds();
    fixture.execute("GRANT UNMASK ON $table TO $role");
    let (finished, topic) = direct("all", &[]);
    finished.succeeds();
    assert!(
        crate::support::read_events(fixture.table.pulsar, &topic)[0].payload.starts_with(b"\x02\x1eann@example.com")
    );
}

#[test]
fn select_masked_is_not_enough_and_an_inherited_unmask_is() {
    let fixture = Fixture::of_numbers(20);
    fixture.execute("ALTER TABLE $table ALTER id MASKED WITH mask_replace(-1)");
    fixture.execute("GRANT SELECT_MASKED ON $table TO $role");
    fixture.execute("CREATE ROLE $role_group");
    fixture.execute("GRANT $role_group TO $role");
    run(&mut fixture.backfill(&[])).exits_with(3).says("GRANT UNMASK");
    // The node's cache still holds the old permissions when the next run starts.
    fixture.execute(&format!("GRANT UNMASK ON KEYSPACE {} TO $role_group", fixture.table.keyspace));
    run(&mut fixture.backfill(&[])).succeeds();
    assert_eq!(fixture.table.assert_sent(0..20), 0);
}

#[test]
fn masking_that_begins_in_mid_run_stops_it_before_a_false_key_is_sent() {
    let (mask, grant) = ("ALTER TABLE $table ALTER id MASKED WITH mask_replace(-1)", "GRANT UNMASK ON $table TO $role");
    for (before, during) in [(&[][..], mask), (&[mask, grant], "REVOKE UNMASK ON $table FROM $role")] {
        let fixture = Fixture::of_numbers(2000);
        fixture.execute("GRANT SELECT_MASKED ON $table TO $role");
        before.iter().for_each(|statement| fixture.execute(statement));
        let running = fixture.table.backfill_until(&fixture.flags(&["--max-rows-per-second", "100"]), "rows", 1);
        fixture.execute(during);
        running.wait().exits_with(3).says("GRANT UNMASK");
        fixture.execute(grant);
        run(&mut fixture.backfill(&[])).succeeds();
        fixture.table.assert_sent(0..2000);
    }
}

#[test]
fn a_mask_check_that_cannot_be_made_has_not_passed() {
    let fixture = Fixture::of_numbers(5);
    fixture.execute("ALTER TABLE $table ALTER id MASKED WITH DEFAULT");
    fixture.execute("GRANT UNMASK ON $table TO $role");
    for (query, cause) in [("column_masks", "whether a column is masked"), ("LIST ", "whether the role has UNMASK")] {
        let proxy = Proxy::cql(&CASSANDRA);
        proxy.add(Rule::cql_query(query, Fault::CqlError(UNAUTHORIZED, "not for you")));
        run(&mut fixture.backfill(&["--export-host", &proxy.address().to_string()])).exits_with(3).says(cause);
    }
    assert_eq!(fixture.table.published(), 0);
}

#[test]
fn a_page_size_guardrail_and_a_masked_value_need_no_flag() {
    let fixture = Fixture::of_numbers(3000);
    fixture.execute("ALTER TABLE $table ALTER note MASKED WITH DEFAULT");
    run(&mut fixture.backfill(&[])).succeeds();
    assert_eq!(fixture.table.assert_sent(0..3000), 0);
}

#[test]
fn a_denylisted_partition_is_named_and_the_rest_is_sent() {
    let fixture = Fixture::of_numbers(300);
    let table = &fixture.table;
    fixture.execute(
        "ALTER KEYSPACE system_distributed WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
    );
    let entry = format!("('{}', '{}', 0x00000000)", table.keyspace, table.name);
    fixture.execute(&format!(
        "INSERT INTO system_distributed.partition_denylist (ks_name, table_name, key) VALUES {entry}"
    ));
    wait_until("the denylist to load", Duration::from_secs(60), || {
        block_on(table.cql.session.query_unpaged(format!("SELECT id FROM {} WHERE id = 0", table.cql_name()), ()))
            .is_err()
    });
    let partition = format!("the partition with token {}", cql::Partitioner::Murmur3.token(&[0; 4]));
    for _first_run_and_rerun in 0..2 {
        run(&mut fixture.backfill(&[])).exits_with(1).says(&partition).says("denylisted");
        assert_eq!(table.assert_sent(1..300), 0);
    }
    table.scratch.write("keys.csv", "id\n0\n1\n");
    run(&mut fixture.backfill(&["--keys-from", "keys.csv"])).exits_with(1).says(&partition);
    assert_eq!(table.assert_sent(1..300), 1);
}

#[test]
fn a_view_and_an_unknown_datacenter_lead_to_what_exists() {
    let fixture = Fixture::of_numbers(1);
    let keyspace = &fixture.table.keyspace;
    fixture.execute(&format!(
        "CREATE MATERIALIZED VIEW {keyspace}.by_note AS SELECT * FROM $table \
         WHERE note IS NOT NULL AND id IS NOT NULL PRIMARY KEY (note, id)"
    ));
    run(&mut fixture.backfill(&["--table", "by_note"])).exits_with(3).says(&format!("view of {keyspace}.items"));
    run(&mut fixture.backfill(&["--export-local-datacenter", "dc1"])).exits_with(3).says("it has datacenter1");
}

#[test]
fn two_nodes_with_a_guardrail_and_no_authorizer_need_no_grant() {
    let yaml = "authenticator: PasswordAuthenticator\ndynamic_data_masking_enabled: true\npage_size_fail_threshold: 90";
    let cassandra = Cassandra::builder().version(VERSIONS[0]).nodes(2).yaml(yaml).start();
    cassandra.wait_for_superuser();
    let table = Table::on(&cassandra, Pulsar::shared(), "(id int MASKED WITH DEFAULT PRIMARY KEY)").create();
    table.insert_numbers(0..1000);
    table.cql.execute("CREATE ROLE reader WITH LOGIN = true AND PASSWORD = 'pw'");
    let login = ["--export-username", "reader", "--export-password", "pw"];
    run(&mut table.backfill_with(&login)).succeeds();
    assert_eq!(table.assert_sent(0..1000), 0);
}
