//! A tool as a plugin: its clap tree as plain data, and a host's request as a command line.

use std::any::TypeId;
use std::ffi::OsString;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use clap::builder::StyledStr;
use clap::{Arg, ArgAction, Command, ValueHint};
#[doc(hidden)]
pub use plugin_api::export;
use plugin_api::{CommandSpec, Export, FlagSpec, Host, Outcome, RResult, RString, Request, Takes, Tuple2};

use crate::{CancellationToken, Ending, Exit, Invocation, Tool, launch};

const STOP_POLL: Duration = Duration::from_millis(50);

/// Makes the calling library a plugin that runs this [`Tool`].
#[macro_export]
macro_rules! export_plugin {
    ($tool:ty) => {
        $crate::plugin::export!($crate::plugin::Exported<$tool>);
    };
}

#[doc(hidden)]
pub struct Exported<T>(PhantomData<T>);

impl<T: Tool> Export for Exported<T> {
    extern "C" fn describe() -> RResult<CommandSpec, RString> {
        catch_unwind(spec_of::<T>).map_err(|_| "the tool's flags are declared wrongly".into()).into()
    }

    extern "C" fn run(request: Request, host: Host) -> Outcome {
        let ending = catch_unwind(AssertUnwindSafe(|| run::<T>(request, &host))).unwrap_or_else(|_| Ending {
            exit: Exit::Crashed,
            message: Some("internal error, please report it: the tool could not start".to_owned()),
            counts: Default::default(),
        });
        Outcome {
            exit_code: ending.exit.code(),
            message: ending.message.map(Into::into).into(),
            counts: ending.counts.into_iter().map(|(name, count)| Tuple2(name.into(), count)).collect(),
        }
    }
}

fn run<T: Tool>(request: Request, host: &Host) -> Ending {
    let arguments = command_line(&spec_of::<T>(), &request);
    let entries = request.client_conf.into_option();
    let client_conf =
        entries.map(|entries| entries.into_iter().map(|entry| (entry.0.into(), entry.1.into())).collect());
    let stop = CancellationToken::new();
    thread::scope(|scope| {
        let (_running, ended) = channel::<()>();
        let stop = &stop;
        scope.spawn(move || {
            while ended.recv_timeout(STOP_POLL) == Err(RecvTimeoutError::Timeout) {
                if host.stop_requested() {
                    stop.cancel();
                }
            }
        });
        launch::<T>(Invocation { arguments, client_conf, stop: stop.clone() })
    })
}

/// Each value is joined to its flag, so that one that starts with a dash stays a value.
fn command_line(tool: &CommandSpec, request: &Request) -> Vec<OsString> {
    let command = request.arguments.iter().fold(tool, |command, word| {
        command.subcommands.iter().find(|subcommand| subcommand.name == *word).unwrap_or(command)
    });
    let is_bare = |name| command.flags.iter().any(|flag| flag.takes == Takes::Nothing && flag.names.contains(name));
    let flags = request.flags.iter().map(|Tuple2(name, value)| {
        if is_bare(name) && value == "true" { name.to_string() } else { format!("{name}={value}") }
    });
    request.arguments.iter().map(RString::to_string).chain(flags).map(Into::into).collect()
}

fn spec_of<T: clap::CommandFactory>() -> CommandSpec {
    let mut command = T::command().disable_help_subcommand(true);
    // Copies global flags into the subcommands, and settles how many values each flag takes.
    command.build();
    command_spec(&command)
}

fn command_spec(command: &Command) -> CommandSpec {
    CommandSpec {
        name: command.get_name().into(),
        summary: text(command.get_about()),
        description: text(command.get_long_about().or(command.get_about())),
        flags: command.get_arguments().map(flag_spec).collect(),
        subcommands: command.get_subcommands().filter(|command| !command.is_hide_set()).map(command_spec).collect(),
    }
}

fn flag_spec(flag: &Arg) -> FlagSpec {
    let takes = match flag.get_action() {
        ArgAction::Help | ArgAction::HelpShort | ArgAction::HelpLong | ArgAction::Version => Takes::Over,
        action if !action.takes_values() => Takes::Nothing,
        _ if flag.is_positional() || flag.get_num_args().is_none_or(|count| count.min_values() > 0) => Takes::Value,
        _ if flag.get_value_parser().type_id() == TypeId::of::<bool>() => Takes::OptionalBoolean,
        _ => Takes::OptionalValue,
    };
    let shows_default = flag.get_action().takes_values() && !flag.is_hide_default_value_set();
    let defaults: Vec<_> = flag.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
    let choices = if flag.is_hide_possible_values_set() { Vec::new() } else { flag.get_possible_values() };
    FlagSpec {
        names: crate::secret_args::names_of(flag).map(Into::into).collect(),
        takes,
        value_name: flag.get_value_names().and_then(<[_]>::first).map_or("VALUE", |name| name.as_str()).into(),
        summary: text(flag.get_help()),
        description: text(flag.get_long_help().or(flag.get_help())),
        heading: flag.get_help_heading().map(Into::into).into(),
        default: (shows_default && !defaults.is_empty()).then(|| defaults.join(",").into()).into(),
        choices: choices.iter().filter(|choice| !choice.is_hide_set()).map(|choice| choice.get_name().into()).collect(),
        variable: flag.get_env().map(|name| name.to_string_lossy().into()).into(),
        required: flag.is_required_set(),
        repeats: matches!(flag.get_action(), ArgAction::Append | ArgAction::Count),
        hidden: flag.is_hide_set(),
        is_path: matches!(flag.get_value_hint(), ValueHint::AnyPath | ValueHint::FilePath | ValueHint::DirPath),
    }
}

fn text(styled: Option<&StyledStr>) -> RString {
    styled.map(StyledStr::to_string).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser, Debug, PartialEq)]
    #[command(version)]
    enum Sample {
        Copy {
            #[arg(short, long, alias = "from", default_value = "here")]
            source: String,
            #[arg(long)]
            force: bool,
            #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
            check: Option<bool>,
            #[arg(long)]
            password: Option<Option<String>>,
        },
    }

    #[test]
    fn the_spec_tells_the_kinds_of_flag_apart() {
        let tool = spec_of::<Sample>();
        let [copy] = &tool.subcommands[..] else { panic!("{tool:?}") };
        let kinds: Vec<_> = copy.flags.iter().map(|flag| flag.takes).collect();
        assert_eq!(kinds, [Takes::Value, Takes::Nothing, Takes::OptionalBoolean, Takes::OptionalValue, Takes::Over]);
        assert_eq!(copy.flags[0].names[..], ["--source", "-s", "--from"]);
        assert_eq!(copy.flags[0].default.as_ref().unwrap(), "here");
        assert!(copy.flags[1].default.is_none());
    }

    #[test]
    fn a_given_value_stays_a_value() {
        for value in ["", "true", "-s", "--force", "a=b c", "--"] {
            let given = [("--source", value), ("--force", "true"), ("--check", "true"), ("--password", value)];
            let flags = given.into_iter().map(|(name, value)| Tuple2(name.into(), value.into())).collect();
            let request = Request { arguments: vec!["copy".into()].into(), flags, ..Request::default() };
            let line = command_line(&spec_of::<Sample>(), &request);
            assert_eq!(
                Sample::try_parse_from(std::iter::once("sample".into()).chain(line)).unwrap(),
                Sample::Copy {
                    source: value.into(),
                    force: true,
                    check: Some(true),
                    password: Some(Some(value.into()))
                }
            );
        }
    }
}
