//! Cleans up after a process that had no chance to.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// Runs a shell script when dropped, or when this process ends in any way, `kill -9` included.
///
/// The shell waits for the end of a pipe that only we hold. Unlike Linux's parent-death signal, that does not follow
/// the spawning thread, so a server outlives the test that happened to start it.
#[derive(Debug)]
pub(crate) struct Reaper(Child);

impl Reaper {
    fn new(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("read -r _; {script}")).arg("reaper").arg(argument);
        // Its own process group keeps Ctrl-C from ending it first.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("sh starts"))
    }

    pub(crate) fn of_process(child: &Child) -> Self {
        Self::new(r#"kill -9 "$1""#, child.id().to_string())
    }

    pub(crate) fn of_folder(folder: &Path) -> Self {
        // A server that is being killed may still be writing there.
        Self::new(r#"rm -rf "$1" || { sleep 2; rm -rf "$1"; }"#, folder)
    }

    /// Ends the shell without running its script.
    pub(crate) fn dismiss(&mut self) {
        let _ = self.0.kill();
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}
