//! The tree of CQL types: scalars, and the types that are built from others.

use crate::Scalar;

/// A CQL type. Whether it is frozen is a property of the column, because frozen values are serialized the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Scalar(Scalar),
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Tuple(Vec<Type>),
    User(UserType),
    /// The type of the elements, and their number.
    Vector(Box<Type>, usize),
}

/// A user-defined type (UDT).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserType {
    pub keyspace: String,
    pub name: String,
    /// Each field's name and type, in the order of serialization.
    pub fields: Vec<(String, Type)>,
}

impl Type {
    /// The width of a value, for the types that Cassandra stores without a length in vectors and SSTables. Some types
    /// of one width, such as `smallint` and `date`, are stored with a length all the same.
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

    /// Whether this type is the scalar, or holds it at any depth.
    pub fn contains(&self, wanted: Scalar) -> bool {
        match self {
            Type::Scalar(scalar) => *scalar == wanted,
            Type::List(element) | Type::Set(element) | Type::Vector(element, _) => element.contains(wanted),
            Type::Map(key, value) => key.contains(wanted) || value.contains(wanted),
            Type::Tuple(elements) => elements.iter().any(|element| element.contains(wanted)),
            Type::User(user) => user.fields.iter().any(|(_, field)| field.contains(wanted)),
        }
    }
}
