//! Why a schema is refused.

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);

impl Error {
    pub(super) fn at(line: usize, problem: impl std::fmt::Display) -> Error {
        Error(format!("line {line}: {problem}"))
    }
}
