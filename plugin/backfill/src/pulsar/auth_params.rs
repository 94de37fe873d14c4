//! The parameters of a Pulsar authentication plugin. Any of them may be a secret, so no error quotes one.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Context;
use engine::Failure;

/// A JSON object, or `key:value` pairs with commas between them.
pub struct AuthParams<'a> {
    plugin: &'a str,
    values: HashMap<String, String>,
}

impl<'a> AuthParams<'a> {
    pub fn parse(plugin: &'a str, text: &str) -> anyhow::Result<AuthParams<'a>> {
        let values = if text.starts_with('{') {
            // The parser's own message may quote a secret.
            let malformed =
                |_| Failure::usage("--pulsar-auth-params (in client.conf, authParams) is not a JSON object of strings");
            serde_json::from_str(text).map_err(malformed)?
        } else {
            let pairs = text.split(',').filter_map(|pair| pair.split_once(':'));
            pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
        };
        Ok(AuthParams { plugin, values })
    }

    pub fn optional(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn required(&self, key: &str) -> anyhow::Result<&str> {
        let plugin = self.plugin;
        self.optional(key).ok_or_else(|| {
            Failure::usage(format!("{plugin} needs {key} in --pulsar-auth-params (in client.conf, authParams)"))
        })
    }
}

/// Reads `text`, which is the value of `setting`, as a path or a `file:` URL.
pub fn path_of(text: &str, setting: &str) -> anyhow::Result<PathBuf> {
    if !text.starts_with("file:") {
        return Ok(text.into());
    }
    let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
    path.with_context(|| format!("{setting} is not a valid file URL; expected file:///absolute/path"))
}
