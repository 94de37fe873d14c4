//! A backup's layout, and what can be known of its state without reading the parts.
//!
//! Egnyte's importer takes every name in a backup's folder but the marker for a table, so each manifest lies in its
//! table's folder.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::bucket::Bucket;
use crate::format::families::{self, Families};
use crate::keys::{KeyRange, quoted};
use crate::part::{Contents, Part};

pub const MARKER: &str = "this_backup_went_ok";
pub const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: usize = 64 << 20;

pub fn families_file(table: &str) -> String {
    format!("{table}.families")
}

pub fn is_part(name: &str) -> bool {
    name.starts_with("part-") && !name.ends_with(".families") && !name.contains('/')
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub instance: String,
    /// Every table of the backup, so that the loss of a whole folder shows.
    pub tables: Vec<String>,
    pub max_versions: Option<i32>,
    pub range: KeyRange,
    pub families_crc32c: u32,
    pub parts: BTreeMap<String, Contents>,
    /// The rows that Bigtable would not serve, each key as `--start-row` takes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped_rows: Vec<String>,
}

impl Manifest {
    pub const FORMAT: u32 = 1;

    /// The flags that made the export leave data out.
    pub fn export_flags(&self) -> impl Iterator<Item = String> {
        let bound = |flag, key: &[u8]| (!key.is_empty()).then(|| format!("{flag} {}", quoted(key)));
        let versions = self.max_versions.map(|count| format!("--max-versions {count}"));
        [bound("--start-row", &self.range.start), bound("--stop-row", &self.range.end), versions].into_iter().flatten()
    }

    /// A message for each row that the backup lacks.
    pub fn describe_skipped_rows(&self, table: &str) -> impl Iterator<Item = String> {
        self.skipped_rows.iter().map(move |key| format!("the row {key} of {table} was too large for Bigtable to serve"))
    }

    pub async fn write(&self, table: &Bucket) -> anyhow::Result<()> {
        let bytes = serde_json::to_vec_pretty(self)?;
        ensure!(
            bytes.len() <= MAX_MANIFEST_BYTES,
            "{} has too many parts for an import to read; export it in pieces, with --start-row and --stop-row",
            table.location
        );
        table.put(MANIFEST, bytes).await
    }

    pub async fn read(table: &Bucket) -> anyhow::Result<Option<Manifest>> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let Some(bytes) = table.get(MANIFEST, MAX_MANIFEST_BYTES).await? else { return Ok(None) };
        let parse = || {
            let (Version { format }, known) = (serde_json::from_slice(&bytes)?, Manifest::FORMAT);
            ensure!(format == known, "it has format {format}, and this release knows format {known}");
            Ok(serde_json::from_slice(&bytes)?)
        };
        parse().with_context(|| format!("cannot read {}/{MANIFEST}", table.location))
    }
}

pub struct Backup {
    pub folder: Bucket,
    pub has_marker: bool,
    /// The files of each table, with their sizes.
    pub tables: BTreeMap<String, BTreeMap<String, u64>>,
}

pub struct Table {
    pub name: String,
    pub families: Families,
    pub parts: Vec<Part>,
    /// Files that are missing, or not as the manifest says.
    pub problems: Vec<String>,
    /// Part files that the manifest does not know.
    pub strays: Vec<String>,
    /// What the export was told to leave out.
    pub omissions: Vec<String>,
    /// A message for each row that the export could not read.
    pub skipped_rows: Vec<String>,
}

impl Backup {
    pub async fn list(folder: Bucket) -> anyhow::Result<Backup> {
        let files = folder.files().await?;
        let mut backup = Backup { folder, has_marker: files.contains_key(MARKER), tables: BTreeMap::new() };
        for (path, bytes) in files {
            let Some((table, name)) = path.split_once('/') else { continue };
            if is_part(name) || name == MANIFEST || name == families_file(table) {
                backup.tables.entry(table.to_owned()).or_default().insert(name.to_owned(), bytes);
            }
        }
        Ok(backup)
    }

    /// Each table's manifest says the same of the backup as a whole. One that cannot be read is reported with its table.
    pub async fn any_manifest(&self) -> anyhow::Result<Option<Manifest>> {
        for (table, _) in self.tables.iter().filter(|(_, files)| files.contains_key(MANIFEST)) {
            if let Ok(Some(manifest)) = Manifest::read(&self.folder.folder(table)?).await {
                return Ok(Some(manifest));
            }
        }
        Ok(None)
    }

    /// Unlike [`Backup::list`], this also finds tables that a manifest names but whose folder is gone.
    pub async fn open(bucket: &Bucket, name: &str) -> anyhow::Result<Backup> {
        let mut backup = Backup::list(bucket.folder(name)?).await?;
        ensure!(
            !backup.tables.is_empty(),
            "{} holds no backup; `list` shows those of a bucket",
            backup.folder.location
        );
        for table in backup.any_manifest().await?.into_iter().flat_map(|manifest| manifest.tables) {
            backup.tables.entry(table).or_default();
        }
        Ok(backup)
    }

    pub fn has_manifests(&self) -> bool {
        self.tables.values().any(|files| files.contains_key(MANIFEST))
    }

    pub fn missing_marker(&self) -> Option<String> {
        (!self.has_marker).then(|| format!("{}/{MARKER} is missing, so the export did not end", self.folder.location))
    }

    /// Fails if the table's families cannot be read. Lesser damage is listed in the result.
    pub async fn table(&self, name: &str) -> anyhow::Result<Table> {
        let (folder, files, pickle_name) = (self.folder.folder(name)?, &self.tables[name], families_file(name));
        let url = |file: &str| format!("{}/{file}", folder.location);
        crate::names::parse_id(name).map_err(|_| anyhow::anyhow!("{name:?} cannot be the name of a table"))?;
        let pickle = folder.get(&pickle_name, families::MAX_BYTES).await?;
        let pickle = pickle.with_context(|| format!("{} is missing", url(&pickle_name)))?;
        let families = families::decode(&pickle).with_context(|| format!("cannot read {}", url(&pickle_name)))?;

        let part = |(name, &bytes): (&String, &u64)| Part {
            folder: folder.clone(),
            name: name.clone(),
            bytes,
            expected: None,
        };
        let mut parts: Vec<Part> = files.iter().filter(|(name, _)| is_part(name)).map(part).collect();
        let [mut problems, mut strays, mut omissions, mut skipped_rows]: [Vec<String>; 4] = Default::default();
        match Manifest::read(&folder).await {
            Ok(Some(manifest)) => {
                omissions.extend(manifest.export_flags().map(|flag| format!("{name} was exported with {flag}")));
                skipped_rows.extend(manifest.describe_skipped_rows(name));
                if manifest.families_crc32c != crc32c::crc32c(&pickle) {
                    problems.push(format!("{} has another checksum than the manifest says", url(&pickle_name)));
                }
                for (name, Contents { bytes: expected, .. }) in &manifest.parts {
                    problems.extend(match files.get(name) {
                        Some(bytes) if bytes == expected => None,
                        Some(bytes) => {
                            Some(format!("{} has {bytes} bytes, but the manifest says {expected}", url(name)))
                        }
                        None => Some(format!("{} is missing", url(name))),
                    });
                }
                parts.iter_mut().for_each(|part| part.expected = manifest.parts.get(&part.name).cloned());
                let unknown = parts.extract_if(.., |part| part.expected.is_none());
                strays.extend(unknown.map(|part| format!("{} is not in the manifest", url(&part.name))));
            }
            Ok(None) if self.has_manifests() => problems.push(format!("{} is missing", url(MANIFEST))),
            Ok(None) => problems.extend(gap(&parts).map(|gap| format!("{} {gap}", folder.location))),
            Err(error) => problems.push(format!("{error:#}")),
        }
        Ok(Table { name: name.to_owned(), families, parts, problems, strays, omissions, skipped_rows })
    }
}

/// Without a manifest, names such as `part-00001-of-00003` still say how many parts there were.
fn gap(parts: &[Part]) -> Option<String> {
    let numbers = |part: &Part| -> Option<(usize, usize)> {
        let (index, rest) = part.name.strip_prefix("part-")?.split_once("-of-")?;
        Some((index.parse().ok()?, rest.split('-').next()?.parse().ok()?))
    };
    let found: BTreeSet<_> = parts.iter().filter_map(numbers).collect();
    let Some(&(_, count)) = found.first() else { return parts.is_empty().then(|| "has no part file".to_owned()) };
    let missing = (0..count).find(|&index| !found.contains(&(index, count)))?;
    Some(format!("lacks part-{missing:05}-of-{count:05}"))
}
