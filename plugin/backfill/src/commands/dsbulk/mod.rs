//! `--export-dsbulk-option`: DSBulk's settings in each of their spellings. None is ever ignored in silence.

mod settings;
mod syntax;

use anyhow::Context;
use engine::secret::ExposeSecret;
use engine::{Failure, did_you_mean};
use settings::{Effect, SETTINGS};
use syntax::Setting;

use crate::commands::options::Options;

/// The settings win over the plain flags, as in the Java tool.
pub fn apply(options: &mut Options) -> anyhow::Result<()> {
    let given = std::mem::take(&mut options.export.dsbulk_options);
    let mut apply = || {
        for Setting { name, label, value } in syntax::parse(given.iter().map(ExposeSecret::expose_secret))? {
            let is_named =
                |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
            let Some((_, effect)) = SETTINGS.iter().find(|(names, _)| names.split(' ').any(is_named)) else {
                let known = SETTINGS.iter().flat_map(|(names, _)| names.split(' '));
                anyhow::bail!("{label} is not a setting that we know{}", did_you_mean(&name, known));
            };
            match effect {
                Effect::Set(set) => set(options, &value).with_context(|| name.clone())?,
                Effect::Only(values, _) if values.iter().any(|one| one.eq_ignore_ascii_case(value.last_name())) => {}
                Effect::Only([], why) => anyhow::bail!("{name} cannot be honoured: {why}"),
                Effect::Only(values, why) => anyhow::bail!("{name} can only be {}: {why}", values.join(" or ")),
                Effect::Note(why) => tracing::info!("Note: {name} has no effect: {why}"),
            }
        }
        options.export.format.dialect.check().context("connector.csv")
    };
    apply().map_err(|error| Failure::usage(format!("--export-dsbulk-option: {error:#}")))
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
