//! The outcome of a check that is made before anything is sent.

pub struct Check {
    /// What is true if the check passes.
    pub claim: String,
    pub outcome: Outcome,
}

pub enum Outcome {
    Passed,
    Failed(anyhow::Error),
    /// The text says why not.
    NotMade(String),
}

impl Check {
    pub fn new(claim: impl Into<String>, outcome: impl Into<Outcome>) -> Check {
        Check { claim: claim.into(), outcome: outcome.into() }
    }
}

impl Outcome {
    pub fn unless_failed(self) -> anyhow::Result<()> {
        if let Outcome::Failed(error) = self { Err(error) } else { Ok(()) }
    }
}

impl From<anyhow::Result<()>> for Outcome {
    fn from(result: anyhow::Result<()>) -> Outcome {
        result.map_or_else(Outcome::Failed, |()| Outcome::Passed)
    }
}

pub fn first_failure(checks: Vec<Check>) -> anyhow::Result<()> {
    checks.into_iter().try_for_each(|check| check.outcome.unless_failed())
}
