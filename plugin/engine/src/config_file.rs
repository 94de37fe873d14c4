//! `--config FILE`: flags from a TOML file. They become more words of the command line, so clap checks them too.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use toml::{Table, Value};

use crate::{Failure, did_you_mean, files};

const FLAG_ID: &str = "config";
const MAX_BYTES: u64 = 1 << 20;

/// A subcommand that flattens this into its flags can take them from a file.
#[derive(clap::Args, Clone, Debug)]
pub struct ConfigFileOption {
    /// Take flags from this TOML file, each under its long name. The command line wins
    #[arg(id = FLAG_ID, long, value_name = "FILE")]
    _path: Option<PathBuf>,
}

/// The words that the file adds to `arguments`. There are none if `arguments` name no file, or cannot be parsed.
pub(crate) fn arguments_from(mut tool: Command, arguments: &[OsString]) -> anyhow::Result<Vec<OsString>> {
    let line = std::iter::once(OsString::from(tool.get_name())).chain(arguments.iter().cloned());
    let matches = tool.clone().ignore_errors(true).try_get_matches_from(line).unwrap_or_default();
    let Some((name, given)) = matches.subcommand() else { return Ok(Vec::new()) };
    let Ok(Some(path)) = given.try_get_one::<PathBuf>(FLAG_ID) else { return Ok(Vec::new()) };
    tool.build();
    let command = tool.find_subcommand(name).expect("clap matched the subcommand");
    let file = ConfigFile { tool: &tool, command, given, folder: path.parent().unwrap_or(Path::new("")) };
    let words = files::read_limited(path, MAX_BYTES).and_then(|bytes| file.arguments(&bytes));
    words.map_err(|error| Failure::usage(format!("--config {}: {error:#}", path.display())))
}

struct ConfigFile<'a> {
    tool: &'a Command,
    command: &'a Command,
    given: &'a ArgMatches,
    /// Relative paths start here, so that they mean the same from any working folder, and under pulsar-admin.
    folder: &'a Path,
}

impl ConfigFile<'_> {
    fn arguments(&self, bytes: &[u8]) -> anyhow::Result<Vec<OsString>> {
        let mut chosen: Vec<(&Arg, Value)> = Vec::new();
        let (sections, shared): (Table, Table) = parse(bytes)?.into_iter().partition(|(_, value)| value.is_table());
        // A key outside the sections is for every subcommand that has such a flag.
        for (key, value) in shared {
            find_flag(self.tool.get_subcommands(), &key)?;
            chosen.extend(find_flag([self.command], &key).ok().map(|flag| (flag, value)));
        }
        for (name, section) in sections {
            let names: Vec<&str> = self.tool.get_subcommands().map(Command::get_name).collect();
            let owner = self.tool.find_subcommand(&name).with_context(|| {
                format!("[{name}] is not a command; a section must be named after one of {}", names.join(", "))
            })?;
            for (key, value) in section.as_table().into_iter().flatten() {
                let flag = find_flag([owner], key)?;
                if name == self.command.get_name() {
                    chosen.retain(|(other, _)| other.get_id() != flag.get_id());
                    chosen.push((flag, value.clone()));
                }
            }
        }
        let mut words = Vec::new();
        for (flag, value) in chosen.iter().filter(|(flag, _)| !self.is_overruled(flag)) {
            self.push_words(flag, value, &mut words)?;
        }
        Ok(words)
    }

    /// Whether the command line or the environment gives this flag, or one that cannot stand beside it.
    fn is_overruled(&self, flag: &Arg) -> bool {
        let is_given = |flag: &&Arg| {
            let source = self.given.value_source(flag.get_id().as_str());
            matches!(source, Some(ValueSource::CommandLine | ValueSource::EnvVariable))
        };
        let excludes = |one: &Arg, other: &Arg| self.command.get_arg_conflicts_with(one).contains(&other);
        let mut given = self.command.get_arguments().filter(is_given);
        given.any(|given| given == flag || excludes(given, flag) || excludes(flag, given))
    }

    fn push_words(&self, flag: &Arg, value: &Value, words: &mut Vec<OsString>) -> anyhow::Result<()> {
        let name = flag.get_long().unwrap_or_default();
        let is_path = matches!(flag.get_value_hint(), ValueHint::AnyPath | ValueHint::FilePath | ValueHint::DirPath);
        let text: OsString = match value {
            _ if !flag.get_action().takes_values() => {
                let is_on = value.as_bool().with_context(|| format!("{name} must be true or false, without quotes"))?;
                words.extend(is_on.then(|| format!("--{name}").into()));
                return Ok(());
            }
            Value::Array(items) => {
                ensure!(matches!(flag.get_action(), ArgAction::Append), "{name} takes one value, not a list");
                return items.iter().try_for_each(|item| self.push_words(flag, item, words));
            }
            Value::Table(_) => bail!("{name} takes a list of values, not of tables"),
            Value::String(paths) if is_path && flag.get_value_delimiter() == Some(',') && paths.contains(',') => {
                return paths.split(',').try_for_each(|path| self.push_words(flag, &path.into(), words));
            }
            Value::String(path) if is_path && path != "-" => match path.strip_prefix("~/") {
                Some(in_home) => std::env::home_dir().context("there is no home folder")?.join(in_home).into(),
                None => self.folder.join(path).into(),
            },
            Value::String(text) => text.into(),
            Value::Integer(number) => number.to_string().into(),
            Value::Float(number) => number.to_string().into(),
            Value::Boolean(is_on) => is_on.to_string().into(),
            Value::Datetime(time) => time.to_string().into(),
        };
        words.push([format!("--{name}=").into(), text].into_iter().collect());
        Ok(())
    }
}

/// The parser's own message quotes the faulty line, which may hold a password.
fn parse(bytes: &[u8]) -> anyhow::Result<Table> {
    let text = str::from_utf8(bytes).context("it is not UTF-8 text")?;
    toml::from_str(text).map_err(|error| {
        let before = &bytes[..error.span().map_or(0, |span| span.start)];
        anyhow!("line {} is not TOML: {}", before.split(|byte| *byte == b'\n').count(), error.message())
    })
}

/// A key may be spelled with underscores or capitals, and with the dashes that the flag has in front.
fn find_flag<'a>(commands: impl IntoIterator<Item = &'a Command>, key: &str) -> anyhow::Result<&'a Arg> {
    let name = key.trim_start_matches('-').replace('_', "-").to_lowercase();
    let is_setting =
        |flag: &&Arg| flag.get_id() != FLAG_ID && !matches!(flag.get_action(), ArgAction::Help | ArgAction::Version);
    let flags: Vec<&Arg> = commands.into_iter().flat_map(Command::get_arguments).filter(is_setting).collect();
    flags.iter().copied().find(|flag| flag.get_long() == Some(&name)).with_context(|| {
        let near = did_you_mean(&name, flags.iter().filter_map(|flag| flag.get_long()));
        format!("{key} is not a flag that can be set there{near}")
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[derive(clap::Parser)]
    enum Sample {
        Copy {
            #[arg(long)]
            host: Vec<String>,
            #[arg(long, conflicts_with = "host")]
            bundle: Option<PathBuf>,
            #[arg(long, value_delimiter = ',')]
            input: Vec<PathBuf>,
            #[arg(long)]
            max_rate: u32,
            #[arg(long)]
            wait: bool,
            #[command(flatten)]
            config: ConfigFileOption,
        },
        Check {
            #[arg(long)]
            repair: bool,
        },
    }

    fn added(file: &str, given: &[&str]) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("job.toml");
        std::fs::write(&path, file).unwrap();
        let line = [&["copy", "--config", path.to_str().unwrap()], given].concat();
        let words = arguments_from(Sample::command(), &line.into_iter().map(OsString::from).collect::<Vec<_>>());
        let line = words.map_err(|error| error.to_string())?.join(" ".as_ref());
        Ok(line.to_string_lossy().replace(folder.path().to_str().unwrap(), "FOLDER"))
    }

    #[test]
    fn keys_become_flags_unless_the_command_line_decides() {
        let file = "\u{feff}host = ['a', '-b']\r\nMax_Rate = 1_000\r\nwait = true\r\nrepair = true\r\n";
        assert_eq!(added(file, &[]).unwrap(), "--max-rate=1000 --host=a --host=-b --wait");
        assert_eq!(added(file, &["--bundle", "x", "--max-rate=5"]).unwrap(), "--wait");
        assert_eq!(added("bundle = 'x.zip'\nwait = false", &[]).unwrap(), "--bundle=FOLDER/x.zip");
        assert_eq!(added("input = 'a,b'", &[]).unwrap(), "--input=FOLDER/a --input=FOLDER/b");
        assert!(!added("bundle = '~/x.zip'", &[]).unwrap().contains('~'));
        assert_eq!(added("bundle = 'x.zip'", &["--host", "a"]).unwrap(), "");
        assert_eq!(added("max-rate = 1\n[copy]\nmax-rate = 2\n[check]\nrepair = true", &[]).unwrap(), "--max-rate=2");
    }

    #[test]
    fn a_faulty_file_is_refused_without_quoting_its_values() {
        let refusal = |file| added(file, &[]).unwrap_err();
        assert!(refusal("hots = 'a'").ends_with("did you mean host?"));
        assert!(refusal("[copy]\nrepair = true").contains("repair is not a flag"));
        assert!(refusal("[cassandra]\nhost = 'a'").contains("[cassandra] is not a command"));
        assert!(refusal("wait = 'no'").contains("true or false"));
        assert!(refusal("max-rate = [1, 2]").contains("not a list"));
        let unquoted = refusal("wait = true\nhost = hunter2");
        assert!(unquoted.contains("line 2") && !unquoted.contains("hunter2"), "{unquoted}");
    }
}
