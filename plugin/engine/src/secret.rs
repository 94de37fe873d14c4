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

/// Reads a file that holds a secret.
///
/// The error names the `setting` that gave the path, and never the path: users do put the secret itself there.
pub fn read_bytes(path: &Path, setting: &str) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read the file named by {setting}, which must be a path"))
}

/// Like [`read_bytes`], for text. The byte-order mark and the line end are dropped.
pub fn read(path: &Path, setting: &str) -> anyhow::Result<SecretString> {
    let bytes = read_bytes(path, setting)?;
    let text = str::from_utf8(&bytes).with_context(|| format!("the file named by {setting} is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

/// Asks on the terminal without echo. With no terminal, takes a line of standard input, if there is one.
pub fn ask(prompt: &str) -> anyhow::Result<Option<SecretString>> {
    if std::io::stdin().is_terminal() {
        return Ok(Some(rpassword::prompt_password(prompt)?.into()));
    }
    Ok(std::io::stdin().lines().next().transpose()?.map(Into::into))
}
