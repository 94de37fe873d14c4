//! `--export-dsbulk-option`: DSBulk's settings in each of their spellings. None is ever ignored in silence.

mod settings;
mod syntax;

use anyhow::{Context, bail};
use engine::secret::{ExposeSecret, SecretString};
use engine::units::counted;
use engine::{Failure, did_you_mean};
use settings::{Effect, SETTINGS};
use syntax::Setting;

use crate::commands::options::Options;

/// The settings win over the plain flags, as in the Java tool. All that are refused are named in one error.
pub fn apply(options: &mut Options) -> anyhow::Result<()> {
    let given = std::mem::take(&mut options.export.dsbulk_options);
    let (mut refusals, mut notes) = (Vec::new(), Vec::new());
    for setting in syntax::parse(given.iter().map(ExposeSecret::expose_secret)) {
        match setting.and_then(|setting| apply_one(options, setting)) {
            Ok(note) => notes.extend(note),
            Err(error) => refusals.push(format!("{error:#}")),
        }
    }
    refusals.extend(options.export.format.dialect.check().err().map(|error| format!("connector.csv: {error:#}")));
    let refused = match &refusals[..] {
        [] => {
            notes.iter().for_each(|note| tracing::info!("Note: {note}"));
            return Ok(());
        }
        [one] if notes.is_empty() => one.clone(),
        all => format!("remove or change {}:\n  {}", counted(all.len() as u64, "setting"), all.join("\n  ")),
    };
    let noted = if notes.is_empty() { String::new() } else { format!("\nThese may stay:\n  {}", notes.join("\n  ")) };
    Err(Failure::usage(format!("--export-dsbulk-option: {refused}{noted}")))
}

/// The options as they were typed, if none of them holds a password.
pub fn printable(options: &[SecretString]) -> Vec<String> {
    let texts = || options.iter().map(ExposeSecret::expose_secret);
    let is_harmless =
        |setting: &anyhow::Result<Setting>| setting.as_ref().is_ok_and(|it| !it.name.contains("password"));
    if syntax::parse(texts()).iter().all(is_harmless) { texts().map(str::to_owned).collect() } else { Vec::new() }
}

/// Returns a note if the setting has no effect.
fn apply_one(options: &mut Options, Setting { name, label, value }: Setting) -> anyhow::Result<Option<String>> {
    let is_named = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
    let Some((names, effect)) = SETTINGS.iter().find(|(names, _)| names.split_whitespace().any(is_named)) else {
        let known = SETTINGS.iter().flat_map(|(names, _)| names.split_whitespace());
        bail!("{label} is not a setting of DSBulk 1.10{}", did_you_mean(&name, known));
    };
    // Only a name that the table spells out is known to be no part of a password.
    let label = if names.split_whitespace().any(|known| known == name) { name.clone() } else { label };
    match effect {
        Effect::Set(set) => set(options, &value).with_context(|| label.clone())?,
        Effect::Only(values, _) if values.iter().any(|one| one.eq_ignore_ascii_case(value.last_name())) => {}
        Effect::Only([], why) => bail!("{label} cannot be honoured: {why}"),
        Effect::Only(values, why) => bail!("{label} can only be {}: {why}", values.join(" or ")),
        Effect::Note(why) => return Ok(Some(format!("{label} is ignored: {why}"))),
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::export::Compression;

    fn applied(settings: &[&str]) -> anyhow::Result<Options> {
        let flags = settings.iter().flat_map(|setting| ["--export-dsbulk-option", setting]);
        let command = Options::augment_args(clap::Command::new("test"));
        let mut options = Options::from_arg_matches(
            &command.get_matches_from(["test", "-k", "k", "-t", "t"].into_iter().chain(flags)),
        )?;
        apply(&mut options).map(|()| options)
    }

    #[test]
    fn every_spelling_reaches_the_same_setting() {
        let spellings: [&[&str]; 5] = [
            &["--driver.basic.request.page-size=7"],
            &["--datastax-java-driver.basic.request.page-size", "7"],
            &["--dsbulk.driver.query.fetchSize=7"],
            &["--driver.query.fetchSize|7"],
            &["--driver.basic.request.page-size=1|--driver.basic.request.page-size=\"7\""],
        ];
        for settings in spellings {
            assert_eq!(applied(settings).unwrap().source.driver.page_size.get(), 7, "{settings:?}");
        }
    }

    #[test]
    fn values_are_taken_as_typed() {
        let options = applied(&[
            "--connector.csv.delimiter=||--connector.csv.compression=GZIP|-dc|007",
            "--driver.advanced.auth-provider.password=p#s|s",
            "--driver.basic.request.timeout=30 seconds",
            "--driver.advanced.ssl-engine-factory.cipher-suites=[\"A\", B]",
        ])
        .unwrap();
        let (format, source) = (options.export.format, options.source);
        assert_eq!((format.dialect.delimiter.as_str(), format.compression), ("|", Compression::Gzip));
        assert_eq!((source.datacenter.unwrap().as_str(), source.password.unwrap().expose_secret()), ("007", "p#s|s"));
        assert_eq!(
            (source.driver.request_timeout, source.cipher_suites),
            (Duration::from_secs(30), vec!["A".into(), "B".into()])
        );
        assert_eq!(applied(&[r#"--connector.csv.delimiter="\t""#]).unwrap().export.format.dialect.delimiter, "\t");
    }

    #[test]
    fn all_25_csv_settings_take_their_defaults() {
        let defaults = r#"url=- urlfile= fileNamePattern=**/*.csv fileNameFormat=output-%06d.csv recursive=false maxConcurrentFiles=AUTO
            encoding=UTF-8 compression=none header=true delimiter=, quote="\"" escape="\\" comment="\u0000" newline=auto skipRecords=0
            maxRecords=-1 maxCharsPerColumn=4096 maxColumns=512 ignoreLeadingWhitespaces=false ignoreTrailingWhitespaces=false
            ignoreLeadingWhitespacesInQuotes=false ignoreTrailingWhitespacesInQuotes=false normalizeLineEndingsInQuotes=false
            nullValue=AUTO emptyValue=AUTO"#;
        let settings: Vec<String> =
            defaults.split_whitespace().map(|setting| format!("--connector.csv.{setting}")).collect();
        assert_eq!(settings.len(), 25);
        assert_eq!(
            applied(&settings.iter().map(String::as_str).collect::<Vec<_>>()).unwrap().export.format,
            Default::default()
        );
    }

    #[test]
    fn every_setting_and_shortcut_of_dsbulk_is_known() {
        let names =
            include_str!("../../../../../tests/data/dsbulk/names.txt").lines().filter(|line| line.starts_with('-'));
        assert!(names.clone().count() > 200);
        for name in names {
            let refusal = applied(&[&format!("{name}=1")]).err().map(|error| error.to_string()).unwrap_or_default();
            assert!(!refusal.contains("is not a setting") && !refusal.contains("is not of the form"), "{refusal}");
        }
    }

    #[test]
    fn all_refusals_and_notes_come_in_one_message() {
        let given = ["--schema.query=x|--batch.mode=DISABLED", "-zz=1", "--connector.csv.quote=ab"];
        let message = applied(&given).unwrap_err().to_string();
        for part in
            ["change 3 settings", "schema.query cannot", "setting 3 is not", "csv.quote: ", "batch.mode is ignored"]
        {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn what_we_cannot_honour_is_refused_by_name() {
        let refusal = |setting| applied(&[setting]).unwrap_err().to_string();
        assert!(refusal("--schema.query=SELECT 1").contains("schema.query cannot be honoured"));
        assert!(refusal("--connector.csv.delimeter=;").ends_with("did you mean connector.csv.delimiter?"));
        assert!(refusal("--connector.csv.normalizeLineEndingsInQuotes=true").contains("would alter keys"));
        assert!(refusal("--connector.csv.quote=,").contains("must not share"));
        for slip in [
            "hunter2",
            "-p hunter2",
            "--driver.auth.password hunter2",
            "-p=ab|-hunter2",
            "-p=ab|--hunter2",
            "-p=ab|--hunter2.x",
            "-p=ab|--hunter2.x=y",
        ] {
            assert!(!refusal(slip).contains("hunter2"), "{slip}");
        }
        assert_eq!(applied(&[r#"-p="a|-b"|-u=c"#]).unwrap().source.password.unwrap().expose_secret(), "a|-b");
    }
}
