//! What `backfill` and `verify` share: the connections to both servers, and the tables to work on.

use std::sync::Arc;

use anyhow::ensure;
use engine::{Context, Exit, Failure};
use futures::future::OptionFuture;

use super::config::{Config, Mode, TableChoice};
use crate::cassandra::{Cluster, Login, find_name};
use crate::pulsar::Client;
use crate::table::Table;

pub const HOW_TO_RESUME: &str = "interrupted; the same command resumes, if it has no --restart";

pub struct Job {
    pub config: Config,
    pub context: Context,
    pub cluster: Arc<Cluster>,
    /// This is `None` in [`Mode::ExportOnly`].
    pub client: Option<Arc<Client>>,
    pub keyspace: String,
    /// Each table once, by its stored name in quotes, or as it was typed if there is no such table.
    pub tables: Vec<String>,
}

impl Job {
    pub async fn connect(config: Config, context: Context) -> anyhow::Result<Job> {
        let client =
            (config.mode != Mode::ExportOnly).then(|| Client::new(&config.pulsar).map(Arc::new)).transpose()?;
        let connect = async {
            let options = config.cassandra.clone();
            let login = engine::joined(tokio::task::spawn_blocking(move || Login::from_options(&options)).await)?;
            let ping = OptionFuture::from(client.as_ref().map(|client| client.ping()));
            let (cluster, pinged) = tokio::join!(Cluster::connect(&config.cassandra, login), ping);
            let cluster = Arc::new(cluster?);
            let keyspace = cluster.find_keyspace(&config.keyspace).await?;
            pinged.transpose()?;
            let tables = choose_tables(&config.tables, &keyspace, cluster.tables(&keyspace).await?)?;
            Ok((cluster, keyspace, tables))
        };
        let (cluster, keyspace, tables) = context.unless_stopped(HOW_TO_RESUME, connect).await?;
        Ok(Job { config, context, cluster, client, keyspace, tables })
    }

    pub async fn find_table(&self, name: &str) -> anyhow::Result<Arc<Table>> {
        self.context.unless_stopped(HOW_TO_RESUME, self.cluster.find_table(&self.keyspace, name)).await.map(Arc::new)
    }

    /// Names this command's set of tables in their journals, if it has several.
    pub fn table_list(&self) -> Option<String> {
        (self.tables.len() > 1).then(|| self.tables.join(","))
    }

    /// Does `work` on each table. One table's failure does not stop the others.
    pub async fn for_each_table(
        &self,
        mut work: impl AsyncFnMut(Arc<Table>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut failures = Vec::new();
        for name in &self.tables {
            let result = match self.find_table(name).await {
                Ok(table) => work(table).await,
                Err(error) => Err(error),
            };
            let exit = Exit::of(&result);
            if self.tables.len() == 1 || exit == Exit::Interrupted {
                return result;
            }
            if let Err(error) = result {
                let name = name.trim_matches('"');
                tracing::error!("{name}: {error:#}");
                failures.push((name, exit));
            }
        }
        let names: Vec<&str> = failures.iter().map(|(name, _)| *name).collect();
        let message = format!("{} of {} tables had errors: {}", names.len(), self.tables.len(), names.join(", "));
        match failures.first() {
            None => Ok(()),
            Some((_, exit)) if failures.len() == self.tables.len() => Err(Failure::with_exit(*exit, message)),
            Some(_) => Err(Failure::incomplete(message)),
        }
    }
}

fn choose_tables(choice: &TableChoice, keyspace: &str, stored: Vec<(String, bool)>) -> anyhow::Result<Vec<String>> {
    let mut tables = Vec::new();
    match choice {
        TableChoice::Named(typed) => {
            let names: Vec<String> = stored.into_iter().map(|(name, _)| name).collect();
            for typed in typed {
                // A name that is not found fails in its turn, so that it does not stop the others.
                let name = find_name(typed, &names, "", "").map_or(typed.clone(), |name| cql::quote_identifier(&name));
                tables.extend((!tables.contains(&name)).then_some(name));
            }
        }
        TableChoice::AllWithCdc => {
            tables.extend(
                stored.into_iter().filter(|(_, has_cdc)| *has_cdc).map(|(name, _)| cql::quote_identifier(&name)),
            );
            ensure!(
                !tables.is_empty(),
                "no table of keyspace {keyspace} has CDC on; turn it on with ALTER TABLE ... WITH cdc = true, and cdc_enabled in cassandra.yaml"
            );
        }
    }
    Ok(tables)
}
