//! `export`: plan, copy each key range to a part file, then write the manifests and the marker.

mod plan;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use engine::journal::State;
use engine::units::{HumanBytes, counted};
use engine::{Context, Failure};
use serde::{Deserialize, Serialize};

use crate::backup::{MARKER, Manifest, families_file, is_part};
use crate::bucket::Bucket;
use crate::cli::{self, Step};
use crate::format::families::{self, Families};
use crate::format::row::{MAX_CELLS, Row};
use crate::inspect::report_problems;
use crate::journal::JobJournal;
use crate::keys::quoted;
use crate::part::{Contents, PartWriter};
use crate::service::{Scan, Service};
use crate::work::{Transfer, in_parallel, share_of};
use plan::{Plan, TablePlan};

const PLAN: &str = "plan";

/// Records that a key range is done, and names the file that holds it.
#[derive(Serialize, Deserialize)]
struct Receipt {
    file: String,
    contents: Contents,
    /// See [`Manifest::skipped_rows`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skipped_rows: Vec<String>,
}

impl State for Receipt {
    const FORMAT: u32 = 1;
}

struct Export {
    options: cli::Export,
    service: Service,
    journal: JobJournal,
    plan: Plan,
    folder: Bucket,
    transfer: Transfer,
}

pub async fn run(options: cli::Export, context: &Context) -> anyhow::Result<()> {
    let job = &options.job;
    let bucket = Bucket::open(&job.storage.bucket_name, job.storage.stall.max_stall)?;
    let identity = (&job.table_id_prefix, &job.tables, options.max_versions.0, job.share().count());
    let journal = JobJournal::open(job, &bucket, "export", &identity)?;
    let service = Service::connect(job).await?;
    if job.dry_run {
        bucket.folders().await?;
        for (name, table) in plan::plan_tables(job, &service).await? {
            let (parts, place) = (table.ranges.len(), &bucket.location);
            context.console.print(format_args!("Would export {name} in {parts} part files to {place}"));
        }
        return Ok(());
    }
    let plan = if job.does(Step::Plan) {
        resume_or_begin(&options, &service, &bucket, &journal).await?
    } else {
        let plan = journal.get(PLAN).await?;
        plan.ok_or_else(|| Failure::usage("no export is under way with these flags; run --step plan first"))?
    };
    let (folder, transfer) = (bucket.folder(&plan.folder)?, Transfer::new(job, context, "exported"));
    context.progress.report("backup", plan.folder.as_str());
    tracing::info!("the backup is {}", folder.location);

    let export = Arc::new(Export { options, service, journal, plan, folder, transfer });
    let job = &export.options.job;
    if job.does(Step::Copy) {
        export.copy().await?;
    }
    if job.does(Step::Finish) {
        export.finish(context).await?;
    } else if job.does(Step::Copy) {
        context.console.print(format_args!("Shard {} exported {}", job.share(), export.transfer.summary()));
    }
    Ok(())
}

async fn resume_or_begin(
    options: &cli::Export,
    service: &Service,
    bucket: &Bucket,
    journal: &JobJournal,
) -> anyhow::Result<Plan> {
    let tables = plan::plan_tables(&options.job, service).await?;
    if !options.restart
        && let Some(plan) = journal.get::<Plan>(PLAN).await?
    {
        let files = bucket.folder(&plan.folder)?.files().await?;
        if !plan.has_schema_of(&tables) {
            tracing::warn!("the tables have changed since {} was begun, so it stays unfinished", plan.folder);
        } else if !files.is_empty() && !files.contains_key(MARKER) {
            tracing::info!("resuming {}; --restart would begin a new backup", plan.folder);
            return Ok(plan);
        }
    }
    journal.remove_folder("").await?;
    let plan = Plan::begin(bucket, tables).await?;
    journal.put(PLAN, &plan).await?;
    Ok(plan)
}

/// Refuses a row that an import would refuse.
fn check_importable(row: &Row, families: &Families) -> anyhow::Result<()> {
    ensure!(row.cells.len() <= MAX_CELLS, "it has more than {MAX_CELLS} cells; --max-versions exports fewer");
    ensure!(row.cells.iter().all(|cell| cell.millis >= 0), "it has a negative timestamp");
    for cells in row.cells.chunk_by(|a, b| a.family == b.family) {
        ensure!(
            str::from_utf8(cells[0].family).is_ok_and(|family| families.contains_key(family)),
            "its family {} was created after the export began; run the export again, which begins a new backup",
            cells[0].family.escape_ascii()
        );
    }
    Ok(())
}

impl Export {
    fn receipt_name(&self, table: &str, index: usize) -> String {
        format!("{}/{table}/{index}", self.plan.folder)
    }

    async fn copy(self: &Arc<Self>) -> anyhow::Result<()> {
        let tables = self.plan.tables.iter();
        let parts = tables.flat_map(|(name, table)| (0..table.ranges.len()).map(|index| (name.clone(), index)));
        let parts = share_of(self.options.job.share(), parts);
        self.transfer.expect_parts(parts.len());
        let tasks = parts.into_iter().map(|(table, index)| {
            let export = Arc::clone(self);
            async move { export.copy_part(&table, index).await.map(|()| export.transfer.part_done()) }
        });
        in_parallel(self.options.job.storage.concurrency, tasks).await.map(drop)
    }

    async fn copy_part(&self, table: &str, index: usize) -> anyhow::Result<()> {
        let receipt_name = self.receipt_name(table, index);
        if self.journal.get::<Receipt>(&receipt_name).await?.is_some() {
            return Ok(());
        }
        let (folder, TablePlan { families, ranges }) = (self.folder.folder(table)?, &self.plan.tables[table]);
        let mut file = format!("part-{index:05}-of-{:05}", ranges.len());
        let is_shard = self.options.job.shard.is_some();
        if is_shard {
            // Two attempts at a shard see different rows, so neither may overwrite what the other has vouched for.
            file += &format!("-{:016x}", RandomState::new().hash_one(&file));
        }
        let mut writer = PartWriter::new(&folder, &file)?;
        let mut scan = Scan::new(&self.service, table, &ranges[index], self.options.max_versions.0);
        while let Some(rows) = scan.next_rows().await? {
            for merged in rows {
                let row = merged.row();
                check_importable(&row, families)
                    .with_context(|| format!("cannot export the row {} of {table}", quoted(row.key)))?;
                let bytes = row.cells.iter().map(|cell| cell.size(row.key)).sum();
                self.transfer.limit.acquire(1, bytes).await;
                writer.write(&row).await?;
                self.transfer.count(1, bytes);
            }
        }
        let contents = writer.finish().await?;
        let skipped_rows = scan.skipped_rows.iter().map(|key| quoted(key)).collect();
        self.journal.put_new(&receipt_name, &Receipt { file: file.clone(), contents, skipped_rows }).await?;
        if is_shard && !self.is_chosen(&folder, &file, &receipt_name).await? {
            folder.remove(&file).await?;
        }
        Ok(())
    }

    /// Whether this attempt's file is the one that the backup keeps, which the first receipt decides. An attempt that
    /// outlives the job finds the receipts cleared, and the manifest written.
    async fn is_chosen(&self, table: &Bucket, file: &str, receipt_name: &str) -> anyhow::Result<bool> {
        let receipt = self.journal.get::<Receipt>(receipt_name).await?;
        Ok(match Manifest::read(table).await? {
            Some(manifest) => manifest.parts.contains_key(file),
            None => receipt.is_some_and(|receipt| receipt.file == file),
        })
    }

    async fn finish(self: &Arc<Self>, context: &Context) -> anyhow::Result<()> {
        let (mut rows, mut bytes, mut problems) = (0, 0, Vec::new());
        for (name, table) in &self.plan.tables {
            let (folder, receipts) = (self.folder.folder(name)?, self.receipts(name).await?);
            let skipped_rows = receipts.iter().flat_map(|receipt| receipt.skipped_rows.clone()).collect();
            let parts: BTreeMap<_, _> = receipts.into_iter().map(|receipt| (receipt.file, receipt.contents)).collect();
            let files = folder.files().await?;
            for (file, contents) in &parts {
                let is_there = files.get(file) == Some(&contents.bytes);
                ensure!(is_there, "{}/{file} is lost or changed; begin again with --restart", folder.location);
                (rows, bytes) = (rows + contents.rows, bytes + contents.bytes);
            }
            for stray in files.keys().filter(|file| is_part(file) && !parts.contains_key(*file)) {
                folder.remove(stray).await?;
            }
            folder.remove_broken_uploads()?;
            // Written once more, because the marker vouches for it too, and the export may have begun long ago.
            let pickle = families::encode(&table.families);
            folder.put(&families_file(name), pickle.clone()).await?;
            let manifest = Manifest {
                format: Manifest::FORMAT,
                instance: self.options.job.instance.name(),
                tables: self.plan.tables.keys().cloned().collect(),
                max_versions: self.options.max_versions.0,
                range: self.options.job.range()?,
                families_crc32c: crc32c::crc32c(&pickle),
                parts,
                skipped_rows,
            };
            manifest.write(&folder).await?;
            problems.extend(manifest.describe_skipped_rows(name));
        }
        self.folder.put(MARKER, Vec::new()).await?;
        self.journal.remove(PLAN).await?;
        self.journal.remove_folder("").await?;
        let (rows, bytes, place) = (counted(rows, "row"), HumanBytes(bytes), &self.folder.location);
        context.console.print(format_args!("Exported {rows} ({bytes} of files) to {place}"));
        report_problems(context, &problems, "the backup lacks rows")
    }

    async fn receipts(self: &Arc<Self>, table: &str) -> anyhow::Result<Vec<Receipt>> {
        let tasks = (0..self.plan.tables[table].ranges.len()).map(|index| {
            let (export, name) = (Arc::clone(self), self.receipt_name(table, index));
            async move {
                let receipt: Option<Receipt> = export.journal.get(&name).await?;
                receipt.with_context(|| {
                    format!("the part {name} is not done; run every shard again: those that are done end at once")
                })
            }
        });
        in_parallel(self.options.job.storage.concurrency, tasks).await
    }
}
