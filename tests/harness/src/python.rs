//! Installs packages from PyPI into the cache.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::{cached, process};

/// The folder that holds `package` and its dependencies.
pub fn install(package: &str, version: &str) -> PathBuf {
    cached(&format!("python-{package}-{version}"), |folder| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--use-pep517", "--target"]).arg(folder);
        process::spawn(pip.arg(format!("{package}=={version}"))).wait_within(Duration::from_secs(30 * 60)).succeeds();
    })
}

/// Python, with `package` to import.
pub fn with(package: &str, version: &str) -> Command {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", install(package, version));
    python
}
