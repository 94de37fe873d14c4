//! Shows progress: bars on a terminal, a plain line now and then elsewhere, and the report at the end.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::units::human_duration;
use crate::{Console, Exit, Gauge, Meter, Progress};

const TICK: Duration = Duration::from_millis(200);
const LINE_PERIOD: Duration = Duration::from_secs(10);
/// Rate and time left are averaged over this long, which spans the bursts of a batching sender.
const RATE_WINDOW: Duration = Duration::from_secs(30);
const BAR_STEPS: u64 = 1000;
/// Below this many columns the words need the whole line.
const NARROWEST_WITH_BAR: u16 = 76;

pub(crate) async fn show_progress(progress: Progress, console: Console) {
    let mut histories: HashMap<&str, History> = HashMap::new();
    let mut bars: HashMap<&str, ProgressBar> = HashMap::new();
    let mut last_line = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        let mut rows = Vec::new();
        {
            let registry = progress.registry();
            for meter in &registry.meters {
                if let Some(share) = meter.share() {
                    let words = histories.entry(meter.0.name).or_default().describe(meter, share, Instant::now());
                    rows.push(Line { name: meter.0.name, share: Some(share), words });
                } else if meter.count() > 0 {
                    let words = format!("{} {}", HumanCount(meter.count()), meter.0.unit);
                    rows.push(Line { name: meter.0.name, share: None, words });
                }
            }
            let level = |gauge: &Gauge| Line {
                name: gauge.0.name,
                share: None,
                words: format!("{} {}", HumanCount(gauge.level()), gauge.0.unit),
            };
            rows.extend(registry.gauges.iter().map(level));
        }
        if !console.bars.is_hidden() {
            for Line { name, share, words } in rows {
                let new_bar = || {
                    ProgressBar::new(BAR_STEPS)
                        .with_prefix(name.replace('_', " "))
                        .with_finish(ProgressFinish::AndClear)
                };
                draw(bars.entry(name).or_insert_with(|| console.bars.add(new_bar())), share, words);
            }
        } else if last_line.elapsed() >= LINE_PERIOD && !rows.is_empty() {
            last_line = Instant::now();
            let parts: Vec<String> = rows
                .iter()
                .map(|Line { name, words, .. }| format!("{} {}", name.replace('_', " "), words.trim()))
                .collect();
            tracing::info!("{}", parts.join("; "));
        }
    }
}

fn draw(bar: &ProgressBar, share: Option<f64>, words: String) {
    let columns = rustix::termios::tcgetwinsize(std::io::stderr()).map_or(80, |size| size.ws_col);
    let template = match share {
        Some(_) if columns >= NARROWEST_WITH_BAR => "{prefix:>8.bold} {wide_bar:.cyan/238} {msg:56!}",
        _ => "{prefix:>8.bold} {wide_msg}",
    };
    bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("━╸━"));
    bar.set_position((share.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
    bar.set_message(words);
}

/// One line of the display.
struct Line {
    name: &'static str,
    /// The share done, if the line has a bar.
    share: Option<f64>,
    words: String,
}

/// A meter's recent readings, the oldest first.
#[derive(Default)]
struct History(VecDeque<Reading>);

#[derive(Clone, Copy)]
struct Reading {
    time: Instant,
    count: u64,
    share: f64,
}

impl History {
    fn describe(&mut self, meter: &Meter, share: f64, now: Instant) -> String {
        let count = meter.count();
        // A share that falls belongs to the next table.
        if self.0.back().is_some_and(|last| share < last.share - 0.5) {
            self.0.clear();
        }
        self.0.retain(|reading| now - reading.time <= RATE_WINDOW);
        self.0.push_back(Reading { time: now, count, share });
        let Reading { time: then, count: count_then, share: share_then } = self.0[0];
        let seconds = (now - then).as_secs_f64();

        let mut words = format!("{:3.0}%, {} {}", (share * 100.0).floor(), HumanCount(count), meter.0.unit);
        if share < 1.0 && seconds > 0.0 {
            words += &format!(", {}/s", HumanCount(((count - count_then) as f64 / seconds) as u64));
            if let Ok(left) = Duration::try_from_secs_f64((1.0 - share) / (share - share_then) * seconds) {
                words += &format!(", {} left", human_duration(left));
            }
        }
        words
    }
}

/// The `--report` file. It is created at the start, so that a bad path does not surface after hours of work.
pub(crate) struct Report {
    file: File,
    started: jiff::Timestamp,
}

impl Report {
    pub fn create(path: &Path) -> anyhow::Result<Report> {
        let open = || {
            let (file, mut start) = (crate::files::private().read(true).create(true).open(path)?, [b'{']);
            if file.metadata()?.is_file() {
                file.read_at(&mut start, 0)?;
                anyhow::ensure!(start == *b"{", "it holds something else than a report; choose another file");
                file.set_len(0)?;
            }
            Ok(file)
        };
        let file = open().with_context(|| format!("cannot write the report {}", path.display()))?;
        Ok(Report { file, started: jiff::Timestamp::now() })
    }

    pub fn write(self, progress: &Progress, result: &anyhow::Result<()>) -> anyhow::Result<()> {
        let mut report = serde_json::json!({
            "exit_code": Exit::of(result).code(),
            "error": result.as_ref().err().map(|error| format!("{error:#}")),
            "started": self.started,
            "seconds": jiff::Timestamp::now().duration_since(self.started).as_secs_f64(),
            "counts": progress.counts(),
        });
        for (name, value) in &progress.registry().facts {
            report[name] = value.clone();
        }
        std::io::Write::write_all(&mut &self.file, format!("{report:#}\n").as_bytes())
            .context("cannot write the report")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_left_counts_only_this_run() {
        let (meter, mut history, start) =
            (Progress::default().meter("sent", "keys"), History::default(), Instant::now());
        history.describe(&meter, 0.5, start);
        meter.add(20_000);
        let words = history.describe(&meter, 0.625, start + Duration::from_secs(10));
        assert_eq!(words, " 62%, 20,000 keys, 2,000/s, 30s left");
    }
}
