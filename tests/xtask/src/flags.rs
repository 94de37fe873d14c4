//! The flag reference.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::ensure;
use harness::build;
use plugin_api::{CommandSpec, FlagSpec, Takes};

use crate::package::Build;
use crate::tools::{self, documented_flags, help_line, one_line};

const PAGE: &str = "docs/flags.md";
const INTRODUCTION: &str = "# Flags

`cargo xtask flags` writes this page from the tools' own declarations. Every command also takes `--help`.
";

#[derive(clap::Args)]
pub struct Options {
    /// Fail if the page is out of date, instead of writing it
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let built = Build::shared(true)?.folder;
    if options.check {
        return check(&built);
    }
    harness::write_file(&harness::workspace().join(PAGE), page(&built)?);
    Ok(())
}

/// Compares the page with the plugins in the folder `built`.
pub fn check(built: &Path) -> anyhow::Result<()> {
    let written = fs::read_to_string(harness::workspace().join(PAGE)).unwrap_or_default();
    ensure!(written == page(built)?, "{PAGE} is out of date: run `cargo xtask flags`");
    Ok(())
}

fn page(built: &Path) -> anyhow::Result<String> {
    let mut page = INTRODUCTION.to_owned();
    for tool in tools::all()? {
        write_command(&mut page, "", &tools::describe(&built.join(build::library_file(&tool)))?)?;
    }
    Ok(page)
}

fn write_command(page: &mut String, parents: &str, command: &CommandSpec) -> std::fmt::Result {
    let title = format!("{parents}{}", command.name);
    if !command.subcommands.is_empty() {
        return command.subcommands.iter().try_for_each(|child| write_command(page, &format!("{title} "), child));
    }
    writeln!(page, "\n## {title}\n\n{}", escaped(&one_line(&command.description)))?;
    let mut headings = Vec::new();
    for flag in documented_flags(command) {
        if !headings.contains(&&flag.heading) {
            headings.push(&flag.heading);
        }
    }
    headings.sort_by_key(|heading| heading.is_some());
    for heading in headings {
        if let Some(heading) = heading.as_ref().into_option() {
            writeln!(page, "\n### {heading}")?;
        }
        writeln!(page, "\n| Flag | Meaning |\n|---|---|")?;
        for flag in documented_flags(command).filter(|flag| flag.heading == *heading) {
            let cells = [usage(flag), escaped(&help_line(flag, &flag.description))];
            let [usage, meaning] = cells.map(|cell| cell.replace('|', "\\|"));
            writeln!(page, "| `{usage}` | {meaning} |")?;
        }
    }
    Ok(())
}

fn usage(flag: &FlagSpec) -> String {
    let value = match flag.takes {
        Takes::Over | Takes::Nothing => String::new(),
        Takes::OptionalBoolean => "[=true|false]".to_owned(),
        Takes::OptionalValue => format!(" [{}]", flag.value_name),
        Takes::Value => format!(" {}", flag.value_name),
    };
    format!("{}{value}{}", flag.names.join(", "), if flag.repeats { " ..." } else { "" }).trim_start().to_owned()
}

/// Keeps Markdown from taking `<name>` or `*` for markup, outside code spans.
fn escaped(text: &str) -> String {
    let escape = |(index, part): (usize, &str)| match index % 2 {
        0 => part.replace('\\', "\\\\").replace('<', "\\<").replace('*', "\\*"),
        _ => part.to_owned(),
    };
    text.split('`').enumerate().map(escape).collect::<Vec<_>>().join("`")
}
