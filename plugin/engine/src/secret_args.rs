//! A secret that begins with a dash would be taken for flags, and then be printed, used as a name, or ask for help.

use std::any::TypeId;
use std::ffi::OsString;

use clap::{Arg, Command};

use crate::Failure;
use crate::secret::SecretString;

/// Refuses a word after a secret's flag that begins with a dash, unless it is exactly one of the tool's flags.
pub(crate) fn check_secrets(mut command: Command, arguments: &[OsString]) -> anyhow::Result<()> {
    command.build();
    let commands = std::iter::once(&command).chain(command.get_subcommands());
    let flags: Vec<&Arg> = commands.flat_map(Command::get_arguments).collect();
    let named = |word: &str| flags.iter().find(|flag| names_of(flag).any(|name| name == word));
    let is_secret = |flag: &&Arg| {
        flag.get_value_parser().type_id() == TypeId::of::<SecretString>() && !flag.is_allow_hyphen_values_set()
    };
    for pair in arguments.windows(2) {
        let (flag, next) = (pair[0].to_string_lossy(), pair[1].to_string_lossy());
        let name = next.split_once('=').map_or(&*next, |(name, _)| name);
        if named(&flag).is_some_and(is_secret) && next.len() > 1 && next.starts_with('-') && named(name).is_none() {
            let advice = format!("the word after {flag} is not a flag; if it is the value, write {flag}=VALUE");
            return Err(Failure::usage(advice));
        }
    }
    Ok(())
}

/// The long name, the short one, and then the aliases.
pub(crate) fn names_of(flag: &Arg) -> impl Iterator<Item = String> {
    let long = |name| format!("--{name}");
    let names = flag.get_long().map(long).into_iter().chain(flag.get_short().map(|letter| format!("-{letter}")));
    names.chain(flag.get_all_aliases().into_iter().flatten().map(long))
}
