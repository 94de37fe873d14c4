//! Policies of a topic, of its namespace and of the brokers: each is respected, or ends the run at once with its cure.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use harness::process::{run, spawn};
use harness::pulsar::{SUPERUSER, token, topic_path};
use harness::{Cassandra, Pulsar};
use serde_json::{Value, json};

use crate::support::{Consumers, Table, different_keys, strict_broker};

/// Demands a login that names its method, and notices a migration within a second.
fn guarded_broker() -> &'static Pulsar {
    static BROKER: LazyLock<Pulsar> = LazyLock::new(|| {
        Pulsar::builder().login().conf("strictAuthMethod=true\nclusterMigrationCheckDurationSeconds=1").start()
    });
    &BROKER
}

/// Sets a policy of the topic, and waits until the broker shows it.
fn set_policy(table: &Table<'_>, policy: &str, query: &str, body: &Value) {
    let (admin, path) = (table.pulsar.admin(), format!("{}/{policy}?{query}", topic_path(&table.topic())));
    admin.post(&path, body);
    harness::wait_until("the policy", Duration::from_secs(30), || {
        ![Value::Null, json!({})].contains(&admin.get(&path))
    });
}

fn as_role(table: &Table<'_>, role: &str, flags: &[&str]) -> Command {
    let mut command = table.backfill_with(flags);
    command.args([
        "--pulsar-auth-plugin-class-name",
        "AuthenticationToken",
        "--pulsar-auth-params",
        &token(role, None),
    ]);
    command
}

#[test]
fn a_global_ttl_and_a_topics_own_subscription_expiry_are_respected() {
    for (policy, query, limit) in [
        ("messageTTL", "messageTTL=20&isGlobal=true", "message TTL of 20s"),
        ("subscriptionExpirationTime", "subscriptionExpirationTime=1", "subscription expiry of 1m"),
    ] {
        let (table, _) = Table::in_namespace(Pulsar::shared(), 300);
        set_policy(&table, policy, query, &Value::Null);
        run(&mut table.backfill_with(&["--max-stall", "1s"])).exits_with(3).says("a consumer to connect").says(limit);
        assert_eq!(table.published(), 0);
        let consumer = Consumers::start(table.pulsar, &table.topic(), "Key_Shared", 1, 0, 0);
        run(&mut table.backfill()).succeeds();
        assert_eq!(different_keys(&consumer.wait_for(300)), 300);
    }
}

#[test]
fn under_a_ttl_of_hours_the_run_ends_only_once_its_events_are_consumed() {
    let (table, namespace) = Table::in_namespace(Pulsar::shared(), 10);
    table.pulsar.admin().post(&format!("{namespace}/messageTTL"), &json!(7200));
    run(&mut table.backfill_with(&["--max-stall", "1s"])).exits_with(3).says("message TTL of 2h").says("no consumers");
    table.assert_unread(0..10);
    table.pulsar.admin().post(&format!("{namespace}/messageTTL"), &json!(7 * 86_400));
    run(&mut table.backfill()).succeeds().says("Sent mutations=0,");
}

#[test]
fn an_age_quota_on_the_topic_does_not_hide_the_namespaces_size_quota() {
    // Newer brokers repeat the quota in force in their stats.
    let conf = "systemTopicEnabled=true\ntopicLevelPoliciesEnabled=true\nbacklogQuotaCheckIntervalInSeconds=1";
    let pulsar = Pulsar::builder().version("2.10.5").conf(conf).start();
    let (table, namespace) = Table::in_namespace(&pulsar, 5000);
    let quota = |size, time| json!({"limitSize": size, "limitTime": time, "policy": "consumer_backlog_eviction"});
    pulsar.admin().post(&format!("{namespace}/backlogQuota"), &quota(100_000, -1));
    pulsar.admin().post(
        &format!("{}/backlogQuota?backlogQuotaType=message_age", topic_path(&table.topic())),
        &quota(-1, 604_800),
    );
    harness::wait_until("the policy", Duration::from_secs(30), || {
        pulsar.admin().get(&format!("{}/backlogQuotaMap", topic_path(&table.topic())))["message_age"].is_object()
    });
    run(&mut table.backfill_with(&["--max-stall", "2s"])).exits_with(3).says("backlog quota of 97.66 KiB");
    assert!(pulsar.admin().stats(&table.topic())["backlogSize"].as_u64().unwrap() <= 70_000);
    let consumer = Consumers::start(&pulsar, &table.topic(), "Key_Shared", 1, 0, 0);
    run(&mut table.backfill()).succeeds();
    assert_eq!(different_keys(&consumer.wait_for(5000)), 5000);
}

#[test]
fn separate_runs_share_a_quota_that_evicts() {
    const QUOTA: u64 = 400_000;
    let (table, namespace) = Table::in_namespace(strict_broker(), 12_000);
    let quota = json!({"limitSize": QUOTA, "limitTime": -1, "policy": "consumer_backlog_eviction"});
    table.pulsar.admin().post(&format!("{namespace}/backlogQuota"), &quota);
    let edges = [i64::MIN, i64::MIN / 2, 0, i64::MAX / 2, i64::MAX].map(|token| token.to_string());
    let start = |edges: &[String]| {
        let flags = ["--start-token", &edges[0], "--end-token", &edges[1], "--data-dir", &format!("from{}", edges[0])];
        spawn(table.backfill_with(&flags).args(["--batching", "off"]))
    };
    let mut runs: Vec<_> = edges.windows(2).map(start).collect();
    runs.iter_mut().for_each(|running| running.wait_for_output("so far) for"));
    assert!(table.pulsar.admin().stats(&table.topic())["backlogSize"].as_u64().unwrap() < QUOTA * 8 / 10);
    let consumer = Consumers::start(table.pulsar, &table.topic(), "Key_Shared", 1, 0, 0);
    runs.into_iter().for_each(|running| drop(running.wait().succeeds()));
    assert_eq!(different_keys(&consumer.wait_for(12_000)), 12_000);
}

#[test]
fn a_broker_with_strict_auth_method_is_checked_like_any_other() {
    let table = Table::on(Cassandra::shared(), guarded_broker(), Table::NUMBERS).create_without_topic();
    table.insert_numbers(0..10);
    table.pulsar.admin().create_topic(&table.topic(), 0);
    run(&mut as_role(&table, SUPERUSER, &[])).exits_with(3).says("has no durable subscription");
    run(&mut as_role(&table, SUPERUSER, &["--create-subscription", "connector"]))
        .succeeds()
        .says("Batching: on, in slot");
    assert_eq!(table.assert_sent(0..10), 0);
}

#[test]
fn a_role_that_cannot_see_the_ttl_keeps_the_backlog_short_and_waits_for_the_consumers() {
    const KEYS: i32 = 3000;
    let (table, namespace) = Table::in_namespace(guarded_broker(), KEYS);
    let admin = table.pulsar.admin();
    admin.post(&format!("{namespace}/permissions/writer"), &json!(["produce"]));
    admin.post(&format!("{namespace}/messageTTL"), &json!(10));
    // A topic's own limit on the size of an entry is hidden from this role too.
    set_policy(&table, "maxMessageSize", "", &json!(2000));
    run(&mut as_role(&table, "writer", &["--max-stall", "1s"])).exits_with(3).says("a TTL that this role cannot see");
    assert_eq!(table.published(), 0);

    let consumer = Consumers::start(table.pulsar, &table.topic(), "Failover", 1, 500, 0);
    run(&mut as_role(&table, "writer", &[])).succeeds().says("Batching: on, in full").says("could not check");
    assert_eq!(admin.stats(&table.topic())["subscriptions"]["connector"]["msgBacklog"], 0);
    let deliveries = consumer.wait_for(KEYS as usize);
    assert_eq!(different_keys(&deliveries), KEYS as usize);
    assert!(deliveries.iter().all(|one| one.consumed - one.published < 10_000));
}

#[test]
fn batches_fit_a_topics_own_max_message_size() {
    let (table, _) = Table::in_namespace(Pulsar::shared(), 30_000);
    // Even compressed, a batch that ignores this limit is larger.
    set_policy(&table, "maxMessageSize", "", &json!(500));
    run(&mut table.backfill_with(&["--batching", "full"])).succeeds();
    assert_eq!(table.assert_sent(0..30_000), 0);
}

#[test]
fn a_low_publish_rate_is_kept_to_without_reconnects() {
    let (table, _) = Table::in_namespace(Pulsar::shared(), 200);
    set_policy(
        &table,
        "publishRate",
        "",
        &json!({"publishThrottlingRateInMsg": 30, "publishThrottlingRateInByte": -1}),
    );
    let finished = run(&mut table.backfill_with(&["--batching", "full", "--max-stall", "4s"])).succeeds();
    finished.says("publish rate limit");
    assert_eq!(table.assert_sent(0..200), 0);
}

#[test]
fn a_topic_that_takes_no_events_ends_the_run_at_once_with_the_cure() {
    type Spoil = fn(&Table<'_>, &str) -> (String, Value);
    let cases: [(Spoil, &str); 3] = [
        (|_, namespace| (format!("{namespace}/encryptionRequired"), json!(true)), "set-encryption-required"),
        (
            |_, namespace| (format!("{namespace}/isAllowAutoUpdateSchema"), json!(false)),
            "set-is-allow-auto-update-schema",
        ),
        (
            |table, _| (format!("{}/terminate", topic_path(&table.topic())), Value::Null),
            "a terminated topic never takes",
        ),
    ];
    for (spoil, cure) in cases {
        let (table, namespace) = Table::in_namespace(Pulsar::shared(), 10);
        let (path, body) = spoil(&table, &namespace);
        table.pulsar.admin().post(&path, &body);
        table.pulsar.admin().unload(&table.topic());
        let finished = spawn(&mut table.backfill()).wait_within(Duration::from_secs(30)).exits_with(3).says(cure);
        assert!(!finished.stderr.contains("resumes") && !finished.stderr.contains("org.apache"), "{finished}");
        assert_eq!(table.published(), 0);
    }
}

#[test]
fn a_topic_that_migrates_ends_the_run_with_the_new_url() {
    let (table, namespace) = Table::in_namespace(guarded_broker(), 3000);
    let mut running = spawn(&mut as_role(&table, SUPERUSER, &["--max-rows-per-second", "100"]));
    harness::wait_until("the first events", Duration::from_secs(60), || running.has_ended() || table.published() > 0);
    // A broker redirects its producers only once it has copied the subscriptions to the other cluster.
    let green = Pulsar::shared().service_url();
    Pulsar::shared().admin().put(&namespace, &json!({"replication_clusters": ["standalone"]}));
    let urls = json!({"serviceUrl": Pulsar::shared().admin_url(), "brokerServiceUrl": green});
    table.pulsar.admin().post("clusters/standalone/migrate?migrated=false", &urls);
    table.pulsar.admin().post(&format!("{namespace}/migration"), &json!(true));
    let finished = running.wait_within(Duration::from_secs(25)).exits_with(3).says("has migrated").says(&green);
    assert!(!finished.stderr.contains("resumes"), "{finished}");
    assert_eq!(table.journal()["stage"], "running");
}
