//! Reads Avro by a topic's own schema, as far as the connector uses Avro. `None` means that the bytes do not fit it.

use std::collections::HashMap;

use serde_json::Value;

/// How a value is laid out.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Boolean,
    Integer,
    Float,
    Double,
    String,
    Bytes,
    Nullable(Box<Shape>),
    Array(Box<Shape>),
    Map(Box<Shape>),
    Record(Vec<(String, Shape)>),
}

impl Shape {
    pub fn of(schema: &Value) -> Option<Shape> {
        Shape::parse(schema, &mut HashMap::new())
    }

    fn parse<'a>(schema: &'a Value, named: &mut HashMap<&'a str, Shape>) -> Option<Shape> {
        if let Some(union) = schema.as_array() {
            let [null, other] = &union[..] else { return None };
            return Some(Shape::Nullable(Shape::parse(other, named).filter(|_| null == "null")?.into()));
        }
        Some(match schema.as_str().or(schema["type"].as_str())? {
            "boolean" => Shape::Boolean,
            "int" | "long" => Shape::Integer,
            "float" => Shape::Float,
            "double" => Shape::Double,
            "string" => Shape::String,
            "bytes" => Shape::Bytes,
            "array" if schema.is_object() => Shape::Array(Shape::parse(&schema["items"], named)?.into()),
            "map" if schema.is_object() => Shape::Map(Shape::parse(&schema["values"], named)?.into()),
            "record" if schema.is_object() => {
                let field =
                    |field: &'a Value| Some((field["name"].as_str()?.into(), Shape::parse(&field["type"], named)?));
                let record = Shape::Record(schema["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?);
                named.insert(schema["name"].as_str()?, record.clone());
                record
            }
            name => named.get(name.rsplit('.').next()?)?.clone(),
        })
    }

    /// Takes one value off the front of `input`.
    pub fn take<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let whole = *input;
        match self {
            Shape::Boolean => return input.split_off(..1),
            Shape::Float => return input.split_off(..4),
            Shape::Double => return input.split_off(..8),
            Shape::Integer => read_long(input).map(drop)?,
            Shape::String | Shape::Bytes => read_bytes(input).map(drop)?,
            Shape::Nullable(shape) if read_is_present(input)? => shape.take(input).map(drop)?,
            Shape::Nullable(_) => {}
            Shape::Array(item) => read_items(input, |input| item.take(input).map(drop)).map(drop)?,
            Shape::Map(item) => {
                read_items(input, |input| read_bytes(input).and(item.take(input)).map(drop)).map(drop)?
            }
            Shape::Record(fields) => fields.iter().try_for_each(|(_, field)| field.take(input).map(drop))?,
        }
        Some(&whole[..whole.len() - input.len()])
    }

    /// Decodes one value for a person to read.
    pub fn decode(&self, input: &mut &[u8]) -> Option<Value> {
        let read_text = |input: &mut &[u8]| Some(String::from_utf8_lossy(read_bytes(input)?).into_owned());
        Some(match self {
            Shape::Boolean => (self.take(input)? != [0]).into(),
            Shape::Integer => read_long(input)?.into(),
            Shape::Float => f32::from_le_bytes(self.take(input)?.try_into().ok()?).into(),
            Shape::Double => f64::from_le_bytes(self.take(input)?.try_into().ok()?).into(),
            Shape::String => read_text(input)?.into(),
            Shape::Bytes => format!("0x{}", hex::encode(read_bytes(input)?)).into(),
            Shape::Nullable(shape) if read_is_present(input)? => shape.decode(input)?,
            Shape::Nullable(_) => Value::Null,
            Shape::Array(item) => {
                let mut items = Vec::new();
                read_items(input, |input| item.decode(input).map(|item| items.push(item)))?;
                items.into()
            }
            Shape::Map(item) => {
                let mut entries = serde_json::Map::new();
                read_items(input, |input| {
                    entries.insert(read_text(input)?, item.decode(input)?);
                    Some(())
                })?;
                entries.into()
            }
            Shape::Record(fields) => {
                fields.iter().map(|(name, field)| Some((name.clone(), field.decode(input)?))).collect::<Option<_>>()?
            }
        })
    }
}

#[inline]
pub fn read_long(input: &mut &[u8]) -> Option<i64> {
    prost::encoding::decode_varint(input).ok().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline]
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(read_long(input)?).ok()?;
    input.split_off(..length)
}

/// Reads the branch of a union of null and another type.
#[inline]
pub fn read_is_present(input: &mut &[u8]) -> Option<bool> {
    match input.split_off_first()? {
        0 => Some(false),
        2 => Some(true),
        _ => None,
    }
}

/// Calls `read_item` for each item in the blocks of an array or a map, and returns their number.
pub fn read_items<'a>(input: &mut &'a [u8], mut read_item: impl FnMut(&mut &'a [u8]) -> Option<()>) -> Option<u64> {
    let mut total = 0;
    loop {
        let count = match read_long(input)? {
            0 => return Some(total),
            // A negative count is followed by the block's size.
            count @ ..0 => read_long(input).map(|_| count.unsigned_abs())?,
            count => count.unsigned_abs(),
        };
        // Each of the connector's items takes a byte at least, which bounds the work that a damaged count can cause.
        (count <= input.len() as u64).then_some(())?;
        (0..count).try_for_each(|_| read_item(input))?;
        total += count;
    }
}
