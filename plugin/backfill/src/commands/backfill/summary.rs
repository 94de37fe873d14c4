//! The counts of a run, for the report and for the Java tool's last line.

use engine::{Context, Exit, Progress};

#[derive(Clone, Copy)]
pub struct Counts {
    pub read: u64,
    pub sent: u64,
    pub failed: u64,
    /// Under `--direct`, these of the sent rows went as events, and these others got a repair event as well.
    pub sent_as_events: u64,
    pub repaired: u64,
}

impl Counts {
    pub fn of(progress: &Progress) -> Counts {
        let count = |name, unit| progress.meter(name, unit).count();
        let (read, sent, failed) = (count("read", "rows"), count("sent", "keys"), count("failed", "keys"));
        Counts {
            read,
            sent,
            failed,
            sent_as_events: progress.count("sent_as_events"),
            repaired: progress.count("repaired"),
        }
    }

    pub fn since(self, before: Counts) -> Counts {
        Counts {
            read: self.read - before.read,
            sent: self.sent - before.sent,
            failed: self.failed - before.failed,
            sent_as_events: self.sent_as_events - before.sent_as_events,
            repaired: self.repaired - before.repaired,
        }
    }

    pub fn add_to(self, report: &mut serde_json::Value, is_direct: bool) {
        let of_rows =
            [("sent_as_events", self.sent_as_events), ("repaired", self.repaired)].into_iter().filter(|_| is_direct);
        for (name, count) in
            [("read", self.read), ("sent", self.sent), ("failed", self.failed)].into_iter().chain(of_rows)
        {
            report[name] = count.into();
        }
    }
}

/// Prints the Java tool's last line, which scripts look for.
pub fn print(context: &Context, exit: Exit) {
    let status = match exit {
        Exit::Done => "OK",
        Exit::DoneWithErrors => "COMPLETED_WITH_ERRORS",
        Exit::Usage | Exit::Fatal => "ABORTED_FATAL_ERROR",
        Exit::Interrupted => "INTERRUPTED",
        Exit::Crashed => "CRASHED",
    };
    let Counts { read, sent, failed, .. } = Counts::of(&context.progress);
    context.console.print(format!(
        "Pulsar Importer Summary: Import status=STATUS_{status}, Read mutations from disk={read}, Sent mutations={sent}, \
         Failed mutations={failed}"
    ));
}
