//! The fault proxy itself, against stock clients: a forged frame must mean to them what the rule says.

use std::ops::ControlFlow;
use std::time::Duration;

use harness::proxy::{Fault, Proxy, Rule, cql, pulsar as command};
use harness::{Cassandra, Pulsar};
use pulsar::TokioExecutor;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::policies::retry::FallthroughRetryPolicy;
use scylla::response::PagingState;
use scylla::statement::Statement;

use crate::support::{Cql, Table, block_on};

#[test]
fn forged_cql_errors_reach_the_driver_with_their_codes() {
    let table = Table::of_numbers(1);
    let proxy = Proxy::cql(table.cassandra);
    let session = Cql::connect(proxy.address()).session;
    let mut query = Statement::new(format!("SELECT id FROM {}", table.cql_name()));
    query.set_retry_policy(Some(std::sync::Arc::new(FallthroughRetryPolicy)));
    for code in [cql::UNAVAILABLE, cql::OVERLOADED, cql::READ_TIMEOUT, cql::READ_FAILURE, cql::UNAUTHORIZED] {
        proxy.add(Rule::cql_query(&table.keyspace, Fault::CqlError(code, "forged")).times(1));
        match block_on(session.query_unpaged(query.clone(), ())) {
            Err(ExecutionError::LastAttemptError(RequestAttemptError::DbError(error, message))) => {
                assert_eq!((DbError::code(&error, &Default::default()), &*message), (code, "forged"));
            }
            other => panic!("{other:?}"),
        }
    }
    block_on(session.query_unpaged(query, ())).unwrap();
}

#[test]
fn empty_pages_lose_no_row() {
    let table = Table::of_numbers(25);
    let proxy = Proxy::cql(table.cassandra);
    let session = Cql::connect(proxy.address()).session;
    proxy.add(Rule::cql_rows(&table.keyspace, Fault::EmptyPage).every(2));
    let mut query = block_on(session.prepare(format!("SELECT id FROM {} LIMIT ?", table.cql_name()))).unwrap();
    query.set_page_size(10);
    let (mut sizes, mut next) = (Vec::new(), ControlFlow::Continue(PagingState::start()));
    while let ControlFlow::Continue(cursor) = next {
        let (page, more) = block_on(session.execute_single_page(&query, (100,), cursor)).unwrap();
        sizes.push(page.into_rows_result().unwrap().rows::<(i32,)>().unwrap().count());
        next = more.into_paging_control_flow();
    }
    assert_eq!(sizes, [0, 10, 0, 10, 0, 5]);
}

#[test]
fn a_driver_reaches_every_node_of_a_cluster_through_the_proxy() {
    let cluster = Cassandra::builder().nodes(2).start();
    let table = Table::on(&cluster, Pulsar::shared(), Table::NUMBERS).create_without_topic();
    let proxy = Proxy::cql(&cluster);
    let inserts = proxy.add(Rule::cql_query(&table.keyspace, Fault::Pass));
    let table = Table { cql: Cql::connect(proxy.address()), ..table };
    table.insert_numbers(0..100);
    assert_eq!(inserts.count(), 100);
    let nodes = table.cql.session.get_cluster_state();
    assert_eq!(nodes.get_nodes_info().iter().filter(|node| node.is_connected()).count(), 2);

    cluster.kill(1);
    cluster.restart(1);
    cluster.wait_until_all_are_up_for(0);
}

#[test]
fn a_producer_stays_on_the_proxy_and_meets_its_faults() {
    let table = Table::of_numbers(0);
    let proxy = Proxy::pulsar(table.pulsar);
    let sends = proxy.add(Rule::pulsar(command::SEND, Fault::Pass));
    let stored = || table.pulsar.admin().stats(&table.topic())["msgInCounter"].as_u64().unwrap();
    let client = block_on(pulsar::Pulsar::builder(proxy.service_url(), TokioExecutor).build()).unwrap();
    let mut producer = block_on(client.producer().with_topic(table.topic()).build()).unwrap();
    let mut send = |limit| {
        block_on(async { tokio::time::timeout(limit, producer.send_non_blocking("text").await.unwrap()).await })
    };
    let long = Duration::from_secs(60);

    send(long).unwrap().unwrap();
    assert_eq!((sends.count(), stored()), (1, 1));

    proxy.clear_rules();
    proxy.add(Rule::pulsar(command::SEND, Fault::PulsarError(command::error::TOPIC_TERMINATED)).times(1));
    let refused = format!("{:?}", send(long).unwrap().unwrap_err());
    assert!(refused.contains("forged by the proxy"), "{refused}");
    assert_eq!(stored(), 1);

    proxy.add(Rule::pulsar(command::SEND, Fault::Cut).times(1));
    send(long).unwrap().unwrap();
    assert!(proxy.connections() > 1);

    let swallowed = proxy.add(Rule::pulsar(command::SEND_RECEIPT, Fault::Drop));
    assert!(send(Duration::from_secs(1)).is_err());
    swallowed.wait_for(1);
    assert_eq!(stored(), 3);
    // The client's destructors spawn tasks.
    block_on(async { drop((producer, client)) });
}
