//! The one way in: the binary and the JVM both reach a tool through [`launch`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Dispatch;
use tracing::dispatcher::{DefaultGuard, set_default, with_default};

use crate::console::LogFormat;
use crate::metrics::MetricsServer;
use crate::{CancellationToken, Console, Exit, Failure, OutputOptions, Progress, config_file, display, secret_args};

/// A command-line tool. Its clap tree is the only declaration of its flags.
pub trait Tool: clap::Parser {
    fn output(&self) -> &OutputOptions;

    /// Runs on a thread that may block. An error is fatal unless it holds a [`Failure`].
    fn run(self, context: Context) -> impl Future<Output = anyhow::Result<()>>;
}

/// What a running tool gets from its host.
#[derive(Clone)]
pub struct Context {
    /// The entries of client.conf, when pulsar-admin is the host.
    pub client_conf: Option<BTreeMap<String, String>>,
    /// Cancelled when the user asks to stop. The tool drains, records its progress and returns within 5 s.
    pub stop: CancellationToken,
    /// The words of the command, each quoted for a shell. A variable stands in for each secret.
    pub command_line: Vec<String>,
    pub console: Console,
    pub progress: Progress,
}

impl Context {
    /// For work that has nothing to drain when the user stops it. `advice` says how to go on.
    pub async fn unless_stopped<T>(
        &self,
        advice: &str,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Failure::interrupted(advice)))
    }
}

pub struct Invocation {
    /// Without the program's name.
    pub arguments: Vec<OsString>,
    pub client_conf: Option<BTreeMap<String, String>>,
    pub stop: CancellationToken,
}

pub struct Ending {
    pub exit: Exit,
    /// The error, which the host prints.
    pub message: Option<String>,
    /// The final value of each meter.
    pub counts: BTreeMap<String, u64>,
}

/// Runs a tool to its end on a runtime of its own. Never exits, and never lets a panic out.
pub fn launch<T: Tool>(invocation: Invocation) -> Ending {
    launch_noting::<T>(invocation, &mut LogFormat::Text)
}

/// Also tells in which format the tool logged.
fn launch_noting<T: Tool>(invocation: Invocation, format: &mut LogFormat) -> Ending {
    let progress = Progress::default();
    let result = unless_panicked(|| parse_and_run::<T>(invocation, &progress, format));
    let exit = Exit::of(&result);
    Ending { exit, message: result.err().map(|error| format!("{error:#}")), counts: progress.counts() }
}

/// The whole `main` of a tool's binary.
pub fn main<T: Tool>() -> ExitCode {
    let (stop, mut format) = (CancellationToken::new(), LogFormat::Text);
    let ending = match stop_on_signals(stop.clone()) {
        Ok(_signals) => {
            let arguments = std::env::args_os().skip(1).collect();
            launch_noting::<T>(Invocation { arguments, client_conf: None, stop }, &mut format)
        }
        Err(error) => Ending { exit: Exit::Fatal, message: Some(error.to_string()), counts: BTreeMap::new() },
    };
    if let Some(message) = ending.message {
        let line = match format {
            LogFormat::Text => format!("error: {message}"),
            LogFormat::Json => {
                json!({"timestamp": jiff::Timestamp::now(), "level": "ERROR", "message": message}).to_string()
            }
        };
        let _ = writeln!(std::io::stderr(), "{line}");
    }
    ExitCode::from(ending.exit.code())
}

#[expect(clippy::exit, reason = "only a binary's main gets here, and a second Ctrl-C must not wait")]
fn stop_on_signals(stop: CancellationToken) -> std::io::Result<Runtime> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_io().build()?;
    let _entered = runtime.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    if !is_ignored(SignalKind::hangup()) {
        let (mut hangup, stop) = (signal(SignalKind::hangup())?, stop.clone());
        // A closing terminal may send two, one from the shell and one from the kernel, so a second is not insistence.
        runtime.spawn(async move {
            hangup.recv().await;
            stop.cancel();
        });
    }
    runtime.spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stop.is_cancelled() {
                std::process::exit(Exit::Interrupted.code().into());
            }
            stop.cancel();
        }
    });
    Ok(runtime)
}

/// Whether the process was started with the signal ignored, as `nohup` does. A handler would undo that.
#[expect(unsafe_code, reason = "neither std nor Tokio can read a signal's disposition")]
fn is_ignored(signal: SignalKind) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only writes to `current`.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw_value(), std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

fn unless_panicked(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Failure::with_exit(Exit::Crashed, format!("internal error, please report it: {}", text.unwrap_or("panic"))))
    })
}

fn parse_and_run<T: Tool>(invocation: Invocation, progress: &Progress, format: &mut LogFormat) -> anyhow::Result<()> {
    let Invocation { arguments, client_conf, stop } = invocation;
    let command = T::command();
    let name = command.get_name().to_owned();
    secret_args::check_secrets(command, &arguments)?;
    let from_file = config_file::arguments_from(T::command(), &arguments)?;
    let tool = match T::try_parse_from([&[OsString::from(&name)], &arguments[..], &from_file].concat()) {
        Ok(tool) => tool,
        Err(error) if error.use_stderr() => return Err(secret_args::usage_error(T::command(), &arguments, &error)),
        Err(help) => {
            let _ = help.print();
            return Ok(());
        }
    };

    let options = tool.output().clone();
    *format = options.log_format;
    let console = Console::new(&options);
    let tool_crate = std::any::type_name::<T>().split("::").next().unwrap_or_default();
    let log = console.log(&options, tool_crate);
    let runtime = runtime_logging_to(log.clone()).context("cannot start threads")?;
    let _metrics = options.metrics_address.map(|address| MetricsServer::start(address, &name, progress)).transpose()?;
    let report = options.report.as_deref().map(display::Report::create).transpose()?;

    let host = client_conf.is_some().then(|| "pulsar-admin".to_owned());
    let command_line = host.into_iter().chain(secret_args::command_line(T::command(), &arguments)).collect();
    let context = Context { client_conf, stop, command_line, console: console.clone(), progress: progress.clone() };
    runtime.spawn(display::show_progress(progress.clone(), console.clone()));
    let result = unless_panicked(|| with_default(&log, || runtime.block_on(tool.run(context))));
    // A name lookup that hangs must not keep the host waiting.
    runtime.shutdown_timeout(Duration::from_secs(1));
    console.finish(&result);
    let reported = report.map_or(Ok(()), |report| report.write(progress, &result));
    result.and(reported)
}

/// The log belongs to the run, not to the process: a JVM may run several commands, each with its own flags.
fn runtime_logging_to(log: Dispatch) -> std::io::Result<Runtime> {
    thread_local!(static LOG: RefCell<Option<DefaultGuard>> = const { RefCell::new(None) });
    Builder::new_multi_thread()
        .enable_all()
        .on_thread_start(move || LOG.set(Some(set_default(&log))))
        .on_thread_stop(|| LOG.set(None))
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(clap::Parser)]
    struct Sample {
        #[arg(long)]
        panic: bool,
        #[arg(long, num_args = 0..=1, value_parser = crate::secret::parse)]
        password: Option<crate::secret::SecretString>,
        #[command(flatten)]
        output: OutputOptions,
    }

    impl Tool for Sample {
        fn output(&self) -> &OutputOptions {
            &self.output
        }

        async fn run(self, context: Context) -> anyhow::Result<()> {
            context.progress.meter("read", "rows").add(7);
            assert!(!self.panic, "as asked");
            Ok(())
        }
    }

    fn run(arguments: &[&str]) -> Ending {
        let arguments = arguments.iter().map(OsString::from).collect();
        launch::<Sample>(Invocation { arguments, client_conf: None, stop: CancellationToken::new() })
    }

    #[test]
    fn bad_usage_is_returned_not_exited_on() {
        let ending = run(&["--nope"]);
        assert_eq!(ending.exit, Exit::Usage);
        assert!(ending.message.unwrap().contains("--nope"));
    }

    #[test]
    fn a_secret_that_looks_like_a_flag_is_not_repeated() {
        for secret in ["--hunter2", "--hunter2=x", "-Zhunter2", "-hunter2"] {
            assert_eq!(
                run(&["--password", secret]).message.unwrap(),
                "the word after --password is not a flag; if it is the value, write --password=VALUE"
            );
        }
        assert!(run(&["--password", "--verbose", "--nope"]).message.unwrap().contains("--nope"));
    }

    #[test]
    fn a_secret_that_the_shell_split_is_not_repeated() {
        for words in [&["--password", "my", "hunter2"][..], &["--password=", "hunter2"]] {
            let message = run(words).message.unwrap();
            assert_eq!(message, "a stray word follows the value of --password; put the whole value in quotes");
        }
        assert!(run(&["--password", "x", "--verbose", "stray"]).message.unwrap().contains("'stray'"));
    }

    #[test]
    fn a_panic_is_a_crash_that_still_writes_the_report() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.json");
        let ending = run(&["--panic", "--report", path.to_str().unwrap()]);
        assert_eq!((ending.exit, ending.counts["read"]), (Exit::Crashed, 7));
        let report: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!((&report["exit_code"], &report["counts"]["read"]), (&5.into(), &7.into()));
    }
}
