//! clap's refusal of a command line, as a failure that never repeats a secret.

use std::any::TypeId;
use std::ffi::OsString;

use clap::Command;
use clap::error::{ContextKind, ErrorKind};

use crate::Failure;
use crate::secret::SecretString;

pub(crate) fn failure(command: &Command, arguments: &[OsString], error: &clap::Error) -> anyhow::Error {
    let unknown = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
    let is_unknown = |word: &OsString| unknown.is_some_and(|part| word.to_string_lossy().contains(&part.to_string()));
    match arguments.windows(2).find(|pair| is_unknown(&pair[1]) && takes_secret(command, &pair[0])) {
        Some([flag, _]) => {
            let flag = flag.display();
            Failure::usage(format!("the word after {flag} is not a flag; if it is the value, write {flag}=VALUE"))
        }
        _ => Failure::usage(error.to_string().trim_start_matches("error: ").trim_end()),
    }
}

fn takes_secret(command: &Command, word: &OsString) -> bool {
    let mut secrets =
        command.get_arguments().filter(|flag| flag.get_value_parser().type_id() == TypeId::of::<SecretString>());
    secrets.any(|flag| flag.get_long().is_some_and(|long| *word == *format!("--{long}")))
        || command.get_subcommands().any(|subcommand| takes_secret(subcommand, word))
}
