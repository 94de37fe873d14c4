//! A panic in any task or thread ends the run as a crash. Nothing goes on with state that it left half changed.

use std::sync::{Mutex, MutexGuard};

use tokio::task::JoinError;

pub trait Locked<T> {
    /// Panics if another holder did.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().expect("another task panicked")
    }
}

/// A task's result. Its panic becomes the caller's.
pub fn joined<T>(ended: Result<anyhow::Result<T>, JoinError>) -> anyhow::Result<T> {
    ended.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(cancelled) => Err(cancelled.into()),
    })
}
