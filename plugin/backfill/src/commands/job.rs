//! What `backfill` and `verify` share: the connections to both servers, and the tables to work on.

use std::sync::Arc;

use anyhow::ensure;
use engine::{Context, Exit, Failure, shell_quote};
use futures::future::OptionFuture;

use super::config::{Config, Mode};
use super::connector::{ConnectorConfig, complete_cassandra_options};
use super::table_choice::ChosenTable;
use crate::cassandra::{Cluster, Login};
use crate::pulsar::Client;
use crate::table::Table;

pub const HOW_TO_RESUME: &str = "interrupted; the same command resumes, if it has no --restart";

#[derive(Clone)]
pub struct Job {
    pub config: Config,
    pub context: Context,
    pub cluster: Arc<Cluster>,
    /// This is `None` in [`Mode::ExportOnly`].
    pub client: Option<Arc<Client>>,
    pub tables: Arc<[ChosenTable]>,
    connectors: Arc<[ConnectorConfig]>,
}

impl Job {
    pub async fn connect(config: Config, context: Context) -> anyhow::Result<Job> {
        context.unless_stopped(HOW_TO_RESUME, Box::pin(Job::open(config, context.clone()))).await
    }

    async fn open(mut config: Config, context: Context) -> anyhow::Result<Job> {
        let connectors = config.connectors.load(&config.pulsar).await?;
        config.choose_tables_of(&connectors)?;
        // The stores are read while connecting, so their copies need not outlive this function.
        let _copies = complete_cassandra_options(&mut config.cassandra, &connectors)?;
        config.check_keys_from()?;

        let client =
            (config.mode != Mode::ExportOnly).then(|| Client::new(&config.pulsar).map(Arc::new)).transpose()?;
        let options = config.cassandra.clone();
        let login = engine::joined(tokio::task::spawn_blocking(move || Login::from_options(&options)).await)?;
        let ping = OptionFuture::from(client.as_ref().map(|client| client.ping()));
        let (cluster, pinged) = tokio::join!(Cluster::connect(&config.cassandra, login), ping);
        let (cluster, catalog) = cluster.map(|(cluster, catalog)| (Arc::new(cluster), catalog))?;
        let tables = config.tables.resolve(&catalog)?;
        config.check_table_count(tables.len())?;
        pinged.transpose()?;
        Ok(Job { config, context, cluster, client, tables: tables.into(), connectors: connectors.into() })
    }

    pub async fn find_table(&self, keyspace: &str, name: &str) -> anyhow::Result<Arc<Table>> {
        self.context.unless_stopped(HOW_TO_RESUME, self.cluster.find_table(keyspace, name)).await.map(Arc::new)
    }

    /// The words of this command, for a shell. DSBulk's settings count as secrets only if they hold a password.
    pub fn command_line(&self) -> Vec<String> {
        let (flag, mut printable) = ("--export-dsbulk-option=", self.config.printable_dsbulk_options.iter());
        let reveal = |word: &String| match word.starts_with(flag).then(|| printable.next()).flatten() {
            Some(option) => format!("{flag}{}", shell_quote(option)),
            None => word.clone(),
        };
        self.context.command_line.iter().map(reveal).collect()
    }

    /// Names this command's set of tables in their journals, if it has several. The tables of the first keyspace stand
    /// without it.
    pub fn table_list(&self) -> Option<String> {
        let name = |table: &ChosenTable| match table.keyspace == self.tables[0].keyspace {
            true => table.name.clone(),
            false => format!("{}.{}", table.keyspace, table.name),
        };
        (self.tables.len() > 1).then(|| self.tables.iter().map(name).collect::<Vec<_>>().join(","))
    }

    /// Does `work` on each table, with a job that has the settings of that table's connector. `work` returns a few
    /// words for the summary. One table's failure does not stop the others.
    pub async fn for_each_table(
        &self,
        mut work: impl AsyncFnMut(Job, Arc<Table>) -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        let mut results = Vec::new();
        for chosen in self.tables.iter() {
            let name = chosen.to_string();
            self.context.progress.begin_table(name.clone());
            let result = async {
                let table = self.find_table(&chosen.keyspace, &chosen.name).await?;
                work(self.for_table(&table)?, table).await
            };
            let result = result.await;
            if self.tables.len() == 1 {
                return result.map(drop);
            }
            if Exit::of(&result) == Exit::Interrupted {
                results.push((name, Ok("interrupted".to_owned())));
                self.print_summary(&results);
                return result.map(drop);
            }
            if let Err(error) = &result {
                tracing::error!("{name}: {error:#}");
            }
            results.push((name, result));
        }
        self.print_summary(&results);

        results.retain(|(_, result)| result.is_err());
        let names: Vec<&str> = results.iter().map(|(name, _)| name.as_str()).collect();
        let message = format!("{} of {} tables had errors: {}", names.len(), self.tables.len(), names.join(", "));
        match results.first() {
            None => Ok(()),
            Some((_, first)) if results.len() == self.tables.len() => Err(Failure::with_exit(Exit::of(first), message)),
            Some(_) => Err(Failure::incomplete(message)),
        }
    }

    fn for_table(&self, table: &Table) -> anyhow::Result<Job> {
        let (mut job, mut connectors) = (self.clone(), self.connectors.iter().filter(|it| it.is_for(table)));
        match connectors.next() {
            Some(connector) => job.config.follow(connector)?,
            None if self.connectors.is_empty() => {}
            None => tracing::info!("Note: no given connector reads {table}, so its topics come from the flags alone"),
        }
        ensure!(
            connectors.next().is_none(),
            Failure::usage(format!(
                "several of the connectors read {table}; run them one by one, each with its own --data-dir"
            ))
        );
        Ok(job)
    }

    /// `results` are those of the first tables. The others were not begun.
    fn print_summary(&self, results: &[(String, anyhow::Result<String>)]) {
        let names = self.tables.iter().map(ChosenTable::to_string);
        let width = names.clone().map(|name| name.len()).max().unwrap_or(0);
        self.context.console.print(format!("Summary of {} tables", self.tables.len()));
        for (index, name) in names.enumerate() {
            let words = match results.get(index) {
                Some((_, Ok(words))) => words.clone(),
                Some((_, Err(error))) => format!("failed: {}", format!("{error:#}").lines().next().unwrap_or_default()),
                None => "not begun".to_owned(),
            };
            self.context.console.print(format!("  {name:width$}  {words}"));
        }
    }
}
