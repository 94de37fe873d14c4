//! Seeded random types and values. It shares no code with the tool.

use fastrand::Rng;

const SCALARS: &str = "ascii bigint blob boolean date decimal double float inet int smallint text time timestamp \
    timeuuid tinyint uuid varint duration";

#[derive(Clone, Debug)]
pub enum Type {
    Scalar(&'static str),
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Tuple(Vec<Type>),
    User(String, Vec<Type>),
    Vector(Box<Type>, usize),
}

/// One value in each of its notations.
#[derive(Clone, Debug)]
pub struct Value {
    pub cql: String,
    json: String,
    /// As a CSV field.
    pub field: String,
}

impl Value {
    pub fn bare(text: impl ToString) -> Value {
        let text = text.to_string();
        Value { cql: text.clone(), json: json_string(&text), field: text }
    }

    pub fn quoted(text: &str) -> Value {
        Value { cql: format!("'{}'", text.replace('\'', "''")), ..Value::bare(text) }
    }
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn scalars(only_ordered: bool) -> Vec<Type> {
    SCALARS.split_whitespace().filter(|name| !only_ordered || *name != "duration").map(Type::Scalar).collect()
}

fn field_name(index: usize) -> &'static str {
    ["z", "\"Mixed Case\"", "a"][index]
}

impl Type {
    /// As a key or an element must be declared.
    pub fn frozen(&self) -> String {
        match self {
            Type::Scalar(_) | Type::Vector(..) => self.unfrozen(),
            _ => format!("frozen<{}>", self.unfrozen()),
        }
    }

    pub fn unfrozen(&self) -> String {
        match self {
            Type::Scalar(name) => (*name).to_owned(),
            Type::List(element) => format!("list<{}>", element.frozen()),
            Type::Set(element) => format!("set<{}>", element.frozen()),
            Type::Map(key, value) => format!("map<{}, {}>", key.frozen(), value.frozen()),
            Type::Tuple(all) => format!("tuple<{}>", all.iter().map(Type::frozen).collect::<Vec<_>>().join(", ")),
            Type::User(name, _) => name.clone(),
            Type::Vector(element, dimension) => format!("vector<{}, {dimension}>", element.frozen()),
        }
    }
}

pub struct Generator {
    pub rng: Rng,
    has_vectors: bool,
    /// Cassandra 3.11 takes no literal of a user type for a descending column.
    pub has_descending_user_types: bool,
    /// What follows `CREATE TYPE KEYSPACE.` for each user type made so far.
    pub user_types: Vec<String>,
}

impl Generator {
    pub fn new(seed: u64, cassandra_version: &str) -> Generator {
        Generator {
            rng: Rng::with_seed(seed),
            has_vectors: cassandra_version >= "5",
            has_descending_user_types: cassandra_version >= "4",
            user_types: Vec::new(),
        }
    }

    pub fn data_type(&mut self, depth: u32, ordered: bool) -> Type {
        match self.rng.u8(..12) {
            kind @ ..6 if depth > 0 => self.container(kind, depth - 1, ordered),
            _ => self.rng.choice(scalars(ordered)).unwrap(),
        }
    }

    /// `kind` is from 0 to 5.
    pub fn container(&mut self, kind: u8, depth: u32, ordered: bool) -> Type {
        let several =
            |this: &mut Self| (0..this.rng.usize(2..=3)).map(|_| this.data_type(depth, ordered)).collect::<Vec<_>>();
        match kind {
            0 => Type::Set(self.data_type(depth, true).into()),
            1 => Type::Map(self.data_type(depth, true).into(), self.data_type(depth, ordered).into()),
            2 => Type::Tuple(several(self)),
            3 => {
                // sstableloader 5.0.9 streams nothing to a cluster in which a user type holds a vector.
                let had_vectors = std::mem::take(&mut self.has_vectors);
                let (fields, name) = (several(self), format!("u{}", self.user_types.len()));
                self.has_vectors = had_vectors;
                let declared: Vec<_> =
                    fields.iter().zip(0..).map(|(one, at)| format!("{} {}", field_name(at), one.frozen())).collect();
                self.user_types.push(format!("{name} ({})", declared.join(", ")));
                Type::User(name, fields)
            }
            4 if self.has_vectors => {
                Type::Vector(Type::Scalar(self.rng.choice(["float", "varint"]).unwrap()).into(), self.rng.usize(1..4))
            }
            _ => Type::List(self.data_type(depth, ordered).into()),
        }
    }

    pub fn value(&mut self, data_type: &Type) -> Value {
        let count = self.rng.usize(..5);
        let (brackets, items): (_, Vec<Value>) = match data_type {
            Type::Scalar(name) => return self.scalar(name),
            Type::List(element) => ("[][]", (0..count).map(|_| self.value(element)).collect()),
            Type::Set(element) => ("{}[]", (0..count).map(|_| self.value(element)).collect()),
            Type::Vector(element, dimension) => ("[][]", (0..*dimension).map(|_| self.value(element)).collect()),
            Type::Tuple(all) => ("()[]", all.iter().map(|element| self.nullable(element)).collect()),
            Type::User(_, all) => {
                let name = |at| Value::bare(field_name(at));
                ("{}{}", all.iter().enumerate().rev().map(|(at, one)| entry(&name(at), &self.nullable(one))).collect())
            }
            Type::Map(key, value) => {
                // Two spellings of a container can be one key, which the tool refuses. Cassandra takes a nested `{}`
                // for a set, and fails.
                let count = if matches!(**key, Type::Scalar(_)) { count + 1 } else { 1 };
                let mut keys: Vec<_> = (0..count).map(|_| self.value(key)).collect();
                keys.sort_by(|a, b| a.cql.cmp(&b.cql));
                keys.dedup_by(|a, b| a.cql == b.cql);
                ("{}{}", keys.iter().map(|key| entry(key, &self.value(value))).collect())
            }
        };
        let join = |at: usize, part: fn(&Value) -> &str| {
            format!(
                "{}{}{}",
                &brackets[at..=at],
                items.iter().map(part).collect::<Vec<_>>().join(", "),
                &brackets[at + 1..at + 2]
            )
        };
        let (cql, json) = (join(0, |item| &item.cql), join(2, |item| &item.json));
        Value { field: if self.rng.bool() { cql.clone() } else { json.clone() }, cql, json }
    }

    fn nullable(&mut self, data_type: &Type) -> Value {
        if self.rng.u8(..5) == 0 {
            Value { json: "null".to_owned(), ..Value::bare("null") }
        } else {
            self.value(data_type)
        }
    }

    /// Small values come often, so that keys repeat and differ late. Each value has one spelling.
    fn scalar(&mut self, name: &str) -> Value {
        let rng = &mut self.rng;
        let mut integer = |bits: u32| rng.i128(..) >> (128 - bits) >> rng.u32(..bits);
        match name {
            "tinyint" => Value::bare(integer(8)),
            "smallint" => Value::bare(integer(16)),
            "int" => Value::bare(integer(32)),
            "bigint" => Value::bare(integer(64)),
            "varint" => Value::bare(integer(100)),
            "decimal" => Value::bare(format!("{}7E{}", integer(80), integer(5))),
            "float" | "double" => {
                let number = format!("{}.5E{}", integer(12), integer(5).max(0));
                Value::bare(pick(rng, &[&number, &number, &number, "NaN", "Infinity", "-Infinity", "-0.0", "0.0"]))
            }
            "boolean" => Value::bare(rng.bool()),
            "duration" => Value::bare(format!("{}mo{}d{}ns", integer(20), rng.u8(..), rng.u64(..1 << 62))),
            "blob" => Value::bare(format!("0x{}", repeat(rng, &["00", "01", "7f", "80", "ff"]))),
            "ascii" => Value::quoted(&repeat(rng, &["a", "B", " ", "~", ",", "\""])),
            "text" => Value::quoted(&repeat(rng, &["a", "é", "\u{ffff}", "😀", "'", "\"", "\\", "\n", ";", " ", "}"])),
            "date" => Value::quoted(&date(rng)),
            "time" => Value::quoted(&format!("{}.{:09}", time(rng), rng.u32(..1_000_000_000))),
            "timestamp" => Value::quoted(&format!("{} {}.{:03}+0530", date(rng), time(rng), rng.u32(..1000))),
            "inet" if rng.bool() => Value::quoted(&format!("{}.0.0.{}", rng.u8(..), rng.u8(..))),
            "inet" => Value::quoted(&format!("{:x}::{:x}", rng.u16(..), rng.u16(..))),
            _ => {
                let version = if name == "timeuuid" { "1" } else { pick(rng, &["1", "1", "4", "7"]) };
                let [a, b, c, d] = [(); 4].map(|()| pick(rng, &["00", "7f", "80", "ff"]));
                Value::bare(format!("{a}000000-00{b}-{version}000-{c}00-{d}0000000000"))
            }
        }
    }
}

fn entry(key: &Value, value: &Value) -> Value {
    let json_key = if key.json.starts_with('"') { key.json.clone() } else { json_string(&key.json) };
    Value {
        cql: format!("{}: {}", key.cql, value.cql),
        json: format!("{json_key}:{}", value.json),
        field: String::new(),
    }
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn repeat(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..5)).map(|_| pick(rng, pieces)).collect()
}

fn date(rng: &mut Rng) -> String {
    format!("{}-{:02}-{:02}", rng.u32(1600..2400), rng.u32(1..=12), rng.u32(1..=28))
}

fn time(rng: &mut Rng) -> String {
    format!("{:02}:{:02}:{:02}", rng.u32(..24), rng.u32(..60), rng.u32(..60))
}
