//! Real servers and tools for tests, benchmarks and the demo.
//!
//! Everything here blocks, and panics with a message that names the cause: the callers are tests.

pub mod bigtable;
pub mod build;
pub mod cassandra;
pub mod java;
pub mod live_table;
pub mod maven;
pub mod process;
pub mod proxy;
pub mod pulsar;
pub mod pulsar_cli;
pub mod pulsar_pair;
pub mod pulsar_proxy;
pub mod python;
mod reaper;
pub mod s3;
mod server;
pub mod spark;
pub mod tls;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

pub use cassandra::Cassandra;
pub use process::{Finished, Running, Scratch};
pub use pulsar::Pulsar;
pub use pulsar_cli::PulsarCli;
pub use server::Tuning;

/// The shared servers, started side by side.
pub fn shared_servers() -> (&'static Cassandra, &'static Pulsar) {
    thread::scope(|scope| {
        scope.spawn(Pulsar::shared);
        Cassandra::shared();
    });
    (Cassandra::shared(), Pulsar::shared())
}

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the harness is in tests/harness")
}

/// Cargo's output folder.
pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Where resolved jars and compiled helpers are kept, outside the checkout.
pub fn cache_dir() -> PathBuf {
    let default = || env::home_dir().expect("set HOME or CDC_TEST_CACHE").join(".cache/cassandra-cdc");
    env::var_os("CDC_TEST_CACHE").map_or_else(default, PathBuf::from)
}

/// A loopback port that is free now, and that this process will not hand out again.
///
/// It lies below the ephemeral range, so no outgoing connection can take it while a server starts or restarts.
pub fn free_port() -> u16 {
    const FIRST: u32 = 12_000;
    const COUNT: u32 = 20_000;
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id() % COUNT * 211;
    (0..COUNT)
        .map(|_| (FIRST + (start + TAKEN.fetch_add(1, Ordering::Relaxed)) % COUNT) as u16)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .expect("no loopback port is free")
}

/// `prefix` and a lower-case suffix that no other test or run has: a name for a keyspace or a topic.
pub fn unique_name(prefix: &str) -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let seconds = SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_secs();
    format!("{prefix}_{seconds:x}_{:x}_{}", std::process::id(), TAKEN.fetch_add(1, Ordering::Relaxed))
}

/// Polls until `check` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, limit: Duration, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < limit, "waited {limit:?} in vain for {what}");
        thread::sleep((started.elapsed() / 20).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

/// Polls until `check` holds.
#[track_caller]
pub fn wait_until(what: &str, limit: Duration, mut check: impl FnMut() -> bool) {
    wait_for(what, limit, || check().then_some(()));
}

/// Writes a file, and the folders above it.
#[track_caller]
pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents));
    written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

/// The cache's folder `name`, filled by `fill` the first time that any process asks for it.
fn cached(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let folder = cache_dir().join(name);
    fs::create_dir_all(&folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
    let lock = fs::File::create(folder.join(".lock")).expect("the cache is writable");
    lock.lock().expect("the cache's file system has locks");
    let marker = folder.join(".complete");
    if !marker.exists() {
        fill(&folder);
        write_file(&marker, "");
    }
    folder
}
