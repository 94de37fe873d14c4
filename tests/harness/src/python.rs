//! Installs packages from PyPI into the cache.

use std::process::Command;
use std::time::Duration;

use crate::{cached, process};

/// Python, with `package` to import. Only tests that `cargo xtask test --matrix` runs may need it.
pub fn with(package: &str, version: &str) -> Command {
    let folder = cached(&format!("python-{package}-{version}"), |folder| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--use-pep517", "--target"]).arg(folder);
        process::spawn(pip.arg(format!("{package}=={version}"))).wait_within(Duration::from_secs(30 * 60)).succeeds();
    });
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", folder);
    python
}
