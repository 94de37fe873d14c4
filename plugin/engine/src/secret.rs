//! Secrets from a flag, a file or the terminal. They never print.

use std::convert::Infallible;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::Context;
pub use secrecy::{ExposeSecret, SecretString};

/// A clap value parser.
pub fn parse(text: &str) -> Result<SecretString, Infallible> {
    Ok(text.into())
}

/// A file's text without its line end.
pub fn read(path: &Path) -> anyhow::Result<SecretString> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

/// Asks on the terminal without echo. With no terminal, takes a line of standard input, if there is one.
pub fn ask(prompt: &str) -> anyhow::Result<Option<SecretString>> {
    if std::io::stdin().is_terminal() {
        return Ok(Some(rpassword::prompt_password(prompt)?.into()));
    }
    Ok(std::io::stdin().lines().next().transpose()?.map(Into::into))
}
