//! Says how the check of one table came out.

use anyhow::bail;
use engine::units::{HumanCount, counted};
use engine::{Console, Failure};
use serde_json::{Value, json};

use super::findings::Findings;
use super::fold::Finding;
use super::subject::{Skipped, Subject};

/// A sample without a difference bounds the share that differs at this many over its size, with 95% confidence.
const RULE_OF_THREE: f64 = 3.0;

pub struct Outcome<'a> {
    pub subject: &'a Subject,
    pub findings: Findings,
    pub skipped: Skipped,
    /// The number of messages whose keys are not the table's.
    pub foreign: u64,
    /// The number of keys that the topic lacks, if it has deleted messages and so may once have had them.
    pub unknowable: u64,
    pub repair_events: Option<u64>,
    pub sample: Option<f64>,
    pub resumed_from: Option<jiff::Timestamp>,
}

impl Outcome<'_> {
    pub fn print(&self, console: &Console) {
        let (Subject { table, topic, .. }, Findings { totals, .. }) = (self.subject, &self.findings);
        let count = |finding: Finding| match finding {
            Finding::Missing if self.unknowable > 0 => format!("{} cannot be checked", HumanCount(self.unknowable)),
            _ => format!("{} {}", HumanCount(self.findings.count(finding)), finding.name()),
        };
        let counts: Vec<String> = Finding::ALL.into_iter().filter(|it| self.looks_for(*it)).map(count).collect();
        let (rows, keys) = (counted(totals.table_keys, "key"), HumanCount(totals.topic_keys));
        let when = self.repair_events.map(|sent| format!("after {}, ", counted(sent, "repair event")));
        console.print(format!(
            "{table}: {}{rows} in the table, {keys} on {}, {}",
            when.unwrap_or_default(),
            topic.name,
            counts.join(", ")
        ));
        let notes = [
            (self.skipped.unsendable, "more keys are of a kind that events cannot hold"),
            (
                self.skipped.inexact,
                "rows hold values that are not valid for their types, so only their keys were compared",
            ),
            (self.findings.changing, "rows changed too often to be compared, and the connector keeps writing them"),
            (self.foreign, "messages have keys that are not this table's, and were ignored"),
        ];
        for (count, note) in notes.into_iter().filter(|(count, _)| *count > 0) {
            console.print(format!("{table}: {} {note}", HumanCount(count)));
        }
        if !self.subject.is_keys_only && !self.subject.finds_extra {
            console.print(format!("{table}: extra keys were not looked for, since --where does not apply to a topic"));
        }
        if let Some(time) = self.resumed_from {
            console.print(format!("{table}: this check was resumed, so it shows some rows as they were at {time:.0}"));
        }
        self.sample.inspect(|percent| console.print(format!("{table}: {}", self.meaning_of_sample(*percent))));
    }

    fn meaning_of_sample(&self, percent: f64) -> String {
        let conclusion = match self.findings.total() {
            0 => format!(
                "If more than about {} differed, one would very likely be among them; fewer can go unseen",
                counted((RULE_OF_THREE * 100.0 / percent).ceil() as u64, "partition")
            ),
            found => format!(
                "The whole table may have about {}",
                counted((found as f64 * 100.0 / percent) as u64, "difference")
            ),
        };
        format!("only {percent}% of the partitions were checked. {conclusion}")
    }

    fn looks_for(&self, finding: Finding) -> bool {
        match finding {
            Finding::Missing => true,
            Finding::Stale => self.subject.comparer.is_some(),
            Finding::Extra => self.subject.finds_extra,
        }
    }

    pub fn report(&self) -> Value {
        let count = |finding| self.looks_for(finding).then(|| self.findings.count(finding));
        json!({
            "table": self.subject.table.to_string(),
            "topic": self.subject.topic.name.to_string(),
            "table_keys": self.findings.totals.table_keys,
            "topic_keys": self.findings.totals.topic_keys,
            "missing": count(Finding::Missing).filter(|_| self.unknowable == 0),
            "stale": count(Finding::Stale),
            "extra": count(Finding::Extra),
            "changing": self.findings.changing,
            "unsendable": self.skipped.unsendable,
            "topic_is_trimmed": self.unknowable > 0,
            "repair_events": self.repair_events,
            "sample_percent": self.sample,
        })
    }

    /// Saves the lists, and fails unless everything was checked and found right.
    pub fn conclude(self, console: &Console) -> anyhow::Result<()> {
        let (Subject { topic, comparer, is_keys_only, .. }, Findings { totals, .. }) = (self.subject, &self.findings);
        let lacks_format = !is_keys_only && comparer.is_none() && totals.topic_keys > 0;
        let (topic, total) = (&topic.name, self.findings.total());
        let lists = self.findings.lists.iter().filter(|list| list.count > 0);
        let files: Vec<_> =
            lists.map(|list| format!("the {} keys are in {}", list.finding.name(), list.path.display())).collect();
        self.findings.save()?;
        files.iter().for_each(|file| console.print(format!("{}: {file}", self.subject.table)));
        let differences = counted(total, "difference");
        Err(Failure::incomplete(match self.repair_events {
            _ if self.unknowable > 0 => bail!(
                "{topic} no longer holds its early messages, so it cannot show whether {} of the keys arrived. Give the \
                 topic retention or compaction, and verify after the next backfill",
                HumanCount(self.unknowable)
            ),
            Some(_) if total > 0 => {
                format!("the repair left {differences}; see the connector's log, and its `columns` setting")
            }
            None if total > 0 => format!("found {differences} between the table and the topic"),
            _ if lacks_format => {
                format!("{topic} had no schema, so values were not compared; give --output-format, or --keys-only")
            }
            _ if self.skipped.unsendable > 0 => {
                "some keys can never reach the topic; a backfill lists them in its rejects file".into()
            }
            _ if self.skipped.inexact > 0 => "the values of some rows could not be compared".into(),
            _ => return Ok(()),
        }))
    }
}
