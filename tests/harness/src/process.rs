//! Runs programs as a user would, with a deadline, and keeps what they print.

use std::fmt;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::reaper::Reaper;
use crate::{build, wait_until};

const DEFAULT_LIMIT: Duration = Duration::from_secs(300);

/// An empty folder outside the checkout, removed when dropped or when this process ends.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _reaper: Reaper,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("cdc-test-").tempdir().expect("the temp folder is writable").keep();
        Self { _reaper: Reaper::of_folder(&path), path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file, and returns its full path.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        crate::write_file(&path, contents);
        path
    }

    /// A command that runs the workspace's binary `name` in this folder.
    pub fn tool(&self, name: &str) -> Command {
        self.command(build::binary(name))
    }

    /// A command that runs any program in this folder.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path());
        command
    }
}

/// Runs `command` to its end, with no input.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    spawn(command).wait()
}

/// Starts `command` with no input. It is killed when the result is dropped, or when this process ends.
#[track_caller]
pub fn spawn(command: &mut Command) -> Running {
    spawn_with_input(command, Stdio::null())
}

#[track_caller]
pub fn spawn_with_input(command: &mut Command, input: impl Into<Stdio>) -> Running {
    let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("the temp folder is writable"));
    let writer = |file: &NamedTempFile| file.reopen().expect("a temp file can be opened");
    command.stdin(input).stdout(writer(&stdout)).stderr(writer(&stderr));
    let program = Path::new(command.get_program()).display().to_string();
    let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {program}: {error}"));
    Running { reaper: Reaper::of_process(&child), child, program, stdout, stderr, started: Instant::now() }
}

#[derive(Debug)]
pub struct Running {
    program: String,
    child: Child,
    reaper: Reaper,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    started: Instant,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().expect("the process is our child").is_some()
    }

    /// Sends a signal by its name, such as `INT`, `TERM` or `KILL`.
    #[track_caller]
    pub fn signal(&mut self, name: &str) {
        assert!(!self.has_ended(), "{} ended before SIG{name}:\n{}{}", self.program, self.stdout(), self.stderr());
        let script = format!("kill -s {name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &script]).status().is_ok_and(|status| status.success()), "{script}");
    }

    /// Waits until `text` is on standard output or standard error.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        wait_until(&format!("{} to print {text:?}", self.program), DEFAULT_LIMIT, || {
            let ended = self.has_ended();
            let output = self.stdout() + &self.stderr();
            assert!(!ended || output.contains(text), "{} ended without printing {text:?}:\n{output}", self.program);
            output.contains(text)
        });
    }

    #[track_caller]
    pub fn wait(self) -> Finished {
        self.wait_within(DEFAULT_LIMIT)
    }

    #[track_caller]
    pub fn wait_within(mut self, limit: Duration) -> Finished {
        let deadline = Instant::now() + limit;
        while !self.has_ended() {
            let program = &self.program;
            assert!(Instant::now() < deadline, "{program} ran past {limit:?}:\n{}{}", self.stdout(), self.stderr());
            std::thread::sleep(Duration::from_millis(10));
        }
        Finished {
            program: self.program.clone(),
            status: self.child.wait().expect("the process has ended"),
            stdout: self.stdout(),
            stderr: self.stderr(),
            elapsed: self.started.elapsed(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.reaper.dismiss();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("a temp file is readable")).into_owned()
}

/// A program's end. Its `Display` shows everything, for the message of an assertion.
#[derive(Clone, Debug)]
pub struct Finished {
    program: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Finished {
    /// The exit code as a shell reports it: 128 plus the signal's number after a kill.
    pub fn code(&self) -> i32 {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).expect("an ended process has either")
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits_with(0)
    }

    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        assert!(self.code() == code, "expected exit code {code}, but {self}");
        self
    }

    /// Asserts that `text` is on standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?}, but {self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { program, status, stdout, stderr, .. } = self;
        write!(out, "{program} ended with {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
