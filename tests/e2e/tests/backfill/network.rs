//! Servers that are far away, or behind Pulsar's proxy.

use std::time::Duration;

use harness::Cassandra;
use harness::process::run;
use harness::proxy::Network;
use harness::pulsar_pair::PulsarPair;
use harness::pulsar_proxy::PulsarProxy;

use crate::support::{Table, stand_ins};

#[test]
fn over_a_slow_network_many_queries_are_in_flight_and_each_row_is_read_once() {
    let table = Table::of_numbers(3000).with_data_topic(0);
    let network = Network::new(table.cassandra, table.pulsar, Duration::from_millis(50));
    let (host, url, admin_url) = (network.cassandra_address().to_string(), network.service_url(), network.admin_url());
    let command = |name, flags: &[&str]| {
        let far = ["--export-host", &host, "--pulsar-url", &url, "--pulsar-admin-url", &admin_url, "--verbose"];
        run(&mut table.command(name, &[&far, flags].concat())).succeeds()
    };
    command("backfill", &["--export-dsbulk-option", "--driver.basic.request.page-size=10"]).says("with 32 readers");
    assert_eq!(table.assert_sent(0..3000), 0);
    command("backfill", &Table::direct_flags(&["--export-max-concurrent-queries", "20"])).says("with 20 readers");
    command("verify", &[]).says("3,000 keys in the table, 3,000 on");
}

#[test]
fn partitions_between_two_brokers_get_batches_through_the_proxy() {
    let pair = PulsarPair::start();
    let web_ports =
        [pair.first.admin_url(), pair.second_admin_url.clone()].map(|url| url["http://".len()..].parse().unwrap());
    let proxy =
        PulsarProxy::with_web_service(&pair.first, &format!("http://{}", stand_ins::load_balancer(web_ports.into())));
    let table = Table { partitions: 4, ..Table::on(Cassandra::shared(), &pair.first, Table::NUMBERS) }.create();
    table.insert_numbers(0..100);
    let flags = ["--pulsar-url", &proxy.service_url, "--pulsar-admin-url", &proxy.admin_url, "--verbose"];
    run(&mut table.backfill_with(&flags))
        .succeeds()
        .says("have shown their settings through the proxy")
        .says("Batching: on, in slot batches");
    // The tests' reader does not follow a redirect to the other broker.
    pair.move_topics_to(&pair.first.admin_url());
    assert_eq!(table.assert_sent(0..100), 0);
}
