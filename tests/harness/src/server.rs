//! A server process that can be killed and started again, and never outlives this process.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::reaper::Reaper;
use crate::{java, target_dir, wait_until};

const START_LIMIT: Duration = Duration::from_secs(300);

/// What a server's JVM is set up for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tuning {
    /// A small heap and the quick compiler only.
    #[default]
    QuickStart,
    /// A large heap and the full compiler, for benchmarks.
    Throughput,
}

impl Tuning {
    pub(crate) fn options(self) -> Vec<&'static str> {
        match self {
            // Cassandra touches and locks all of its first heap, which takes seconds for a large one.
            Self::QuickStart => [java::QUICK_START, &["-Xms192m", "-Xmx1g"]].concat(),
            Self::Throughput => vec!["-XX:+UseParallelGC", "-Xms3g", "-Xmx3g"],
        }
    }
}

pub(crate) struct Server {
    name: String,
    command: Command,
    log: PathBuf,
    /// Where the latest start's lines begin.
    log_start: usize,
    process: Option<(Child, Reaper)>,
}

impl Server {
    pub(crate) fn start(name: String, command: Command) -> Self {
        let log = target_dir().join("server-logs").join(format!("{name}.log"));
        crate::write_file(&log, "");
        let mut server = Self { name, command, log, log_start: 0, process: None };
        server.restart();
        server
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        let log = File::options().append(true).open(&self.log).expect("the log was created at the first start");
        self.log_start = log.metadata().expect("the log has a size").len() as usize;
        self.command.stdin(Stdio::null()).stdout(log.try_clone().expect("a file can be shared")).stderr(log);
        let child = self.command.spawn().unwrap_or_else(|error| panic!("cannot start {}: {error}", self.name));
        let reaper = Reaper::of_process(&child);
        self.process = Some((child, reaper));
    }

    pub(crate) fn kill(&mut self) {
        if let Some((mut child, mut reaper)) = self.process.take() {
            reaper.dismiss();
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|(child, _)| child.id())
    }

    /// What the server has printed since its latest start.
    pub(crate) fn log(&self) -> String {
        let bytes = fs::read(&self.log).expect("the log is readable");
        String::from_utf8_lossy(&bytes[self.log_start..]).into_owned()
    }

    pub(crate) fn wait_until_ready(&mut self, mut ready: impl FnMut() -> bool) {
        let started = Instant::now();
        wait_until(&format!("{} to start; see {}", self.name, self.log.display()), START_LIMIT, || {
            let (child, _) = self.process.as_mut().expect("the server was started");
            if let Ok(Some(status)) = child.try_wait() {
                let log = self.log();
                let tail: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(40)).collect();
                panic!("{} ended with {status}; the end of {}:\n{}", self.name, self.log.display(), tail.join("\n"));
            }
            ready()
        });
        eprintln!("{} is ready after {:.1?}", self.name, started.elapsed());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
