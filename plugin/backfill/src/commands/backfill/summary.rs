//! The counts of a run, for the report and for the Java tool's last line.

use engine::{Context, Exit, Progress};

#[derive(Clone, Copy)]
pub struct Counts {
    pub read: u64,
    pub sent: u64,
    pub failed: u64,
}

impl Counts {
    pub fn of(progress: &Progress) -> Counts {
        let count = |name, unit| progress.meter(name, unit).count();
        Counts { read: count("read", "rows"), sent: count("sent", "keys"), failed: count("failed", "keys") }
    }

    pub fn since(self, before: Counts) -> Counts {
        Counts { read: self.read - before.read, sent: self.sent - before.sent, failed: self.failed - before.failed }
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
    let Counts { read, sent, failed } = Counts::of(&context.progress);
    context.console.print(format!(
        "Pulsar Importer Summary: Import status=STATUS_{status}, Read mutations from disk={read}, Sent mutations={sent}, \
         Failed mutations={failed}"
    ));
}
