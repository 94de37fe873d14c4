//! The environment variables that choose servers.

use std::net::SocketAddr;

use engine::Failure;

pub const EMULATOR_VARIABLE: &str = "BIGTABLE_EMULATOR_HOST";

/// The URL of one of Google's services, unless the variable names another, such as a private endpoint.
pub fn endpoint(name: &str, default: &str) -> anyhow::Result<String> {
    let url = variable(name).unwrap_or_else(|| default.to_owned()).trim_end_matches('/').to_owned();
    let address = url.strip_prefix("http://").and_then(|address| address.parse::<SocketAddr>().ok());
    if url.starts_with("https://") || address.is_some_and(|address| address.ip().is_loopback()) {
        return Ok(url);
    }
    Err(Failure::usage(format!("{name} gets your token, so it must be https://HOST, or http://127.0.0.1:PORT")))
}

/// The value of an environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
