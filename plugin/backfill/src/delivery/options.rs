//! The flags that say how to send.

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Sending")]
pub struct SendOptions {
    /// What comes before KEYSPACE.TABLE in the topic's name. It may hold persistent://TENANT/NAMESPACE/
    #[arg(long, value_name = "PREFIX", default_value = "events-")]
    pub events_topic_prefix: String,

    /// auto batches only in ways that keep each key with its live events. full can split them under Key_Shared
    #[arg(long, value_name = "MODE", default_value = "auto", ignore_case = true)]
    pub batching: BatchingMode,

    /// Create the topic and this subscription if they are missing, for a connector that will start later
    #[arg(long, value_name = "NAME")]
    pub create_subscription: Option<String>,

    /// Send even if the topic is missing, or nothing would keep its events
    #[arg(long)]
    pub allow_no_subscription: bool,

    /// Hold the slowest subscription's backlog near this many events, so that live changes wait behind no more
    #[arg(long, value_name = "EVENTS", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_backlog: Option<u64>,

    /// End only once the subscriptions have consumed the last event
    #[arg(long)]
    pub wait: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchingMode {
    Auto,
    Full,
    Off,
}
