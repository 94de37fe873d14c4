//! The environment variables that choose servers.

pub const EMULATOR_VARIABLE: &str = "BIGTABLE_EMULATOR_HOST";

/// The value of an environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
