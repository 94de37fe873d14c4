//! Runs work on several threads.

use std::panic::resume_unwind;
use std::sync::OnceLock;
use std::thread;

use engine::CancellationToken;

const OWN_BUFFER_BYTES: usize = 2 << 10;

/// A buffer that one thread writes for each row. The allocator may put a small one in a cache line that another thread
/// uses too, which slows a whole conversion by a tenth.
pub fn own_buffer<T>() -> Vec<T> {
    Vec::with_capacity(OWN_BUFFER_BYTES / size_of::<T>())
}

/// Runs `work` for each item on a thread of its own. The first to fail cancels `halt`, and its error is the result.
pub fn in_parallel<Item: Send, T: Send>(
    items: impl IntoIterator<Item = Item>,
    halt: &CancellationToken,
    work: impl Fn(Item) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    let (first_error, log) = (OnceLock::new(), tracing::dispatcher::get_default(Clone::clone));
    let run = |item| {
        let halt_unless_done = halt.drop_guard_ref();
        let value =
            tracing::dispatcher::with_default(&log, || work(item)).map_err(|error| first_error.set(error)).ok()?;
        halt_unless_done.disarm();
        Some(value)
    };
    let values = thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(move || run(item))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    first_error.into_inner().map_or(Ok(values), Err)
}
