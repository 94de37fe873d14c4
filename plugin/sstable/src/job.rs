//! The command line, checked against the schema: what is read from where, and how it is written.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use cql::{Partitioner, Scalar};
use csv_input::{Backslashes, Cell, CsvOptions, DateFormat, FileFormat, Header, ValueFormat, Wanted};
use engine::{Failure, Shard, did_you_mean};

use crate::cli::{CsvToSstable, Reading, Writing};
use crate::control::{self, Control, ListedColumn};
use crate::format::{Liveness, MAX_STORED_ROW_BYTES};
use crate::schema::{self, Choice, Column, Table};
use crate::time_uuids::TimeUuids;
use crate::value;

const MAX_DEFINITION_BYTES: u64 = 16 << 20;
const EPOCH_SECONDS_OR_MILLIS: std::ops::Range<i64> = 100_000_000..10_000_000_000_000;
const MIN_MEMORY: u64 = 1 << 20;

pub struct Job {
    pub table: Table,
    /// Where each of the table's columns comes from.
    pub sources: Vec<Source>,
    /// The columns to look for in the files.
    fields: Vec<Field>,
    /// The names of `--ignore-columns`, as typed.
    ignored: Vec<String>,
    pub files: Vec<PathBuf>,
    pub csv: FileFormat,
    pub max_errors: u64,
    pub folder: PathBuf,
    pub shard: Shard,
    pub partitioner: Partitioner,
    pub liveness: Liveness,
    pub has_fixed_timestamp: bool,
    pub sstable_bytes: u64,
    pub memory: usize,
}

pub enum Source {
    /// The wanted column with this index. `default` stands in for null.
    Field {
        index: usize,
        format: ValueFormat,
        default: Option<Vec<u8>>,
    },
    NewTimeUuid(TimeUuids),
    Absent,
}

/// What the command line says, whether with `--schema` or with the five arguments of Cals.
struct Form {
    table: Table,
    files: Vec<PathBuf>,
    folder: PathBuf,
    header: Header,
    fields: Vec<Field>,
    /// The column that Cals fills itself.
    generated: Option<usize>,
}

struct Field {
    name: String,
    /// The table's column, unless the field is ignored.
    column: Option<usize>,
    format: Option<DateFormat>,
}

impl Job {
    pub fn new(cli: &CsvToSstable) -> anyhow::Result<Job> {
        let (reading, writing) = (&cli.reading, &cli.writing);
        ensure!(writing.memory >= MIN_MEMORY, "--memory must be at least 1MiB");
        let form = match cli.schema.as_ref().zip(cli.folder.as_ref()) {
            Some((schema, folder)) => Form::with_flags(cli, schema, folder)?,
            None => Form::cals(&cli.files)?,
        };
        Ok(Job {
            sources: form.sources(&reading.csv)?,
            fields: form.fields,
            ignored: reading.ignore_columns.iter().map(|name| name.trim().to_owned()).collect(),
            csv: FileFormat { header: form.header, ..reading.csv.file_format() },
            max_errors: reading.max_errors,
            shard: writing.shard.unwrap_or(Shard::WHOLE),
            partitioner: writing.partitioner.into(),
            liveness: liveness(writing, &form.table)?,
            has_fixed_timestamp: writing.timestamp.is_some(),
            sstable_bytes: writing.sstable_size,
            memory: writing.memory as usize,
            table: form.table,
            files: form.files.iter().map(|path| csv_input::files_at(path)).collect::<Result<Vec<_>, _>>()?.concat(),
            folder: form.folder,
        })
    }

    pub fn wanted(&self) -> Vec<Wanted<'_>> {
        let is_key = |index: usize| self.table.columns[index].is_key();
        self.fields
            .iter()
            .map(|field| Wanted { name: &field.name, required: field.column.is_some_and(is_key) })
            .collect()
    }

    /// Whether the wanted column with this index can hold the text.
    pub fn is_value(&self, field: usize, text: &str) -> bool {
        self.sources.iter().zip(&self.table.columns).all(|(source, column)| match source {
            Source::Field { index, format, .. } if *index == field && text.trim() != format.null_text => {
                value::read(format, &column.data_type, Cell::of(text), MAX_STORED_ROW_BYTES, &mut Vec::new()).is_ok()
            }
            _ => true,
        })
    }

    /// Refuses a name to ignore that is neither the table's nor the file's, if it may be a slip for a column.
    pub fn check_ignored(&self, file: &csv_input::Layout) -> anyhow::Result<()> {
        let is_in_file =
            |name| self.fields.iter().position(|field| field.name == name).is_some_and(|index| file.has(index));
        for name in self.ignored.iter().filter(|name| self.table.find(name).is_none() && !is_in_file(name.as_str())) {
            // Any short name is near to any other.
            let near = if name.len() > 2 { did_you_mean(name, self.table.column_names()) } else { String::new() };
            ensure!(near.is_empty(), Failure::usage(format!("--ignore-columns: there is no column {name}{near}")));
        }
        Ok(())
    }
}

impl Form {
    fn with_flags(cli: &CsvToSstable, schema: &Path, folder: &Path) -> anyhow::Result<Form> {
        let Reading { columns, csv, ignore_columns, .. } = &cli.reading;
        let table = read_schema(schema, Choice { keyspace: cli.keyspace.as_deref(), table: cli.table.as_deref() })?;
        let ignored: Vec<&str> = ignore_columns.iter().map(|name| name.trim()).collect();
        let (header, names): (_, Vec<&str>) = match (&columns[..], csv.no_header) {
            ([], false) => {
                let others = ignored.iter().copied().filter(|name| table.find(name).is_none());
                (Header::Names, table.column_names().chain(others).collect())
            }
            ([], true) => (Header::Absent, order_without_header(&table, csv)?),
            _ => (Header::Absent, columns.iter().map(|name| name.trim()).collect()),
        };

        let mut fields: Vec<Field> = Vec::new();
        for name in names {
            let column = table.find(name);
            let is_ignored =
                ignored.iter().any(|&other| other == name || (column.is_some() && table.find(other) == column));
            let column = if is_ignored { None } else { Some(find_column(&table, name, "--columns")?) };
            ensure!(
                column.is_none() || fields.iter().all(|field| field.column != column),
                "--columns names {name} twice"
            );
            fields.push(Field { name: name.to_owned(), column, format: None });
        }
        let is_read = |index| fields.iter().any(|field| field.column == Some(index));
        if let Some((key, _)) =
            table.columns.iter().zip(0..).find(|(column, index)| column.is_key() && !is_read(*index))
        {
            bail!("the key column {} must be among the columns that are read", key.name);
        }
        Ok(Form { table, files: cli.files.clone(), folder: folder.to_owned(), header, fields, generated: None })
    }

    fn cals(arguments: &[PathBuf]) -> anyhow::Result<Form> {
        let [schema, control_file, data, folder, header] = arguments else {
            bail!(
                "give --schema FILE --output FOLDER DATA..., or Cals's SCHEMA CONTROL DATA FOLDER hasheader|noheader"
            );
        };
        let header = match header.to_string_lossy().to_ascii_lowercase().as_str() {
            "hasheader" => Header::AnyText,
            "noheader" => Header::Absent,
            other => bail!("the fifth argument must be hasheader or noheader, not {other:?}"),
        };
        let in_control_file = || control_file.display().to_string();
        let control = Control::parse(&read_text(control_file)?).with_context(in_control_file)?;
        let table = read_schema(schema, Choice { keyspace: Some(&control.keyspace), table: Some(&control.table) })?;
        let columns = control.columns(&table).with_context(in_control_file)?;
        let field = |ListedColumn { index, format }| Field {
            name: table.columns[index].name.clone(),
            column: Some(index),
            format,
        };
        let fields = columns.in_csv.into_iter().map(field).collect();
        Ok(Form {
            table,
            files: vec![data.clone()],
            folder: folder.clone(),
            header,
            fields,
            generated: Some(columns.generated),
        })
    }

    fn sources(&self, csv: &CsvOptions) -> anyhow::Result<Vec<Source>> {
        for name in csv.date_columns() {
            let data_type = &self.table.columns[find_column(&self.table, name, "--date-pattern")?].data_type;
            ensure!(
                data_type.contains(Scalar::Timestamp) || data_type.contains(Scalar::Date),
                "--date-pattern: {name} holds no dates"
            );
        }
        let default = |column: &Column| {
            let text = control::default_for(&column.data_type).filter(|_| self.generated.is_some())?;
            let mut value = Vec::new();
            let format = ValueFormat { dates: DateFormat::Iso, ..csv.value_format(|_| false) };
            let read = value::read(&format, &column.data_type, Cell::of(text), MAX_STORED_ROW_BYTES, &mut value);
            Some(read.map(|()| value).map_err(anyhow::Error::from))
        };
        let source = |(column, at): (&Column, usize)| {
            Ok(match self.fields.iter().position(|field| field.column == Some(at)) {
                Some(index) => {
                    let mut format = csv.value_format(|name| self.table.find(name) == Some(at));
                    format.dates = self.fields[index].format.clone().unwrap_or(format.dates);
                    Source::Field { index, format, default: default(column).transpose()? }
                }
                None if self.generated == Some(at) => Source::NewTimeUuid(TimeUuids::from_now()),
                None => Source::Absent,
            })
        };
        self.table.columns.iter().zip(0..).map(source).collect()
    }
}

/// The schema's order, unless the file is likely to have another.
fn order_without_header<'a>(table: &'a Table, csv: &CsvOptions) -> anyhow::Result<Vec<&'a str>> {
    let (declared, of_cqlsh): (Vec<_>, _) = (table.declared.iter().map(String::as_str).collect(), table.cqlsh_order());
    let is_doubtful = table.has_added_or_dropped_columns || csv.backslashes.is_some_and(Backslashes::is_cqlsh);
    ensure!(
        !is_doubtful || declared == of_cqlsh,
        "--no-header leaves the order of the columns unclear; give --columns {} for the schema's order, or \
         --columns {} for that of cqlsh's COPY TO",
        declared.join(","),
        of_cqlsh.join(",")
    );
    Ok(declared)
}

fn find_column(table: &Table, name: &str, flag: &str) -> anyhow::Result<usize> {
    let near = || did_you_mean(name, table.column_names());
    table.find(name).with_context(|| format!("{flag}: the table has no column {name}{}", near()))
}

fn liveness(writing: &Writing, table: &Table) -> anyhow::Result<Liveness> {
    let now = jiff::Timestamp::now();
    ensure!(writing.ttl.is_none_or(|ttl| ttl.subsec_nanos() == 0), "--ttl must be whole seconds");
    let ttl = writing.ttl.map_or(table.options.default_time_to_live.into(), |ttl| ttl.as_secs());
    ensure!(
        ttl.saturating_add(now.as_second() as u64) < i32::MAX as u64,
        "a TTL of {ttl} seconds ends after 2038-01-19, the last expiry that this SSTable format holds; lower --ttl"
    );
    if let Some(micros) = writing.timestamp.filter(|micros| EPOCH_SECONDS_OR_MILLIS.contains(micros)) {
        let time = jiff::Timestamp::from_microsecond(micros)?;
        tracing::warn!("--timestamp counts microseconds, so {micros} is {time:.0}, and any later write or delete wins");
    }
    let timestamp = writing.timestamp.unwrap_or(now.as_microsecond());
    for Column { name, dropped_at, .. } in &table.columns {
        if let Some(dropped_at) = dropped_at.filter(|dropped_at| timestamp <= *dropped_at) {
            bail!("the column {name} was dropped and added again, so its values need a --timestamp after {dropped_at}");
        }
    }
    Ok(Liveness { timestamp, now: now.as_second() as i32, ttl: ttl as i32 })
}

fn read_schema(path: &Path, choice: Choice) -> anyhow::Result<Table> {
    schema::parse(&read_text(path)?, choice).with_context(|| path.display().to_string())
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_DEFINITION_BYTES + 1).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size as u64 <= MAX_DEFINITION_BYTES, "{} is larger than the limit of 16 MiB", path.display());
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
