//! How DSBulk's settings and their values are spelled.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use engine::units::{parse_duration, parse_size};

const SHORTCUTS: &[(&str, &str)] = &[
    ("allow", "driver.basic.load-balancing-policy.evaluator.allow"),
    ("b", "driver.basic.cloud.secure-connect-bundle"),
    ("c", "connector.name"),
    ("cl", "driver.basic.request.consistency"),
    ("comment", "connector.csv.comment"),
    ("dc", "driver.basic.load-balancing-policy.local-datacenter"),
    ("delim", "connector.csv.delimiter"),
    ("deny", "driver.basic.load-balancing-policy.evaluator.deny"),
    ("dryRun", "engine.dryRun"),
    ("e", "schema.edge"),
    ("encoding", "connector.csv.encoding"),
    ("escape", "connector.csv.escape"),
    ("f", "config.file"),
    ("from", "schema.from"),
    ("g", "schema.graph"),
    ("h", "driver.basic.contact-points"),
    ("header", "connector.csv.header"),
    ("jmx", "monitoring.jmx"),
    ("k", "schema.keyspace"),
    ("locale", "codec.locale"),
    ("logDir", "log.directory"),
    ("m", "schema.mapping"),
    ("maxConcurrentFiles", "connector.csv.maxConcurrentFiles"),
    ("maxConcurrentQueries", "engine.maxConcurrentQueries"),
    ("maxErrors", "log.maxErrors"),
    ("maxRecords", "connector.csv.maxRecords"),
    ("maxRetries", "driver.advanced.retry-policy.max-retries"),
    ("newline", "connector.csv.newline"),
    ("nullStrings", "codec.nullStrings"),
    ("p", "driver.advanced.auth-provider.password"),
    ("partitions", "stats.numPartitions"),
    ("port", "driver.basic.default-port"),
    ("prometheus", "monitoring.prometheus.pull.enabled"),
    ("query", "schema.query"),
    ("quote", "connector.csv.quote"),
    ("reportRate", "monitoring.reportRate"),
    ("skipRecords", "connector.csv.skipRecords"),
    ("stats", "stats.modes"),
    ("t", "schema.table"),
    ("timeZone", "codec.timeZone"),
    ("timestamp", "schema.preserveTimestamp"),
    ("to", "schema.to"),
    ("ttl", "schema.preserveTtl"),
    ("u", "driver.advanced.auth-provider.username"),
    ("url", "connector.csv.url"),
    ("v", "schema.vertex"),
    ("verbosity", "log.verbosity"),
];

pub struct Setting {
    /// The name has no `dsbulk.` in front, and begins with `driver.` if the setting is the driver's.
    pub name: String,
    /// What an error may call the setting while its name is not known to be a real one.
    pub label: String,
    pub value: Value,
}

/// Returns the settings in the order in which they were given, with an error for each word that is none.
pub fn parse<'a>(options: impl Iterator<Item = &'a str>) -> Vec<anyhow::Result<Setting>> {
    let mut words = options.flat_map(|option| split(option).into_iter().enumerate());
    let (mut settings, mut follows_password) = (Vec::new(), false);
    while let Some((index, word)) = words.next() {
        follows_password &= index > 0;
        let position = format!("setting {}", settings.len() + 1);
        let (spelling, value) =
            word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value.to_owned())));
        let is_name = |name: &str| {
            name.contains('.') && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
        };
        let shortcut = SHORTCUTS.iter().find(|(shortcut, _)| spelling.trim().strip_prefix('-') == Some(shortcut));
        let name = match (spelling.trim().strip_prefix("--").filter(|name| is_name(name)), shortcut) {
            (Some(long), _) => long.trim_start_matches("dsbulk.").replacen("datastax-java-driver.", "driver.", 1),
            (_, Some((_, name))) => (*name).to_owned(),
            // The word is not shown, since it may hold a password.
            _ => {
                settings.push(Err(anyhow!(
                    "{position} is not of the form --name=value, such as --connector.csv.compression=gzip"
                )));
                continue;
            }
        };
        // A password with a `|` in it may have been cut in two, so that this name is really a later part of it.
        let label = if follows_password { position } else { name.clone() };
        follows_password |= name.ends_with("password");
        let value =
            value.or_else(|| words.next().map(|(_, word)| word)).with_context(|| format!("{label} needs a value"));
        settings.push(value.map(|value| Setting { name, label, value: Value(unquote(&value)) }));
    }
    settings
}

/// A `|` separates two settings, except inside a value: there it needs a dash after it to count, and no quotes around it.
fn split(option: &str) -> Vec<String> {
    let is_in_quotes =
        |word: &str| word.split_once("=\"").is_some_and(|(_, rest)| !rest.is_empty() && !rest.ends_with('"'));
    let mut words: Vec<String> = Vec::new();
    for piece in option.split('|') {
        match words.last_mut() {
            Some(word) if is_in_quotes(word) || (word.contains('=') && !piece.trim_start().starts_with('-')) => {
                *word = format!("{word}|{piece}")
            }
            _ => words.push(piece.to_owned()),
        }
    }
    // The value of the two-word form may be the bar itself.
    if option == "|" { vec![option.to_owned()] } else { words }
}

/// Text in double quotes has JSON's escapes. Other text stands as typed, where DSBulk would cut `p#ss` to `p`.
fn unquote(text: &str) -> String {
    serde_json::from_str(text).unwrap_or_else(|_| text.to_owned())
}

pub struct Value(String);

impl Value {
    pub fn text(&self) -> String {
        self.0.clone()
    }

    /// `None` for AUTO.
    pub fn unless_auto(&self) -> Option<String> {
        (!self.0.eq_ignore_ascii_case("auto")).then(|| self.characters())
    }

    /// Text in which `\t`, `\n` and `\r` may stand for themselves even without quotes.
    pub fn characters(&self) -> String {
        self.0.replace("\\t", "\t").replace("\\n", "\n").replace("\\r", "\r")
    }

    pub fn character(&self) -> anyhow::Result<u8> {
        match self.0.as_bytes() {
            [byte] => Ok(*byte),
            _ => bail!("expected one ASCII character"),
        }
    }

    /// A class without its package.
    pub fn last_name(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    pub fn list(&self) -> Vec<String> {
        let inner = self.0.trim().trim_start_matches('[').trim_end_matches(']');
        inner.split(',').map(str::trim).filter(|item| !item.is_empty()).map(unquote).collect()
    }

    pub fn switch(&self) -> anyhow::Result<bool> {
        match self.0.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => bail!("expected true or false"),
        }
    }

    pub fn number(&self) -> anyhow::Result<i64> {
        self.0.trim().parse().map_err(|_| anyhow!("expected a whole number"))
    }

    pub fn count(&self) -> anyhow::Result<NonZeroU32> {
        self.parsed(crate::cassandra::options::parse_count)
    }

    pub fn bytes(&self) -> anyhow::Result<f64> {
        self.number().or_else(|_| self.parsed(parse_size).map(|size| size as i64)).map(|bytes| bytes as f64)
    }

    /// A bare number counts milliseconds, and zero means no limit.
    pub fn duration(&self) -> anyhow::Result<Duration> {
        let duration = self.0.parse().map(Duration::from_millis).or_else(|_| self.parsed(parse_duration))?;
        Ok(if duration.is_zero() { Duration::from_secs(86_400) } else { duration })
    }

    pub fn parsed<T, E: ToString>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> anyhow::Result<T> {
        parse(&self.0).map_err(|error| anyhow!(error.to_string()))
    }
}
