//! Builds and finds the workspace's own binaries and libraries.

use std::collections::BTreeSet;
use std::env::{self, consts};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::{target_dir, workspace};

/// Names a folder that already holds every binary and library, so that nothing is built.
///
/// `cargo xtask test` sets it: a package built alone gets other features than in the workspace's build, and Cargo would
/// compile its dependencies again.
pub const PREBUILT: &str = "CDC_TEST_PREBUILT";

/// Cargo, in the workspace's root.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace());
    // Build scripts watch the variables that describe the running package, and would run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Builds packages for debugging, once in this process, and returns the folder of their files.
pub fn packages(names: &[impl AsRef<str>]) -> PathBuf {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if let Some(folder) = env::var_os(PREBUILT) {
        return workspace().join(folder);
    }
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let missing: Vec<_> =
        names.iter().map(|name| name.as_ref().to_owned()).filter(|name| !built.contains(name)).collect();
    if !missing.is_empty() {
        let selection = missing.iter().map(|name| format!("--package={name}"));
        let status = cargo().args(["build", "--quiet"]).args(selection).status().expect("cargo starts");
        assert!(status.success(), "cannot build {}", missing.join(", "));
        built.extend(missing);
    }
    target_dir().join("debug")
}

/// The binary of the package with the same name.
pub fn binary(name: &str) -> PathBuf {
    packages(&[name]).join(name)
}

/// The shared library of the package `name`.
pub fn library(name: &str) -> PathBuf {
    packages(&[name]).join(library_file(name))
}

/// What this system calls the shared library of the package `name`.
pub fn library_file(name: &str) -> String {
    format!("{}{}{}", consts::DLL_PREFIX, name.replace('-', "_"), consts::DLL_SUFFIX)
}
