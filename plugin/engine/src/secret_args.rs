//! Keeps a badly quoted secret on the command line out of usage errors.

use std::any::TypeId;
use std::borrow::Cow;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command};

use crate::Failure;
use crate::secret::SecretString;

/// Refuses a word after a secret's flag that begins with a dash, unless it is exactly one of the tool's flags.
///
/// Clap would take such a secret for flags, and then print it, use it as a name, or show the help.
pub(crate) fn check_secrets(mut command: Command, arguments: &[OsString]) -> anyhow::Result<()> {
    command.build();
    for pair in arguments.windows(2) {
        let (flag, next) = (pair[0].to_string_lossy(), pair[1].to_string_lossy());
        let takes_secret = !flag.contains('=')
            && flag_of(&command, &flag).is_some_and(|flag| is_secret(flag) && !flag.is_allow_hyphen_values_set());
        if takes_secret && next.len() > 1 && next.starts_with('-') && flag_of(&command, &next).is_none() {
            let advice = format!("the word after {flag} is not a flag; if it is the value, write {flag}=VALUE");
            return Err(Failure::usage(advice));
        }
    }
    Ok(())
}

/// Clap's message, unless that would quote a stray word after a secret: the shell splits an unquoted secret at spaces.
pub(crate) fn usage_error(mut command: Command, arguments: &[OsString], error: &clap::Error) -> anyhow::Error {
    command.build();
    if let (ErrorKind::UnknownArgument, Some(ContextValue::String(stray))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
        && !stray.starts_with("--")
    {
        let words = arguments.iter().map(|word| word.to_string_lossy());
        let flag_before = words.take_while(|word| word != stray).filter_map(|word| flag_of(&command, &word)).last();
        if let Some(name) = flag_before.filter(|flag| is_secret(flag)).and_then(Arg::get_long) {
            return Failure::usage(format!(
                "a stray word follows the value of --{name}; put the whole value in quotes"
            ));
        }
    }
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return Failure::usage(format!("say what to do\n\n{}", error.to_string().trim_end()));
    }
    Failure::usage(error.to_string().trim_start_matches("error: ").trim_end())
}

/// The command as it can be pasted into a shell, with a variable named after its flag in place of each secret.
pub(crate) fn command_line(mut command: Command, arguments: &[OsString]) -> Vec<String> {
    command.build();
    let mut words = arguments.iter().map(|word| word.to_string_lossy()).peekable();
    let mut line = vec![command.get_name().to_owned()];
    while let Some(word) = words.next() {
        let secret = flag_of(&command, &word).filter(|flag| is_secret(flag)).and_then(Arg::get_long);
        let is_value = |next: &Cow<'_, str>| flag_of(&command, next).is_none();
        line.push(match secret {
            Some(name) if word.contains('=') || words.next_if(is_value).is_some() => {
                let earlier = line.iter().filter(|word| word.starts_with(&format!("--{name}="))).count();
                let number = if earlier == 0 { String::new() } else { format!("_{}", earlier + 1) };
                format!("--{name}=\"${}{number}\"", name.to_uppercase().replace('-', "_"))
            }
            _ => shell_quote(&word),
        });
    }
    line
}

/// A word as a shell would read it back.
pub fn shell_quote(word: &str) -> String {
    match word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:=,@%+".contains(it)) {
        true if !word.is_empty() => word.to_owned(),
        _ => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// The flag that a word such as `--name` or `--name=value` names, in the command or any of its subcommands.
fn flag_of<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let name = word.split_once('=').map_or(word, |(name, _)| name);
    let mut flags = std::iter::once(command).chain(command.get_subcommands()).flat_map(Command::get_arguments);
    flags.find(|flag| names_of(flag).any(|known| known == name))
}

fn is_secret(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == TypeId::of::<SecretString>()
}

/// The long name, the short one, and then the aliases.
pub(crate) fn names_of(flag: &Arg) -> impl Iterator<Item = String> {
    let long = |name| format!("--{name}");
    let names = flag.get_long().map(long).into_iter().chain(flag.get_short().map(|letter| format!("-{letter}")));
    names.chain(flag.get_all_aliases().into_iter().flatten().map(long))
}
