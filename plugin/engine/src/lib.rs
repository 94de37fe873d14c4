//! What every tool needs: launching as a binary or a plugin, exit codes, progress, retries, rate limits, journals,
//! secrets and shards. It knows no database.

mod backoff;
mod config_file;
mod console;
mod display;
mod exit;
pub mod files;
mod flags;
pub mod journal;
mod launch;
mod metrics;
#[doc(hidden)]
pub mod plugin;
mod progress;
mod rate;
pub mod secret;
mod secret_args;
mod shard;
mod suggest;
mod tasks;
pub mod units;

pub use backoff::Backoff;
pub use config_file::ConfigFileOption;
pub use console::{Console, OutputOptions, printable};
pub use exit::{Exit, Failure};
pub use flags::{RateOptions, StallOptions};
pub use launch::{Context, Ending, Invocation, Tool, launch, main};
pub use progress::{Gauge, Meter, Pace, Progress};
pub use rate::{RateLimit, ThroughputLimit};
pub use secret_args::shell_quote;
pub use shard::Shard;
pub use suggest::{did_you_mean, nearest_names};
pub use tasks::{Locked, joined};
pub use tokio_util::sync::CancellationToken;
