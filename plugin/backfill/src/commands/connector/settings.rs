//! Reads a source connector's configuration, in YAML or JSON, into the flat settings that the connector itself sees.

use std::collections::BTreeMap;

use anyhow::{anyhow, ensure};
use engine::secret::{ExposeSecret, SecretString};
use yaml_serde::Value;

/// The names have dots between their levels, however the file nests them. Any value may be a password.
#[derive(Clone, Debug)]
pub struct Settings(BTreeMap<String, SecretString>);

impl Settings {
    /// Takes a whole source configuration, or its `configs` alone. Also returns the topic that the source writes.
    pub fn parse(bytes: &[u8]) -> anyhow::Result<(Settings, Option<String>)> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        ensure!(!is_malformed, "it is not UTF-8 text");
        // The parser's own message may quote a password.
        let unreadable = |error: yaml_serde::Error| match error.location() {
            Some(at) => anyhow!("it is neither YAML nor JSON: see line {}, column {}", at.line(), at.column()),
            None => anyhow!("it is not a single YAML or JSON document"),
        };
        let mut source: Value = yaml_serde::from_str(&text).map_err(unreadable)?;
        source.apply_merge().map_err(unreadable)?;
        let mut settings = Settings(BTreeMap::new());
        settings.insert("", source.get("configs").unwrap_or(&source));
        Ok((
            settings,
            source.get("topicName").and_then(Value::as_str).filter(|name| !name.is_empty()).map(str::to_owned),
        ))
    }

    fn insert(&mut self, name: &str, value: &Value) {
        match value {
            Value::Mapping(entries) => {
                for (key, value) in entries {
                    let dot = if name.is_empty() { "" } else { "." };
                    self.insert(&format!("{name}{dot}{}", text_of(key)), value);
                }
            }
            _ => drop(self.0.insert(name.to_owned(), text_of(value).into())),
        }
    }

    /// The value of the first of these settings that is given and not empty.
    pub fn get(&self, names: &[&str]) -> Option<&str> {
        names
            .iter()
            .filter_map(|name| self.0.get(*name))
            .map(ExposeSecret::expose_secret)
            .find(|value| !value.is_empty())
    }

    pub fn list(&self, names: &[&str]) -> Vec<String> {
        let items = self.get(names).unwrap_or_default().split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(is_on) => is_on.to_string(),
        // Pulsar stores the port 9042 as 9042.0.
        Value::Number(number) => number.to_string().trim_end_matches(".0").to_owned(),
        Value::Sequence(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        Value::Tagged(tagged) => text_of(&tagged.value),
        Value::Null | Value::Mapping(_) => String::new(),
    }
}
