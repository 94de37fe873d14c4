//! Which column types the connector gives a field, and on which it throws.

use clap::ValueEnum;
use cql::{Scalar, Type};

use super::column_filter::ColumnFilter;
use super::composite::Place;
use super::output_format::OutputFormat;
use crate::table::ValueColumn;

/// A warning for each column that the connector leaves out because of its type, or fails on. `wanted` is its setting
/// `columns`; one that cannot be matched here is taken to match all.
pub fn connector_limits(columns: &[ValueColumn], format: OutputFormat, wanted: Option<&str>) -> Vec<String> {
    let filter = ColumnFilter::new(wanted).ok();
    let limit = |column @ ValueColumn { name, cql_type, .. }: &ValueColumn| {
        let works_in = |format: &OutputFormat| {
            column.kind.as_ref().is_some_and(|kind| has_field(kind, *format) && !throws_on(kind, *format))
        };
        let other = OutputFormat::value_variants().iter().find(|other| works_in(other));
        match &column.kind {
            _ if works_in(&format) => None,
            Some(kind) if has_field(kind, format) => Some(format!(
                "the connector fails on column {name} ({cql_type}) in {format}, so the first event of a row with a value \
                 there will stop it. Leave the column out with the connector's setting columns{}",
                other.map_or(String::new(), |other| format!(", or set its outputFormat to {other}"))
            )),
            _ => Some(format!(
                "the connector gives column {name} ({cql_type}) no field in {format}, so its values do not reach the \
                 data topic. {}",
                match other {
                    Some(other) => format!("Its outputFormat {other} has them"),
                    None =>
                        "No setting changes that; consumers must read them from Cassandra, by each message's key".into(),
                }
            )),
        }
    };
    columns
        .iter()
        .filter(|column| filter.as_ref().is_none_or(|it| it.matches(&column.name)))
        .filter_map(limit)
        .collect()
}

pub fn has_field(kind: &Type, format: OutputFormat) -> bool {
    format.is_avro() || !matches!(kind, Type::Tuple(_) | Type::Vector(..))
}

/// Whether the connector throws when a column of this type holds a value.
pub fn throws_on(kind: &Type, format: OutputFormat) -> bool {
    !Converter { is_avro: format.is_avro() }.converts(kind, Place::Column)
}

/// The connector converts columns and the fields of user types by their CQL type. What lies deeper it hands to Avro or
/// Jackson as the driver's own objects, of which those take only some.
#[derive(Clone, Copy)]
struct Converter {
    is_avro: bool,
}

impl Converter {
    fn converts(self, kind: &Type, place: Place) -> bool {
        let is_marshalled = place == Place::Column || !self.is_avro;
        match kind {
            Type::Scalar(_) => true,
            Type::List(element) | Type::Set(element) => self.takes_element(element, is_marshalled),
            Type::Vector(element, _) => !self.is_avro || self.takes_element(element, false),
            Type::Map(key, value) => {
                !matches!(**key, Type::Scalar(Scalar::Blob) | Type::User(_) | Type::Tuple(_) | Type::Vector(..))
                    && self.takes_object(value, is_marshalled)
            }
            Type::Tuple(_) => !self.is_avro || place == Place::UserField || self.takes_object(kind, true),
            Type::User(user) => user.fields.iter().all(|(_, field)| self.converts(field, Place::UserField)),
        }
    }

    fn takes_element(self, kind: &Type, is_marshalled: bool) -> bool {
        match kind {
            Type::User(_) => self.converts(kind, Place::Element),
            Type::List(element) | Type::Set(element) => self.takes_element(element, false),
            _ => self.takes_object(kind, is_marshalled),
        }
    }

    /// Marshalling turns a timestamp into a number and a tuple into a record, but only at the first level.
    fn takes_object(self, kind: &Type, is_marshalled: bool) -> bool {
        use Scalar::*;
        match kind {
            Type::Scalar(Date | Time) | Type::User(_) | Type::Vector(..) => false,
            Type::Scalar(Timestamp) => is_marshalled,
            Type::Scalar(Inet) => !self.is_avro,
            Type::Scalar(TinyInt | SmallInt | Varint | Decimal | Duration) => self.is_avro,
            Type::Scalar(_) => true,
            Type::List(element) | Type::Set(element) => self.is_avro && self.takes_object(element, false),
            Type::Map(_, value) => self.takes_object(value, false),
            Type::Tuple(fields) => {
                let takes =
                    |field| !matches!(field, &Type::Scalar(TinyInt | SmallInt)) && self.takes_object(field, true);
                is_marshalled && fields.iter().all(takes)
            }
        }
    }
}
