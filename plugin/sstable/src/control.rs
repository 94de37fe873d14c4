//! Cals's control file: the table on the first line, then a line for each column in the CSV's order.

use anyhow::{Context, anyhow, bail, ensure};
use cql::{Scalar, Type};
use engine::did_you_mean;

use crate::schema::Table;
use csv_input::DateFormat;

#[derive(Debug)]
pub struct Control {
    pub keyspace: String,
    pub table: String,
    lines: Vec<ColumnLine>,
}

#[derive(Debug)]
struct ColumnLine {
    number: usize,
    name: String,
    type_name: String,
    format: Option<DateFormat>,
}

/// The control file's columns, as indexes into the table's.
#[derive(Debug)]
pub struct Columns {
    /// The first column is not in the CSV. Each row gets a new timeuuid there.
    pub generated: usize,
    pub in_csv: Vec<ListedColumn>,
}

#[derive(Debug)]
pub struct ListedColumn {
    pub index: usize,
    pub format: Option<DateFormat>,
}

impl Control {
    pub fn parse(text: &str) -> anyhow::Result<Control> {
        let mut lines =
            text.lines().zip(1..).flat_map(|(line, number)| line.split('\r').zip(std::iter::repeat(number)));
        let mut entries =
            lines.by_ref().map(|(line, number)| (entry(line), number)).filter(|(entry, _)| !entry.is_empty());
        let (first, number) = entries.next().context("the file is empty")?;
        let [keyspace, table] = first.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("line {number}: expected \"KEYSPACE TABLE,\"");
        };
        let column = |(entry, number)| ColumnLine::parse(entry, number).with_context(|| format!("line {number}"));
        let lines = entries.map(column).collect::<anyhow::Result<_>>()?;
        Ok(Control { keyspace: keyspace.to_owned(), table: table.to_owned(), lines })
    }

    pub fn columns(&self, table: &Table) -> anyhow::Result<Columns> {
        let mut columns: Vec<ListedColumn> = Vec::new();
        for line in &self.lines {
            let index = line.find_in(table).with_context(|| format!("line {}", line.number))?;
            ensure!(
                columns.iter().all(|other| other.index != index),
                "line {}: {} is named twice",
                line.number,
                line.name
            );
            columns.push(ListedColumn { index, format: line.format.clone() });
        }
        let is_listed = |index| columns.iter().any(|listed| listed.index == index);
        if let Some((key, _)) =
            table.columns.iter().zip(0..).find(|(column, index)| column.is_key() && !is_listed(*index))
        {
            bail!("the key column {} is missing", key.name);
        }
        let generated = columns.remove(0).index;
        ensure!(
            table.columns[generated].data_type == Type::Scalar(Scalar::TimeUuid) && !columns.is_empty(),
            "the first column must be a timeuuid, which is generated, and others must follow; \
             for any other table, use --schema and --output without a control file"
        );
        Ok(Columns { generated, in_csv: columns })
    }
}

/// A line without its closing comma and its comment.
fn entry(line: &str) -> &str {
    let line = line.split_once("//").map_or(line, |(entry, _comment)| entry).trim();
    line.strip_suffix(',').unwrap_or(line).trim_end()
}

impl ColumnLine {
    fn parse(entry: &str, number: usize) -> anyhow::Result<ColumnLine> {
        let (name, definition) = entry.split_once(char::is_whitespace).context("expected \"COLUMN TYPE,\"")?;
        let (type_name, pattern) = definition.split_once('<').unwrap_or((definition, ""));
        let format =
            (!pattern.is_empty()).then(|| pattern.trim().parse()).transpose().map_err(|error| anyhow!("{error}"))?;
        Ok(ColumnLine { number, name: name.to_owned(), type_name: type_name.trim().to_owned(), format })
    }

    fn find_in(&self, table: &Table) -> anyhow::Result<usize> {
        let Self { name, type_name, .. } = self;
        let near = || did_you_mean(name, table.column_names());
        let index = table.find(name).with_context(|| format!("the table has no column {name}{}", near()))?;
        let scalar = Scalar::from_name(type_name).with_context(|| format!("{type_name:?} is not a scalar CQL type"))?;
        ensure!(table.columns[index].data_type == Type::Scalar(scalar), "{name} is not of type {scalar} in the schema");
        ensure!(
            self.format.is_none() || matches!(scalar, Scalar::Timestamp | Scalar::Date),
            "a {scalar} takes no pattern"
        );
        Ok(index)
    }
}

/// What Cals documents for an empty field.
pub fn default_for(data_type: &Type) -> Option<&'static str> {
    match data_type {
        Type::Scalar(Scalar::BigInt | Scalar::Decimal | Scalar::Double | Scalar::Int) => Some("0"),
        Type::Scalar(Scalar::Text) => Some("null"),
        Type::Scalar(Scalar::Timestamp) => Some("1970-01-01"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{self, Choice};

    const CONTROL: &str = include_str!("../tests/data/prices.ctl");

    fn columns(control: &str) -> anyhow::Result<Columns> {
        Control::parse(control)?.columns(&schema::parse(include_str!("../tests/data/prices.cql"), Choice::default())?)
    }

    #[test]
    fn a_pattern_belongs_to_its_own_column() {
        for control in [CONTROL, &CONTROL.replace('\n', "\r\n"), &CONTROL.replace(",\n", " \r")] {
            let columns = columns(control).unwrap();
            let patterns: Vec<_> =
                columns.in_csv.iter().map(|listed| (listed.index, listed.format.is_some())).collect();
            assert_eq!(
                (columns.generated, patterns),
                (0, vec![(1, false), (2, true), (3, false), (4, false), (5, false)])
            );
        }
    }

    #[test]
    fn a_control_file_must_agree_with_the_schema() {
        for (from, to, cause) in [
            ("quote prices", "quote", "line 1: expected \"KEYSPACE TABLE,\""),
            ("open decimal", "opne decimal", "line 6: the table has no column opne; did you mean open?"),
            ("open decimal", "open double", "open is not of type double in the schema"),
            ("open decimal", "open money", "\"money\" is not a scalar CQL type"),
            ("open decimal", "note text", "note is named twice"),
            ("id timeuuid,", "", "the key column id is missing"),
            ("id timeuuid,", "lucene text,\nid timeuuid,", "first column must be a timeuuid"),
            ("MM/dd", "ww/dd", "line 4: the pattern letter w"),
        ] {
            let error = format!("{:#}", columns(&CONTROL.replace(from, to)).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
