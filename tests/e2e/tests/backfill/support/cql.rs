//! A CQL session for setting tables up.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use harness::Cassandra;
use harness::cassandra::SUPERUSER;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::response::query_result::QueryResult;
use scylla::serialize::row::SerializeRow;

use super::block_on;

const WRITES_IN_FLIGHT: usize = 64;

#[derive(Clone)]
pub struct Cql {
    pub session: Arc<Session>,
    /// Cassandra before 5.1 can lose one of two schema changes that run side by side.
    schema_change: Arc<Mutex<()>>,
}

impl Cql {
    /// Logs in as the superuser if the server asks.
    pub fn connect(address: SocketAddr) -> Self {
        let profile = ExecutionProfile::builder().request_timeout(Some(Duration::from_secs(120))).build();
        let builder = SessionBuilder::new()
            .known_node_addr(address)
            .user(SUPERUSER, SUPERUSER)
            .fetch_schema_metadata(false)
            .connection_timeout(Duration::from_secs(60))
            .default_execution_profile_handle(profile.into_handle());
        let session = block_on(builder.build()).expect("Cassandra takes a session");
        Self { session: Arc::new(session), schema_change: Arc::default() }
    }

    /// The one session of a cluster, through which all tests' schema changes take turns.
    pub fn of(cassandra: &Cassandra) -> Self {
        static SESSIONS: Mutex<BTreeMap<SocketAddr, Cql>> = Mutex::new(BTreeMap::new());
        let mut sessions = SESSIONS.lock().unwrap_or_else(PoisonError::into_inner);
        sessions.entry(cassandra.address()).or_insert_with(|| Self::connect(cassandra.address())).clone()
    }

    /// The session of [`Cassandra::shared`].
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cql> = LazyLock::new(|| Cql::of(Cassandra::shared()));
        &SHARED
    }

    #[track_caller]
    pub fn execute(&self, statement: &str) -> QueryResult {
        let changes_schema = ["CREATE", "ALTER", "DROP"].iter().any(|verb| statement.to_uppercase().starts_with(verb));
        let _turn = changes_schema.then(|| self.schema_change.lock().unwrap_or_else(PoisonError::into_inner));
        match block_on(self.session.query_unpaged(statement, ())) {
            Ok(result) => result,
            Err(error) => panic!("{statement}: {error}"),
        }
    }

    /// Runs a statement once for each tuple of values.
    #[track_caller]
    pub fn execute_each(&self, statement: &str, rows: impl IntoIterator<Item = impl SerializeRow>) {
        let prepared = block_on(self.session.prepare(statement)).unwrap_or_else(|error| panic!("{statement}: {error}"));
        let writes = stream::iter(rows).map(|row| self.session.execute_unpaged(&prepared, row));
        let written = block_on(writes.buffer_unordered(WRITES_IN_FLIGHT).try_for_each(|_| async { Ok(()) }));
        written.unwrap_or_else(|error| panic!("{statement}: {error}"));
    }
}
