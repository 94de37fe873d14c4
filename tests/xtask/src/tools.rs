//! The workspace's tools, and what their plugins say of themselves.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use plugin_api::{CommandSpec, FlagSpec, Plugin, Takes};
use serde_json::Value;

/// The tool that the NAR and the jar carry.
pub const BACKFILL: &str = "cassandra-cdc";
pub const SHIM: &str = "host-shim";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The packages under plugin/ that have a binary, the backfill first. Binary and plugin bear the package's name.
pub fn all() -> anyhow::Result<Vec<String>> {
    let output = harness::build::cargo().args(["metadata", "--no-deps", "--format-version=1"]).output()?;
    ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let plugins = harness::workspace().join("plugin");
    let is_tool = |package: &&Value| {
        package["manifest_path"].as_str().is_some_and(|path| Path::new(path).starts_with(&plugins))
            && package["targets"].as_array().into_iter().flatten().any(|target| target["kind"][0] == "bin")
    };
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let mut names: Vec<_> =
        packages.filter(is_tool).filter_map(|tool| tool["name"].as_str().map(String::from)).collect();
    names.sort_by_key(|name| (name != BACKFILL, name.clone()));
    Ok(names)
}

pub fn describe(library: &Path) -> anyhow::Result<CommandSpec> {
    let plugin = Plugin::load(library).context("every tool must be a cdylib that calls engine::export_plugin!")?;
    plugin.describe().map_err(|problem| anyhow!("{}: {problem}", library.display()))
}

/// The flags that a reader should know of, without help and version.
pub fn documented_flags(command: &CommandSpec) -> impl Iterator<Item = &FlagSpec> {
    command.flags.iter().filter(|flag| !flag.hidden && flag.takes != Takes::Over)
}

/// `text` on one line, then whatever else there is to know of the flag's value.
pub fn help_line(flag: &FlagSpec, text: &str) -> String {
    let lists_choices = !flag.choices.is_empty() && matches!(flag.takes, Takes::Value | Takes::OptionalValue);
    let notes = [
        flag.required.then(|| "Required".to_owned()),
        lists_choices.then(|| format!("One of: {}", flag.choices.join(", "))),
        flag.default.as_ref().into_option().map(|value| format!("Default: {value}")),
        flag.variable.as_ref().into_option().map(|name| format!("Environment: {name}")),
    ];
    let sentences = std::iter::once(one_line(text)).chain(notes.into_iter().flatten()).filter(|text| !text.is_empty());
    sentences.map(|sentence| sentence.trim_end_matches('.').to_owned()).collect::<Vec<_>>().join(". ")
}

pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
