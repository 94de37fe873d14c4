//! `list` and `verify`.

use engine::units::{HumanBytes, counted};
use engine::{Context, Failure, Meter};

use crate::backup::{Backup, Manifest};
use crate::bucket::Bucket;
use crate::cli::{List, Verify};
use crate::journal::SHARED_FOLDER;
use crate::part::{Part, PartReader};
use crate::work::in_parallel;

/// Where Dataflow staged its jar, beside the backups of Egnyte's scripts.
const DATAFLOW_FOLDER: &str = "jar-temp";

pub async fn list(List { storage, .. }: List, context: &Context) -> anyhow::Result<()> {
    let bucket = Bucket::open(&storage.bucket_name, storage.stall.max_stall)?;
    bucket.check_exists()?;
    let mut names = bucket.folders().await?;
    names.retain(|name| name != SHARED_FOLDER && name != DATAFLOW_FOLDER);
    let folders = names.iter().map(|name| bucket.folder(name)).collect::<anyhow::Result<Vec<_>>>()?;
    let describe = |folder| async {
        let backup = Backup::list(folder).await?;
        let flags: Vec<_> = backup.any_manifest().await?.iter().flat_map(Manifest::export_flags).collect();
        Ok((backup, flags))
    };
    let backups = in_parallel(storage.concurrency, folders.into_iter().map(describe)).await?;
    let mut report = Vec::new();
    for (name, (backup, flags)) in names.iter().zip(backups).filter(|(_, (backup, _))| !backup.tables.is_empty()) {
        let bytes: u64 = backup.tables.values().flat_map(|files| files.values()).sum();
        let tables: Vec<_> = backup.tables.into_keys().collect();
        let state = if backup.has_marker { "complete" } else { "unfinished" };
        let size = HumanBytes(bytes).to_string();
        let limits = if flags.is_empty() { String::new() } else { format!("  (only {})", flags.join(" ")) };
        context.console.print(format_args!("{name}  {state:<10}  {size:>10}  {}{limits}", tables.join(",")));
        report.push(serde_json::json!({"name": name, "state": state, "bytes": bytes, "tables": tables, "only": flags}));
    }
    if report.is_empty() {
        tracing::info!("{} holds no backup", bucket.location);
    }
    context.progress.report("backups", report);
    Ok(())
}

pub async fn verify(Verify { storage, folder, .. }: Verify, context: &Context) -> anyhow::Result<()> {
    let bucket = Bucket::open(&storage.bucket_name, storage.stall.max_stall)?;
    let backup = Backup::open(&bucket, &folder.backup_gcs_dir).await?;
    let (mut problems, mut parts) = (Vec::from_iter(backup.missing_marker()), Vec::new());
    for name in backup.tables.keys() {
        match backup.table(name).await {
            Ok(table) => {
                table.omissions.iter().for_each(|omission| tracing::warn!("{omission}"));
                problems.extend(table.problems.into_iter().chain(table.strays).chain(table.skipped_rows));
                parts.extend(table.parts);
            }
            Err(error) => problems.push(format!("{error:#}")),
        }
    }
    let (rows, files) = (context.progress.meter("verified", "rows"), counted(parts.len() as u64, "part file"));
    let checks = parts.into_iter().map(|part| damage(part, rows.clone()));
    problems.extend(in_parallel(storage.concurrency, checks).await?.into_iter().flatten());
    report_problems(context, &problems, "the backup is not whole")?;
    if !backup.has_manifests() {
        tracing::warn!("this backup has no manifest, so a file that was cut between two blocks would pass");
    }
    let (rows, location) = (counted(rows.count(), "row"), &backup.folder.location);
    context.console.print(format_args!("Verified {rows} in {files} of {location}"));
    Ok(())
}

async fn damage(part: Part, meter: Meter) -> anyhow::Result<Option<String>> {
    let mut reader = PartReader::new(&part);
    loop {
        match reader.next_rows().await {
            Ok(Some(rows)) => meter.add(rows.len() as u64),
            end => return Ok(end.err().map(|error| format!("{error:#}"))),
        }
    }
}

/// Any problem makes the command end as incomplete.
pub fn report_problems(context: &Context, problems: &[String], verdict: &str) -> anyhow::Result<()> {
    context.progress.report("problems", problems);
    match problems {
        [] => Ok(()),
        _ => Err(Failure::incomplete(format!("{verdict}:\n  {}", problems.join("\n  ")))),
    }
}
