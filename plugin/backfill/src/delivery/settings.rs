//! How to send to a topic.

use std::time::Duration;

use engine::Shard;
use engine::units::parse_amount;

/// What `--max-backlog unlimited` stands for, until the limits of a run are settled.
pub const UNLIMITED_BACKLOG: u64 = u64::MAX;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Sending")]
pub struct SendOptions {
    /// auto batches only in ways that keep each key with its live events. full can split them under Key_Shared
    #[arg(long, value_name = "MODE", default_value = "auto", ignore_case = true)]
    pub batching: BatchingMode,

    /// The one subscription that must get every message. Others are then ignored [default: every durable one]
    #[arg(long, value_name = "NAME")]
    pub subscription: Option<String>,

    /// Create the topic and this subscription if they are missing, for a connector that will start later
    #[arg(long, value_name = "NAME")]
    pub create_subscription: Option<String>,

    /// Send even if the topic is missing, or nothing would keep its messages
    #[arg(long)]
    pub allow_no_subscription: bool,

    /// Go on without the checks that cannot be made, as when the REST API is closed. A loss may then go unnoticed
    #[arg(long)]
    pub skip_topic_checks: bool,

    /// Hold the slowest subscription's backlog near this many messages, so that live changes wait behind no more. `unlimited` lifts the limit of a run that is resumed
    #[arg(long, value_name = "EVENTS", value_parser = parse_max_backlog)]
    pub max_backlog: Option<u64>,

    /// End only once the subscriptions have consumed the last message
    #[arg(long)]
    pub wait: bool,
}

impl SendOptions {
    /// Whether the run may go on although nothing keeps the topic's messages yet.
    pub fn needs_no_subscription(&self) -> bool {
        self.allow_no_subscription || self.create_subscription.is_some()
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchingMode {
    Auto,
    Full,
    Off,
}

#[derive(Clone, Debug)]
pub struct DeliverySettings {
    pub send: SendOptions,
    /// This shard's part of the rate limit. Zero or less means no limit.
    pub messages_per_second: f64,
    pub shard: Shard,
    pub max_stall: Duration,
}

fn parse_max_backlog(text: &str) -> Result<u64, &'static str> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(UNLIMITED_BACKLOG);
    }
    let count = parse_amount(text).ok().and_then(|count| u64::try_from(count).ok()).filter(|count| *count > 0);
    count.ok_or("expected a number above zero, such as 1000000 or 1M, or the word unlimited")
}
