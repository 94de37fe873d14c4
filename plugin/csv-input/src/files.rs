//! The CSV files of a folder, such as the output of DSBulk.

use std::path::{Path, PathBuf};

use engine::Failure;

const COMPRESSION_SUFFIXES: [&str; 4] = [".gz", ".zst", ".zstd", ".bz2"];

/// The CSV files of a folder in the order of their names, or else the path itself.
pub fn files_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        entries.map_err(|error| Failure::usage(format!("cannot list {}: {error}", path.display())))?;
    files.retain(|file| is_csv(&file.file_name().unwrap_or_default().to_string_lossy().to_lowercase()));
    if files.is_empty() {
        return Err(Failure::usage(format!("{} holds no .csv or .tsv file", path.display())));
    }
    files.sort();
    Ok(files)
}

fn is_csv(name: &str) -> bool {
    let name = COMPRESSION_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
    !name.starts_with('.') && (name.ends_with(".csv") || name.ends_with(".tsv"))
}
