//! What `backfill` and `verify` share: from flags to connections, and one table after another.

use std::sync::Arc;

use anyhow::ensure;
use engine::{Context, Exit, Failure};

use crate::cassandra::{Cluster, Login, find_name};
use crate::commands::options::Options;
use crate::pulsar::{Client, TopicName};
use crate::table::Table;

pub struct Job {
    pub options: Options,
    pub context: Context,
    pub cluster: Arc<Cluster>,
    /// `None` when only exporting.
    pub client: Option<Arc<Client>>,
    pub keyspace: String,
    /// Each once: its stored name in quotes, or as typed if there is no such table.
    pub tables: Vec<String>,
}

impl Job {
    pub async fn connect(mut options: Options, context: Context, uses_pulsar: bool) -> anyhow::Result<Job> {
        crate::commands::dsbulk::apply(&mut options)?;
        check_keys_from(&options)?;
        if let Some(version) =
            options.source.protocol_version.as_ref().filter(|version| !version.eq_ignore_ascii_case("V4"))
        {
            if !["V3", "V5", "V6", "DSE_V1", "DSE_V2"].contains(&version.to_uppercase().as_str()) {
                return Err(Failure::usage(format!(
                    "{version} is not a protocol version; expected V3, V4, V5, DSE_V1 or DSE_V2"
                )));
            }
            tracing::info!("Note: using protocol V4, not {version}; it gives the same keys");
        }
        let pulsar = options.pulsar.clone().completed(context.client_conf.as_ref());
        let client = uses_pulsar.then(|| Client::new(&pulsar?).map(Arc::new)).transpose()?;

        let connect = async {
            let source = options.source.clone();
            let login = engine::joined(tokio::task::spawn_blocking(move || Login::from_options(&source)).await)?;
            let ping = futures::future::OptionFuture::from(client.as_ref().map(|client| client.ping()));
            let (cluster, pinged) = tokio::join!(Cluster::connect(&options.source, login), ping);
            let cluster = Arc::new(cluster?);
            let keyspace = cluster.find_keyspace(&options.keyspace).await?;
            pinged.transpose()?;
            let stored = cluster.tables(&keyspace).await?;
            let (names, mut tables): (Vec<String>, Vec<String>) =
                (stored.iter().map(|(name, _)| name.clone()).collect(), Vec::new());
            for typed in options.table.iter().filter(|name| !name.trim().is_empty()) {
                // A name that is not found fails in its turn, so that it does not stop the others.
                let name = find_name(typed, &names, "", "").map_or(typed.clone(), |name| cql::quote_identifier(&name));
                tables.extend((!tables.contains(&name)).then_some(name));
            }
            if options.all_cdc_tables {
                let with_cdc = stored.into_iter().filter(|(_, has_cdc)| *has_cdc);
                tables.extend(with_cdc.map(|(name, _)| cql::quote_identifier(&name)));
                ensure!(
                    !tables.is_empty(),
                    "no table of keyspace {keyspace} has CDC on; turn it on with ALTER TABLE ... WITH cdc = true, and cdc_enabled in cassandra.yaml"
                );
            }
            ensure!(!tables.is_empty(), Failure::usage("--table names no table"));
            Ok((cluster, keyspace, tables))
        };
        let (cluster, keyspace, tables) = context.unless_stopped(HOW_TO_RESUME, connect).await?;
        Ok(Job { options, context, cluster, client, keyspace, tables })
    }

    pub fn events_topic(&self, table: &Table) -> anyhow::Result<TopicName> {
        TopicName::parse(&format!("{}{table}", self.options.send.events_topic_prefix))
    }

    /// Does `work` on each table. One table's failure does not stop the others.
    pub async fn for_each_table(
        &self,
        mut work: impl AsyncFnMut(Arc<Table>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut failures = Vec::new();
        for typed in &self.tables {
            let result = match self
                .context
                .unless_stopped(HOW_TO_RESUME, self.cluster.find_table(&self.keyspace, typed))
                .await
            {
                Ok(table) => work(Arc::new(table)).await,
                Err(error) => Err(error),
            };
            let exit = Exit::of(&result);
            if self.tables.len() == 1 || exit == Exit::Interrupted {
                return result;
            }
            if let Err(error) = result {
                let name = typed.trim_matches('"');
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

fn check_keys_from(options: &Options) -> anyhow::Result<()> {
    let (Some(path), source) = (&options.selection.keys_from, &options.source) else { return Ok(()) };
    ensure!(options.table.len() == 1, Failure::usage("--keys-from takes one table"));
    let asks_for_password = source.username.is_some() && source.password.is_none() && source.password_file.is_none();
    ensure!(
        path.as_os_str() != "-" || !asks_for_password,
        Failure::usage(
            "standard input holds the keys, so give the password by --export-password-file or CASSANDRA_CDC_EXPORT_PASSWORD"
        )
    );
    let is_own =
        path.canonicalize().and_then(|path| Ok(path.starts_with(options.folder("", "").root().canonicalize()?)));
    ensure!(
        !is_own.unwrap_or(false),
        Failure::usage(format!(
            "{} is a file of the last repair, which a new one replaces; copy it elsewhere first",
            path.display()
        ))
    );
    Ok(())
}

pub const HOW_TO_RESUME: &str = "interrupted; the same command resumes, if it has no --restart";

pub fn stopped() -> anyhow::Error {
    Failure::interrupted(HOW_TO_RESUME)
}
