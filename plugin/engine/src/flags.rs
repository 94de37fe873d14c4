//! The flags that limit waiting and load. A tool flattens these groups into its own flags.

use std::time::Duration;

use crate::units::{parse_amount, parse_duration};

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct StallOptions {
    /// Give up, ready to resume, after waiting this long without progress
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_max_stall)]
    pub max_stall: Duration,
}

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct RateOptions {
    /// The most rows in a second, over all shards. Zero or less means no limit
    #[arg(long, value_name = "ROWS", allow_negative_numbers = true, value_parser = parse_amount)]
    pub max_rows_per_second: Option<i64>,
}

fn parse_max_stall(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?).filter(|limit| limit.as_secs() >= 1).ok_or("expected at least 1s")
}
