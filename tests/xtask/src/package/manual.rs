//! Man pages and shell completions. They are made here so that the tools need not carry the generators.

use std::fs;
use std::path::Path;

use clap::{Arg, ArgAction, Command, ValueHint};
use clap_complete::Shell;
use harness::write_file;
use plugin_api::{CommandSpec, FlagSpec, RString, Takes};

use crate::tools::VERSION;

pub fn write(tool: &CommandSpec, share: &Path) -> anyhow::Result<()> {
    let (name, command) = (tool.name.as_str(), command(tool).version(VERSION));
    let script = |shell, name: &str| {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command.clone(), name, &mut script);
        String::from_utf8(script)
    };
    // clap_complete's Bash script loses the subcommands of a program that has a dash in its name.
    let bash = script(Shell::Bash, "DASHLESS")?.replace("DASHLESS", name);
    write_file(&share.join("bash-completion/completions").join(name), bash);
    write_file(&share.join(format!("zsh/site-functions/_{name}")), script(Shell::Zsh, name)?);
    write_file(&share.join(format!("fish/vendor_completions.d/{name}.fish")), script(Shell::Fish, name)?);

    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    Ok(clap_mangen::generate_to(command, pages)?)
}

fn command(spec: &CommandSpec) -> Command {
    Command::new(spec.name.to_string())
        .about(spec.summary.to_string())
        .long_about(spec.description.to_string())
        // The spec lists the tool's own.
        .disable_help_flag(true)
        .disable_version_flag(true)
        .disable_help_subcommand(true)
        .args(spec.flags.iter().map(argument))
        .subcommands(spec.subcommands.iter().map(command))
}

fn argument(flag: &FlagSpec) -> Arg {
    let mut argument = Arg::new(flag.names.first().unwrap_or(&flag.value_name).to_string())
        .short(flag.names.iter().find(|name| name.len() == 2).and_then(|name| name.chars().last()))
        .help(flag.summary.to_string())
        .long_help(flag.description.to_string())
        .required(flag.required)
        .hide(flag.hidden);
    if let Some(long) = flag.names.iter().find_map(|name| name.strip_prefix("--")) {
        argument = argument.long(long.to_owned());
    }
    if let Some(heading) = flag.heading.as_ref().into_option() {
        argument = argument.help_heading(heading.to_string());
    }
    argument = match flag.takes {
        Takes::Over | Takes::Nothing => return argument.action(ArgAction::SetTrue),
        Takes::OptionalBoolean => argument.num_args(0..=1).require_equals(true),
        Takes::OptionalValue => argument.num_args(0..=1),
        Takes::Value => argument,
    };
    if !flag.choices.is_empty() {
        argument = argument.value_parser(flag.choices.iter().map(RString::to_string).collect::<Vec<_>>());
    }
    if let Some(variable) = flag.variable.as_ref().into_option() {
        argument = argument.env(variable.to_string()).hide_env_values(true);
    }
    argument
        .action(if flag.repeats { ArgAction::Append } else { ArgAction::Set })
        .value_name(flag.value_name.to_string())
        .value_hint(if flag.is_path { ValueHint::AnyPath } else { ValueHint::Other })
        .default_values(flag.default.as_ref().into_option().map(RString::to_string))
        .ignore_case(true)
}
