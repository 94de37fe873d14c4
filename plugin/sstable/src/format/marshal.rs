//! The names that Cassandra's storage engine gives to CQL types.

use cql::{Scalar, Type, UserType};

pub const MARSHAL: &str = "org.apache.cassandra.db.marshal";

/// The name in an SSTable's header, as `AbstractType.toString` gives it.
pub fn class_name(data_type: &Type, multi_cell: bool) -> String {
    name_within(data_type, multi_cell, false)
}

/// Only the outermost frozen type says that it is frozen.
fn name_within(data_type: &Type, multi_cell: bool, in_frozen: bool) -> String {
    let inner = |one: &Type| name_within(one, false, in_frozen || !multi_cell);
    let name = match data_type {
        Type::Scalar(scalar) => return format!("{MARSHAL}.{}", scalar_class(*scalar)),
        Type::Tuple(elements) => {
            return format!("{MARSHAL}.TupleType({})", elements.iter().map(inner).collect::<Vec<_>>().join(","));
        }
        Type::Vector(element, dimension) => {
            return format!("{MARSHAL}.VectorType({} , {dimension})", name_within(element, false, in_frozen));
        }
        Type::List(element) => format!("{MARSHAL}.ListType({})", inner(element)),
        Type::Set(element) => format!("{MARSHAL}.SetType({})", inner(element)),
        Type::Map(key, value) => format!("{MARSHAL}.MapType({},{})", inner(key), inner(value)),
        Type::User(UserType { keyspace, name, fields }) => {
            let field = |(name, one): &(String, Type)| format!(",{}:{}", hex::encode(name), inner(one));
            let fields: String = fields.iter().map(field).collect();
            format!("{MARSHAL}.UserType({keyspace},{}{fields})", hex::encode(name))
        }
    };
    if multi_cell || in_frozen { name } else { format!("{MARSHAL}.FrozenType({name})") }
}

fn scalar_class(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Ascii => "AsciiType",
        Scalar::BigInt => "LongType",
        Scalar::Blob => "BytesType",
        Scalar::Boolean => "BooleanType",
        Scalar::Date => "SimpleDateType",
        Scalar::Decimal => "DecimalType",
        Scalar::Double => "DoubleType",
        Scalar::Duration => "DurationType",
        Scalar::Float => "FloatType",
        Scalar::Inet => "InetAddressType",
        Scalar::Int => "Int32Type",
        Scalar::SmallInt => "ShortType",
        Scalar::Text => "UTF8Type",
        Scalar::Time => "TimeType",
        Scalar::Timestamp => "TimestampType",
        Scalar::TimeUuid => "TimeUUIDType",
        Scalar::TinyInt => "ByteType",
        Scalar::Uuid => "UUIDType",
        Scalar::Varint => "IntegerType",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outermost_frozen_type_is_named_frozen() {
        let line = Type::Tuple(vec![Type::Scalar(Scalar::Int), Type::Scalar(Scalar::Decimal)]);
        let lines = Type::Map(Type::Scalar(Scalar::Text).into(), Type::List(line.into()).into());
        assert_eq!(
            class_name(&lines, true).replace(&format!("{MARSHAL}."), ""),
            "MapType(UTF8Type,FrozenType(ListType(TupleType(Int32Type,DecimalType))))"
        );
    }
}
