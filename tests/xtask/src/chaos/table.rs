//! The table of a chaos run.

use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bare::cassandra::Connection;
use fastrand::Rng;
use harness::process::{run as run_program, spawn};
use harness::{Cassandra, Scratch, live_table};

use crate::step;

pub const ROWS_PER_PARTITION: u32 = 100;
pub const PATIENCE: Duration = Duration::from_secs(1200);

pub fn load(cassandra: &Cassandra, partitions: u32, binaries: &Path) -> anyhow::Result<()> {
    step("load the table");
    let mut connection = Connection::open(&cassandra.address().to_string())?;
    connection
        .execute("CREATE KEYSPACE chaos WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': 3}")?;
    let schema = format!("CREATE TABLE chaos.items {}", live_table::DEFINITION);
    connection.execute(&schema)?;
    harness::wait_until("every node to know the table", PATIENCE, || {
        let knows = |address: &std::net::SocketAddr| {
            Connection::open(&address.to_string())?.execute("SELECT p FROM chaos.items WHERE p = 0")
        };
        cassandra.addresses().iter().all(|address| knows(address).is_ok())
    });
    let (scratch, mut csv) = (Scratch::new(), "p,c,v,s\n".to_owned());
    (0..partitions * ROWS_PER_PARTITION)
        .try_for_each(|row| writeln!(csv, "{},{},{row},", row / ROWS_PER_PARTITION, row % ROWS_PER_PARTITION))?;
    let mut convert = scratch.command(binaries.join("csv-to-sstable"));
    convert
        .arg("--schema")
        .arg(scratch.write("schema.cql", schema))
        .args(["--output", "out"])
        .arg(scratch.write("rows.csv", csv));
    run_program(&mut convert).succeeds();
    spawn(cassandra.sstableloader().arg(scratch.join("out/chaos/items"))).wait_within(PATIENCE).succeeds();
    Ok(())
}

/// Adds and deletes rows between and inside the partitions that are checked. Writes that a fault hits just fail.
pub fn write_meanwhile(cassandra: &Cassandra, partitions: u32, is_over: &AtomicBool) {
    let (mut random, addresses) = (Rng::with_seed(0), cassandra.addresses());
    while !is_over.load(Relaxed) {
        let _ = Connection::open(&addresses[random.usize(..addresses.len())].to_string()).and_then(|mut connection| {
            for _ in 0..20 {
                let (p, c) = (random.u32(..partitions * 2), ROWS_PER_PARTITION + random.u32(..2));
                connection.execute(&format!("INSERT INTO chaos.items (p, c) VALUES ({p}, {c})"))?;
                connection.execute(&format!(
                    "DELETE FROM chaos.items WHERE p = {} AND c = {c}",
                    random.u32(..partitions * 2)
                ))?;
            }
            Ok(())
        });
        std::thread::sleep(Duration::from_millis(200));
    }
}
