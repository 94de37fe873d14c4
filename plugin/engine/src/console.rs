//! Results go to standard output. The log goes to standard error, above the progress bars, and to a file.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use indicatif::{MultiProgress, ProgressDrawTarget};
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Log each step and each retry
    #[arg(long)]
    pub verbose: bool,

    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,

    /// Write a JSON summary to this file at the end, whatever the outcome
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// Serve Prometheus metrics on this address, such as 127.0.0.1:9100
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_address: Option<SocketAddr>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone)]
pub struct Console {
    pub(crate) bars: MultiProgress,
    log_file: Arc<OnceLock<File>>,
}

impl Console {
    pub(crate) fn new(options: &OutputOptions) -> Console {
        let draws = options.log_format == LogFormat::Text && io::stderr().is_terminal();
        let target = if draws { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        Console { bars: MultiProgress::with_draw_target(target), log_file: Arc::default() }
    }

    /// Prints a result on standard output. A closed pipe is no failure.
    pub fn print(&self, line: impl Display) {
        let _ = self.bars.suspend(|| writeln!(io::stdout(), "{line}"));
        self.record(format!("{line}\n").as_bytes());
    }

    /// Copies everything that is printed or logged from now on to a new file.
    pub fn copy_to(&self, path: &Path) -> anyhow::Result<()> {
        let _ = self.log_file.set(crate::files::create_new(path)?);
        Ok(())
    }

    pub(crate) fn finish(&self, result: &anyhow::Result<()>) {
        let _ = self.bars.clear();
        if let Err(error) = result {
            self.record(format!("error: {error:#}\n").as_bytes());
        }
    }

    fn record(&self, line: &[u8]) {
        if let Some(mut file) = self.log_file.get() {
            let _ = file.write_all(&[format!("{:.3} ", jiff::Timestamp::now()).as_bytes(), line].concat());
        }
    }

    /// Of other libraries, only warnings are logged, and only with `--verbose`, because their detail
    /// may hold the user's data.
    pub(crate) fn log(&self, options: &OutputOptions, tool_crate: &str) -> Dispatch {
        let (ours, libraries) =
            if options.verbose { (Level::DEBUG, LevelFilter::WARN) } else { (Level::INFO, LevelFilter::OFF) };
        let filter = Targets::new().with_default(libraries).with_targets([("engine", ours), (tool_crate, ours)]);
        let console = self.clone();
        let layer = tracing_subscriber::fmt::layer().with_writer(move || LogWriter(console.clone()));
        let registry = tracing_subscriber::registry().with(filter);
        match options.log_format {
            LogFormat::Text => registry.with(layer.event_format(PlainLine)).into(),
            LogFormat::Json => registry.with(layer.json().flatten_event(true).with_target(false)).into(),
        }
    }
}

struct LogWriter(Console);

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.bars.suspend(|| io::stderr().write_all(line));
        self.0.record(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct PlainLine;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for PlainLine {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        match *event.metadata().level() {
            Level::ERROR => line.write_str("error: ")?,
            Level::WARN => line.write_str("warning: ")?,
            _ => {}
        }
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}

/// The start of a user's text, escaped so that it cannot steer their terminal.
pub fn printable(text: &str) -> String {
    const MAX_CHARACTERS: usize = 200;
    let escape = |letter: char| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() };
    text.chars().take(MAX_CHARACTERS).map(escape).collect()
}
