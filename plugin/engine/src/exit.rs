//! Exit codes, and the one place that picks the code for an error.

/// How a command ended. The numbers are those of DSBulk and of DataStax's backfill tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    DoneWithErrors = 1,
    Usage = 2,
    Fatal = 3,
    Interrupted = 4,
    Crashed = 5,
}

impl Exit {
    pub fn code(self) -> u8 {
        self as u8
    }

    /// An error is fatal unless a [`Failure`] in its chain says otherwise.
    pub fn of<T>(result: &anyhow::Result<T>) -> Exit {
        match result {
            Ok(_) => Exit::Done,
            Err(error) => error.downcast_ref::<Failure>().map_or(Exit::Fatal, |failure| failure.exit),
        }
    }
}

/// An error that chooses its own exit code.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    exit: Exit,
    message: String,
}

impl Failure {
    pub fn with_exit(exit: Exit, message: impl Into<String>) -> anyhow::Error {
        Failure { exit, message: message.into() }.into()
    }

    /// The command line asks for something impossible.
    pub fn usage(message: impl Into<String>) -> anyhow::Error {
        Failure::with_exit(Exit::Usage, message)
    }

    /// The command reached its end, but left out some of the work.
    pub fn incomplete(message: impl Into<String>) -> anyhow::Error {
        Failure::with_exit(Exit::DoneWithErrors, message)
    }

    /// The user stopped the command. The message says how to go on.
    pub fn interrupted(message: impl Into<String>) -> anyhow::Error {
        Failure::with_exit(Exit::Interrupted, message)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[test]
    fn context_keeps_the_exit_code() {
        assert_eq!(Exit::of(&Err::<(), _>(Failure::usage("no")).context("reading flags")), Exit::Usage);
        assert_eq!(Exit::of(&Err::<(), _>(anyhow::anyhow!("no"))), Exit::Fatal);
    }
}
