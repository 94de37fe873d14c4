//! The project's tasks, a module each. It is a library so that tests can pack what they run.

pub mod bench;
pub mod chaos;
pub mod demo;
pub mod flags;
pub mod imports;
pub mod package;
pub mod prerequisites;
pub mod servers;
pub mod test;
pub mod tools;

use std::process::Command;

use anyhow::{Context, ensure};

/// Runs a command to its end on our own standard streams.
pub fn execute(command: &mut Command) -> anyhow::Result<()> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let status = command.status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` ended with {status}");
    Ok(())
}

/// Announces a step of a task.
pub fn step(title: impl std::fmt::Display) {
    eprintln!("==> {title}");
}
