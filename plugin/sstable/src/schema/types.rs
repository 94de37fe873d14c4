//! CQL types, and what Cassandra's storage engine calls them.

use cql::Scalar;

pub const MARSHAL: &str = "org.apache.cassandra.db.marshal";

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Scalar(Scalar),
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Tuple(Vec<Type>),
    User(UserType),
    Vector(Box<Type>, usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct UserType {
    pub keyspace: String,
    pub name: String,
    pub fields: Vec<(String, Type)>,
}

impl Type {
    /// The width of the types that an SSTable stores without a length. Not every type of one width is among them.
    pub fn fixed_width(&self) -> Option<usize> {
        match self {
            Type::Scalar(Scalar::Boolean) => Some(1),
            Type::Scalar(Scalar::Int | Scalar::Float) => Some(4),
            Type::Scalar(Scalar::BigInt | Scalar::Double | Scalar::Timestamp) => Some(8),
            Type::Scalar(Scalar::Uuid | Scalar::TimeUuid) => Some(16),
            Type::Vector(element, dimension) => element.fixed_width()?.checked_mul(*dimension),
            _ => None,
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Type::Scalar(scalar) if scalar.is_text())
    }

    pub fn contains(&self, wanted: Scalar) -> bool {
        match self {
            Type::Scalar(scalar) => *scalar == wanted,
            Type::List(element) | Type::Set(element) | Type::Vector(element, _) => element.contains(wanted),
            Type::Map(key, value) => key.contains(wanted) || value.contains(wanted),
            Type::Tuple(elements) => elements.iter().any(|element| element.contains(wanted)),
            Type::User(user) => user.fields.iter().any(|(_, field)| field.contains(wanted)),
        }
    }

    /// The name in an SSTable's header, as `AbstractType.toString` gives it.
    pub fn class_name(&self, multi_cell: bool) -> String {
        self.name_within(multi_cell, false)
    }

    /// Only the outermost frozen type says that it is frozen.
    fn name_within(&self, multi_cell: bool, in_frozen: bool) -> String {
        let inner = |one: &Type| one.name_within(false, in_frozen || !multi_cell);
        let name = match self {
            Type::Scalar(scalar) => return format!("{MARSHAL}.{}", scalar_class(*scalar)),
            Type::Tuple(elements) => {
                return format!("{MARSHAL}.TupleType({})", elements.iter().map(inner).collect::<Vec<_>>().join(","));
            }
            Type::Vector(element, dimension) => {
                return format!("{MARSHAL}.VectorType({} , {dimension})", element.name_within(false, in_frozen));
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
