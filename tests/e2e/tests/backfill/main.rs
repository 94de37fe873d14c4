//! The backfill from end to end, on real servers. One binary, so that all its tests share them.

mod basics;
mod batching;
mod cassandra_faults;
mod cassandra_restrictions;
mod cassandra_security;
mod chaos;
mod drop_in;
mod extension;
mod kubernetes;
mod losses;
mod operate;
mod pace;
mod packages;
mod proxy;
mod pulsar_faults;
mod pulsar_security;
mod resume;
mod secrets;
mod spark;
mod support;
mod table_changes;
mod topic_checks;
mod topic_policies;
mod verify;
mod wire;
