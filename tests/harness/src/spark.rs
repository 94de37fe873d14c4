//! The real Spark from Maven Central, with two executor processes on loopback.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::java::{Jdk, QUICK_START};
use crate::maven::{self, Request};
use crate::{Scratch, process};

const VERSION: &str = "3.5.9";
/// Spark's launcher opens these for the driver. The driver opens them for its executors.
const OPENED_PACKAGES: &str =
    "java.base/java.lang java.base/java.lang.invoke java.base/java.lang.reflect java.base/java.io
    java.base/java.net java.base/java.nio java.base/java.util java.base/java.util.concurrent
    java.base/java.util.concurrent.atomic java.base/jdk.internal.ref java.base/sun.nio.ch java.base/sun.nio.cs
    java.base/sun.security.action java.base/sun.util.calendar";

/// A Spark home. Each job starts a standalone master and two workers inside its driver, and they end with it.
pub struct Spark(Scratch);

impl Default for Spark {
    fn default() -> Self {
        let jars = maven::resolve(Request {
            name: "spark",
            version: VERSION,
            artifacts: &["org.apache.spark:spark-core_2.12"],
            exclusions: &[],
            bom: Some("org.apache.spark:spark-parent_2.12"),
        });
        let home = Scratch::new();
        symlink(jars.folder(), home.join("jars")).expect("the home is writable");
        fs::create_dir(home.join("events")).expect("the home is writable");
        home.write("RELEASE", "");
        let (options, path) = (QUICK_START.join(" "), home.path().display());
        let defaults = format!(
            "spark.master local-cluster[2,1,1024]\nspark.ui.enabled false\nspark.local.dir {path}\n\
             spark.executor.extraJavaOptions {options}\n\
             spark.cores.max 2\nspark.scheduler.minRegisteredResourcesRatio 1\n\
             spark.eventLog.enabled true\nspark.eventLog.dir {path}/events\n"
        );
        home.write("conf/spark-defaults.conf", defaults);
        Self(home)
    }
}

impl Spark {
    /// What the script `spark-submit` runs, with each of `settings` as a `--conf`. Add the job's arguments.
    pub fn submit(&self, jar: &Path, settings: &[&str]) -> Command {
        let jdk = Jdk::require(17);
        let mut submit = jdk.java_opening(OPENED_PACKAGES);
        submit.current_dir(self.0.path()).args(QUICK_START).args(["-Xmx1g", "-cp"]).arg(self.0.join("jars/*"));
        submit.arg("org.apache.spark.deploy.SparkSubmit");
        submit.env("SPARK_HOME", self.0.path()).env("JAVA_HOME", jdk.home);
        submit.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_SCALA_VERSION", "2.12");
        submit.args(settings.iter().flat_map(|setting| ["--conf", setting])).arg(jar);
        submit
    }

    /// The events of every job so far, a line of JSON each. The UI is drawn from the same events.
    pub fn event_log(&self) -> String {
        let logs = entries(&self.0.join("events")).filter(|path| path.extension().is_none_or(|end| end != "crc"));
        logs.map(|path| fs::read_to_string(path).expect("an event log is text")).collect()
    }

    /// The executors that have begun a task.
    pub fn executors(&self) -> Vec<Executor> {
        let folders = entries(&self.0.join("work")).flat_map(|job| entries(&job));
        let logs = folders.filter_map(|folder| fs::read_to_string(folder.join("stderr")).ok());
        let executor = |log: String| {
            let pid = log.split_once("with process name: ")?.1.split_once('@')?.0.parse().ok()?;
            let (_, since_last_task) = log.rsplit_once("Running task")?;
            Some(Executor { pid, is_busy: !since_last_task.contains("Finished task") })
        };
        logs.filter_map(executor).collect()
    }
}

pub struct Executor {
    pid: u32,
    pub is_busy: bool,
}

impl Executor {
    pub fn kill(&self) {
        process::run(Command::new("sh").args(["-c", &format!("kill -s KILL {}", self.pid)])).succeeds();
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
