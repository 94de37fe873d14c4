//! Compares rows with the messages of a data topic, through digests that are equal for values which mean the same.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, ensure};
use pulsar::proto::Schema;
use xxhash_rust::xxh3::xxh3_64;

use super::avro_reader::Shape;
use super::column_filter::ColumnFilter;
use super::connector_types::has_field;
use super::json_reader::read_members;
use super::output_format::OutputFormat;
use super::row::{Member, RowFormat};
use super::stored_schema::StoredSchema;
use super::{canonical, json};
use crate::table::{Key, Table, ValueColumn};

pub struct RowComparer {
    pub rows: RowFormat,
    /// The columns that the topic's schema lacks, although `--columns` did not say so.
    pub left_out: Vec<String>,
    table: Arc<Table>,
    own: Encoding,
    /// Whether a value in our own encoding is canonical as it stands.
    is_plain: bool,
}

/// How one version of a topic's schema lays a value out.
#[derive(Clone, PartialEq)]
pub struct Encoding {
    /// Each field, with the index of our member of that name.
    fields: Vec<(Shape, Option<usize>)>,
    is_own: bool,
}

/// Static values belong to the partition, so they are compared apart from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digests {
    pub regular: u64,
    pub statics: u64,
}

/// Buffers that are reused from one value to the next.
#[derive(Default)]
pub struct Scratch {
    value: Vec<u8>,
    canonical: Vec<u8>,
    spans: Vec<Range<usize>>,
}

pub struct ColumnDifference {
    pub name: String,
    pub is_static: bool,
    pub in_table: String,
    pub on_topic: String,
}

impl RowComparer {
    /// Returns `None` if neither a schema nor `output_format` tells the format. Without `columns`, the columns of the
    /// stored schema are compared.
    pub fn new(
        table: Arc<Table>,
        all: &[ValueColumn],
        stored: Option<&Schema>,
        output_format: Option<OutputFormat>,
        columns: Option<&str>,
    ) -> anyhow::Result<Option<RowComparer>> {
        let (filter, stored) =
            (ColumnFilter::new(columns)?, stored.map(|it| StoredSchema::of(it, &table)).transpose()?);
        let Some(format) = StoredSchema::agreed_format(stored.as_ref(), output_format)? else { return Ok(None) };
        let is_wanted = |name: &str| match &stored {
            Some(stored) if columns.is_none() => stored.field_names().any(|field| field == name),
            _ => filter.matches(name),
        };
        let could_have_field = |column: &&ValueColumn| column.kind.as_ref().is_some_and(|kind| has_field(kind, format));
        let names = all.iter().filter(could_have_field).map(|column| column.name.clone());
        let left_out = names.filter(|name| columns.is_none() && !is_wanted(name)).collect();
        let rows = RowFormat::new(table.clone(), all, format, is_wanted)?;
        let ours = StoredSchema::of(&rows.schema(), &table)?;
        stored.iter().try_for_each(|stored| stored.check_key(&ours, &table))?;
        // In JSON a column without a field is there as null, which the schema does not show.
        let is_plain = (format.is_avro() || all.iter().all(|column| could_have_field(&column)))
            && rows.members().iter().all(|member| {
                !member.is_static() && member.kind.as_ref().is_none_or(|kind| canonical::is_plain(kind, format))
            });
        let own = Encoding { fields: fields_of(&ours, rows.members())?, is_own: true };
        Ok(Some(RowComparer { rows, left_out, table, own, is_plain }))
    }

    /// The encoding of messages under a version of the topic's schema, or of those that name no version.
    pub fn encoding(&self, schema: Option<&Schema>) -> anyhow::Result<Encoding> {
        let Some(schema) = schema else { return Ok(Encoding { is_own: self.is_avro(), ..self.own.clone() }) };
        let stored = StoredSchema::of(schema, &self.table)?;
        ensure!(stored.format == self.rows.output_format(), "the topic also holds messages in {}", stored.format);
        let fields = fields_of(&stored, self.rows.members())?;
        Ok(Encoding { is_own: fields == self.own.fields, fields })
    }

    /// Whether a row's message has no bytes, as that of a table of counters has in Avro.
    pub fn has_empty_values(encoding: &Encoding) -> bool {
        encoding.fields.is_empty()
    }

    /// Returns `None` if the row cannot be written exactly.
    pub fn digest_row(&self, key: Key<'_>, values: Key<'_>, scratch: &mut Scratch) -> Option<Digests> {
        let mut value = std::mem::take(&mut scratch.value);
        value.clear();
        let digests =
            self.rows.write_value(key, values, &mut value).ok().and_then(|()| self.digest(&self.own, &value, scratch));
        scratch.value = value;
        digests
    }

    /// Returns `None` if the value cannot be decoded.
    pub fn digest(&self, encoding: &Encoding, value: &[u8], scratch: &mut Scratch) -> Option<Digests> {
        if self.is_plain && encoding.is_own && (self.is_avro() || !canonical::has_varying_escapes(value)) {
            return Some(Digests { regular: xxh3_64(value), statics: 0 });
        }
        let Scratch { canonical: out, spans, .. } = scratch;
        self.locate(encoding, value, spans)?;
        let mut digest = |of_statics: bool| {
            out.clear();
            out.extend((!self.is_avro()).then_some(b'{'));
            for (index, _) in self.rows.members().iter().enumerate().filter(|(_, it)| it.is_static() == of_statics) {
                self.write_member(encoding, index, &value[spans[index].clone()], out)?;
            }
            if !self.is_avro() {
                json::close(b'}', out);
            }
            Some(xxh3_64(out))
        };
        Some(Digests { regular: digest(false)?, statics: if self.is_plain { 0 } else { digest(true)? } })
    }

    /// The columns in which a row differs from a message's value. Returns `None` if that cannot be decoded.
    pub fn differences(
        &self,
        key: Key<'_>,
        values: Key<'_>,
        encoding: &Encoding,
        value: &[u8],
    ) -> Option<Vec<ColumnDifference>> {
        let mut ours = Vec::new();
        self.rows.write_value(key, values, &mut ours).ok()?;
        let columns = |encoding: &Encoding, value: &[u8]| {
            let mut spans = Vec::new();
            self.locate(encoding, value, &mut spans)?;
            let column = |(index, span): (usize, Range<usize>)| {
                let (mut bytes, mut canonical) = (&value[span], Vec::new());
                self.write_member(encoding, index, bytes, &mut canonical)?;
                let text = match encoding.shape_of(index) {
                    _ if bytes.is_empty() => "null".to_owned(),
                    Some(shape) if self.is_avro() => shape.decode(&mut bytes)?.to_string(),
                    _ => String::from_utf8_lossy(bytes).into_owned(),
                };
                Some((canonical, text))
            };
            spans.into_iter().enumerate().map(column).collect::<Option<Vec<_>>>()
        };
        let pairs = self.rows.members().iter().zip(columns(&self.own, &ours)?).zip(columns(encoding, value)?);
        let differences = pairs.filter_map(|((member, (ours, in_table)), (theirs, on_topic))| {
            (ours != theirs).then(|| ColumnDifference {
                name: member.name.clone(),
                is_static: member.is_static(),
                in_table,
                on_topic,
            })
        });
        Some(differences.collect())
    }

    /// Finds where each member is in `value`. One that it lacks gets an empty span.
    fn locate(&self, encoding: &Encoding, value: &[u8], spans: &mut Vec<Range<usize>>) -> Option<()> {
        let members = self.rows.members();
        spans.clear();
        spans.resize(members.len(), 0..0);
        let mut note = |index: Option<usize>, part: &[u8]| {
            let start = part.as_ptr().addr() - value.as_ptr().addr();
            index.into_iter().for_each(|index| spans[index] = start..start + part.len());
        };
        if self.is_avro() {
            let mut rest = value;
            encoding
                .fields
                .iter()
                .try_for_each(|(shape, index)| shape.take(&mut rest).map(|part| note(*index, part)))?;
            return rest.is_empty().then_some(());
        }
        // Members nearly always come in our order, so the search goes on from the last one found.
        let mut next = 0;
        read_members(value, |name, text| {
            let index = (next..members.len()).chain(0..next).find(|&index| members[index].name == name);
            next = index.map_or(next, |index| index + 1);
            note(index, text.as_bytes());
            Some(())
        })
    }

    fn write_member(&self, encoding: &Encoding, index: usize, mut bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let Member { label, kind: Some(kind), .. } = &self.rows.members()[index] else { return Some(()) };
        if !self.is_avro() {
            out.extend_from_slice(label);
            canonical::write_json(kind, if bytes.is_empty() { "null" } else { str::from_utf8(bytes).ok()? }, out)?;
            out.push(b',');
        } else if let Some(shape) = encoding.shape_of(index) {
            canonical::write_avro(shape, kind, &mut bytes, out)?;
        } else {
            out.push(0);
        }
        Some(())
    }

    fn is_avro(&self) -> bool {
        self.rows.output_format().is_avro()
    }
}

impl Encoding {
    fn shape_of(&self, member: usize) -> Option<&Shape> {
        let is_it = |field: &&(Shape, Option<usize>)| field.1 == Some(member);
        self.fields.get(member).filter(is_it).or_else(|| self.fields.iter().find(is_it)).map(|(shape, _)| shape)
    }
}

fn fields_of(schema: &StoredSchema, members: &[Member]) -> anyhow::Result<Vec<(Shape, Option<usize>)>> {
    let fields =
        Shape::of(&schema.value).and_then(|shape| if let Shape::Record(fields) = shape { Some(fields) } else { None });
    let fields = fields.context("the topic's schema has a type that the connector does not write")?;
    Ok(fields.into_iter().map(|(name, shape)| (shape, members.iter().position(|member| member.name == name))).collect())
}
