//! Shows progress: bars on a terminal, a plain line now and then elsewhere, and the report at the end.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::progress::Registry;
use crate::units::human_duration;
use crate::{Console, Exit, Locked, Meter, Pace, Progress};

const TICK: Duration = Duration::from_millis(200);
const LINE_PERIOD: Duration = Duration::from_secs(10);
/// Rate and time left are averaged over this long, which spans the bursts of a batching sender.
const RATE_WINDOW: Duration = Duration::from_secs(30);
/// The name of the line that says which table the others are about.
const TABLE: &str = "table";
const BAR_STEPS: u64 = 1000;
/// Below this many columns the words need the whole line.
const NARROWEST_WITH_BAR: u16 = 76;

pub(crate) async fn show_progress(progress: Progress, console: Console) {
    let (mut readings, mut bars) = (Readings::new(), HashMap::<&str, ProgressBar>::new());
    let mut last_line = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        let lines = readings.take(&mut progress.registry());
        if lines.iter().all(|line| line.name == TABLE) {
            continue;
        }
        if !console.bars.is_hidden() {
            bars.retain(|name, _| lines.iter().any(|line| line.name == *name));
            for Line { name, share, words } in lines {
                let new_bar = || {
                    ProgressBar::new(BAR_STEPS)
                        .with_prefix(name.replace('_', " "))
                        .with_finish(ProgressFinish::AndClear)
                };
                draw(bars.entry(name).or_insert_with(|| console.bars.add(new_bar())), share, words);
            }
        } else if last_line.elapsed() >= LINE_PERIOD {
            last_line = Instant::now();
            let parts: Vec<String> = lines
                .iter()
                .map(|Line { name, words, .. }| format!("{} {}", name.replace('_', " "), words.trim()))
                .collect();
            tracing::info!("{}", parts.join("; "));
        }
    }
}

/// What the meters showed at the ticks so far.
struct Readings {
    histories: HashMap<&'static str, History>,
    table_count: usize,
    sum_of_counts: u64,
    grew_at: Instant,
}

impl Readings {
    fn new() -> Readings {
        Readings { histories: HashMap::new(), table_count: 0, sum_of_counts: 0, grew_at: Instant::now() }
    }

    /// Reads the meters, notes their pace in the registry, and returns the lines of the display.
    fn take(&mut self, registry: &mut Registry) -> Vec<Line> {
        let (now, sum) = (Instant::now(), registry.meters.iter().map(Meter::count).fold(0, u64::wrapping_add));
        if std::mem::replace(&mut self.sum_of_counts, sum) != sum {
            self.grew_at = now;
        }
        registry.stalled = now - self.grew_at;
        if std::mem::replace(&mut self.table_count, registry.tables.len()) != registry.tables.len() {
            self.histories.clear();
        }

        let table = registry.tables.last();
        let mut lines = Vec::from_iter(table.map(|table| Line { name: TABLE, share: None, words: table.name.clone() }));
        for meter in &registry.meters {
            let (name, share) = (meter.0.name, meter.share());
            let count = meter.count() - table.and_then(|table| table.counts.get(name)).unwrap_or(&0);
            let mut words = format!("{} {}", HumanCount(count), meter.0.unit);
            if let Some(share) = share {
                let pace = self.histories.entry(name).or_default().pace(Reading { time: now, count, share });
                *meter.0.pace.locked() = pace;
                words = format!("{:3.0}%, {words}{}", (share * 100.0).floor(), pace.map_or(String::new(), describe));
            }
            lines.extend((share.is_some() || count > 0).then_some(Line { name, share, words }));
        }
        // A gauge without a unit is only a metric.
        lines.extend(registry.gauges.iter().filter(|gauge| !gauge.0.unit.is_empty()).map(|gauge| Line {
            name: gauge.0.name,
            share: None,
            words: format!("{} {} {}", HumanCount(gauge.level()), gauge.0.unit, gauge.note()),
        }));
        lines
    }
}

fn describe(Pace { per_second, time_left }: Pace) -> String {
    let left = time_left.map_or(String::new(), |left| format!(", {} left", human_duration(left)));
    format!(", {}/s{left}", HumanCount(per_second))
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
    /// Returns `None` for the first reading, and once all is done.
    fn pace(&mut self, now: Reading) -> Option<Pace> {
        // A share that falls belongs to work that has begun anew.
        if self.0.back().is_some_and(|last| now.share < last.share - 0.5) {
            self.0.clear();
        }
        self.0.retain(|reading| now.time - reading.time <= RATE_WINDOW);
        self.0.push_back(now);
        let (then, seconds) = (self.0[0], (now.time - self.0[0].time).as_secs_f64());
        (now.share < 1.0 && seconds > 0.0).then(|| Pace {
            per_second: ((now.count - then.count) as f64 / seconds) as u64,
            time_left: Duration::try_from_secs_f64((1.0 - now.share) / (now.share - then.share) * seconds).ok(),
        })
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
        let (mut history, start) = (History::default(), Instant::now());
        assert_eq!(history.pace(Reading { time: start, count: 0, share: 0.5 }), None);
        let pace = history.pace(Reading { time: start + Duration::from_secs(10), count: 20_000, share: 0.625 });
        assert_eq!(describe(pace.unwrap()), ", 2,000/s, 30s left");
    }
}
