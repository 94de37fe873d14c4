//! `import`: create the tables, copy each part file into its table, then check that none was left out.

mod target;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::bail;
use engine::{Context, Failure, joined};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::backup::{Backup, Table};
use crate::bucket::Bucket;
use crate::cli::{self, Step};
use crate::format::row::Row;
use crate::inspect::report_problems;
use crate::journal::{Done, JobJournal};
use crate::keys::KeyRange;
use crate::part::{Part, PartReader};
use crate::service::{self, Batch, Scan, Service, admin};
use crate::work::{Transfer, in_parallel, share_of};
use target::Target;

struct Import {
    job: cli::Job,
    range: KeyRange,
    service: Service,
    journal: JobJournal,
    transfer: Transfer,
    requests: Arc<Semaphore>,
}

pub async fn run(options: cli::Import, context: &Context) -> anyhow::Result<()> {
    let (job, range) = (&options.job, options.job.range()?);
    let bucket = Bucket::open(&job.storage.bucket_name, job.storage.stall.max_stall)?;
    let backup = Backup::open(&bucket, &options.folder.backup_gcs_dir).await?;
    let (sources, mut problems) = sources(&options, &backup).await?;
    let is_whole = problems.is_empty();
    problems.extend(sources.iter().flat_map(|(_, source)| source.skipped_rows.clone()));
    let journal = JobJournal::open(job, &bucket, "import", &backup.folder.location.to_string())?;
    let service = Service::connect(job).await?;

    let existing = match job.tables[..] {
        [] => admin::tables(&service).await?,
        _ => admin::existing(&service, sources.iter().map(|(name, _)| name)).await?,
    };
    let mut targets = Vec::new();
    for (name, source) in sources {
        match Target::find(name.clone(), source, &existing, &service, &journal).await? {
            Some(target) => targets.push(target),
            None => problems.push(format!("the table {name} exists, and was skipped; delete it, or use --rename")),
        }
    }
    if job.dry_run {
        for Target { name, source, begun_millis } in &targets {
            let (verb, parts) = (if begun_millis.is_some() { "finish" } else { "create" }, source.parts.len());
            context.console.print(format_args!("Would {verb} {name} from {parts} part files of {}", source.name));
        }
        return report_problems(context, &problems, "not everything would be restored");
    }
    if job.does(Step::Plan) {
        problems.iter().for_each(|problem| tracing::warn!("{problem}"));
    }
    for target in &mut targets {
        target.create_if_new(job, &service, &journal).await?;
    }

    let (transfer, requests) =
        (Transfer::new(job, context, "imported"), Semaphore::new(job.storage.concurrency.into()));
    let import = Arc::new(Import { job: options.job, range, service, journal, transfer, requests: Arc::new(requests) });
    let targets: Vec<_> = targets.into_iter().map(Arc::new).collect();
    let mut damage = Vec::new();
    if import.job.does(Step::Copy) {
        damage = import.copy(&targets).await?;
        context.console.print(format_args!("Imported {} from {}", import.transfer.summary(), backup.folder.location));
    }
    // A shard reports only its own parts' damage, so that the job reaches its last step.
    if import.job.does(Step::Finish) {
        damage.extend(problems);
        damage.extend(import.finish(&targets, is_whole).await?);
    }
    report_problems(context, &damage, "not everything was restored")
}

/// Returns the chosen tables with their new names, and the problems that `--force` has allowed.
async fn sources(options: &cli::Import, backup: &Backup) -> anyhow::Result<(Vec<(String, Table)>, Vec<String>)> {
    let place = backup.folder.location.to_string();
    let chosen = options.job.choose(backup.tables.keys().map(String::as_str).collect(), &place)?;
    let mut renamed = BTreeSet::new();
    if let Some((old, _)) = options.rename.iter().find(|(old, _)| !chosen.contains(&&**old) || !renamed.insert(old)) {
        return Err(Failure::usage(format!("--rename must name tables to restore, once each, and {old} is not so")));
    }
    let (mut sources, mut problems, mut names) = (Vec::new(), Vec::from_iter(backup.missing_marker()), BTreeSet::new());
    for table in chosen {
        let name = options.rename.iter().find(|(old, _)| old == table).map_or(table, |(_, new)| new);
        if !names.insert(name) {
            return Err(Failure::usage(format!("--rename would restore two tables as {name}")));
        }
        match backup.table(table).await {
            Ok(mut source) => {
                source.strays.iter().for_each(|stray| tracing::warn!("{stray}, and is left out"));
                source.omissions.iter().for_each(|omission| tracing::warn!("{omission}"));
                problems.append(&mut source.problems);
                sources.push((name.to_owned(), source));
            }
            Err(error) => problems.push(format!("{error:#}")),
        }
    }
    if !options.force && !problems.is_empty() {
        bail!("the backup is not whole; --force would restore what there is:\n  {}", problems.join("\n  "));
    }
    Ok((sources, problems))
}

impl Import {
    /// Returns the damage that it met. One bad file must not keep the others from being restored.
    async fn copy(self: &Arc<Self>, targets: &[Arc<Target>]) -> anyhow::Result<Vec<String>> {
        let parts = targets.iter().flat_map(|target| target.source.parts.iter().map(move |part| (target, part)));
        let parts = share_of(self.job.share(), parts);
        self.transfer.expect_parts(parts.len());
        let tasks = parts.into_iter().map(|(target, part)| {
            let (import, target, part) = (Arc::clone(self), Arc::clone(target), part.clone());
            async move { import.copy_part(&target, &part).await.inspect(|_| import.transfer.part_done()) }
        });
        Ok(in_parallel(self.job.storage.concurrency, tasks).await?.into_iter().flatten().collect())
    }

    async fn copy_part(self: &Arc<Self>, target: &Target, part: &Part) -> anyhow::Result<Option<String>> {
        let receipt = format!("{}/{}", target.receipts(), part.name);
        if self.journal.get::<Done>(&receipt).await?.is_some() {
            if self.has_first_row(target, part).await? {
                return Ok(None);
            }
            tracing::warn!("{} lacks a row that {} has put there, so it is copied again", target.name, part.name);
        }
        let (mut reader, mut batch, mut writes) = (PartReader::new(part), Batch::default(), JoinSet::new());
        let damage = loop {
            let rows = match reader.next_rows().await {
                Ok(Some(rows)) => rows,
                end => break end.err().map(|error| format!("{error:#}")),
            };
            for row in rows.into_iter().filter(|row| self.range.contains(row.key)) {
                let (key, cells) = (row.key, row.into_visible_cells());
                let is_left = !cells.is_empty();
                for cell in cells {
                    if batch.is_full() {
                        self.send(&target.name, std::mem::take(&mut batch), &mut writes).await?;
                    }
                    batch.push(key, cell, target.begun_millis.unwrap_or_default())?;
                }
                batch.rows += u64::from(is_left);
                if self.transfer.limit.fills_portion(batch.rows, batch.bytes) {
                    self.send(&target.name, std::mem::take(&mut batch), &mut writes).await?;
                }
            }
        };
        self.send(&target.name, batch, &mut writes).await?;
        while let Some(written) = writes.join_next().await {
            joined(written)?;
        }
        if damage.is_none() {
            self.journal.put(&receipt, &Done).await?;
        }
        Ok(damage)
    }

    /// Checks that a finished part is still in the table, which may have been emptied or created again since.
    async fn has_first_row(&self, target: &Target, part: &Part) -> anyhow::Result<bool> {
        let mut reader = PartReader::new(part);
        while let Some(rows) = reader.next_rows().await? {
            let mut imported = rows.into_iter().filter(|row| self.range.contains(row.key));
            if let Some(Row { key, .. }) = imported.find(|row| !row.clone().into_visible_cells().is_empty()) {
                let only_row = KeyRange { start: key.to_vec(), end: [key, &[0]].concat() };
                return Ok(Scan::new(&self.service, &target.name, &only_row, Some(1)).next_rows().await?.is_some());
            }
        }
        Ok(true)
    }

    async fn send(
        self: &Arc<Self>,
        table: &str,
        batch: Batch,
        writes: &mut JoinSet<anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let (rows, bytes) = (batch.rows, batch.bytes);
        self.transfer.limit.acquire(rows, bytes).await;
        let permit = Arc::clone(&self.requests).acquire_owned().await?;
        while let Some(written) = writes.try_join_next() {
            joined(written)?;
        }
        let (import, table) = (Arc::clone(self), table.to_owned());
        writes.spawn(async move {
            let _permit = permit;
            service::write(&import.service, &table, batch).await.map(|()| import.transfer.count(rows, bytes))
        });
        Ok(())
    }

    /// Returns the tables that still lack parts.
    async fn finish(&self, targets: &[Arc<Target>], is_backup_whole: bool) -> anyhow::Result<Vec<String>> {
        let mut unfinished = Vec::new();
        for target in targets {
            let done = self.journal.names_in(&target.receipts()).await?;
            if let Some(part) = target.source.parts.iter().find(|part| !done.contains(&part.name)) {
                unfinished.push(format!("the table {} is unfinished: {} is not all in it", target.name, part.name));
            }
        }
        // Until all is done, a rerun must know the finished tables as its own too.
        if unfinished.is_empty() && is_backup_whole {
            for target in targets {
                target.release(&self.journal).await?;
            }
        }
        Ok(unfinished)
    }
}
