//! A table's column families and their garbage collection rules, as a pickle of the classes of Google's Python client.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use bytes::BufMut;
use serde::{Deserialize, Serialize};

use super::pickle::{Id, Pickle, Value, op};

pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Rules can be shared, so a small file can stand for a huge tree.
const MAX_RULES: usize = 100_000;

const MODULE: &str = "google.cloud.bigtable.column_family";
const MAX_VERSIONS: &str = "MaxVersionsGCRule";
const MAX_AGE: &str = "MaxAgeGCRule";
const UNION: &str = "GCRuleUnion";
const INTERSECTION: &str = "GCRuleIntersection";
const TIMEDELTA: (&str, &str) = ("datetime", "timedelta");
const ALLOWED: [(&str, &str); 5] =
    [(MODULE, MAX_VERSIONS), (MODULE, MAX_AGE), (MODULE, UNION), (MODULE, INTERSECTION), TIMEDELTA];
/// The microseconds in each argument of a `timedelta`.
const TIME_UNITS: [i64; 3] = [86_400_000_000, 1_000_000, 1];

pub type Families = BTreeMap<String, Option<Rule>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    MaxVersions(i32),
    MaxAgeMicros(i64),
    Union(Vec<Rule>),
    Intersection(Vec<Rule>),
}

pub fn decode(bytes: &[u8]) -> anyhow::Result<Families> {
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {MAX_BYTES} bytes");
    let (pickle, root) = Pickle::parse(bytes, &ALLOWED)?;
    let (mut families, mut rules) = (Families::new(), 0);
    for &[name, value] in pickle.dict(root)? {
        let has_rule = !matches!(pickle.values[value], Value::None);
        let rule = has_rule.then(|| rule(&pickle, value, 0, &mut rules)).transpose()?;
        ensure!(families.insert(pickle.text(name)?.to_owned(), rule).is_none(), "it names a family twice");
    }
    Ok(families)
}

fn rule(pickle: &Pickle, id: Id, depth: usize, rules: &mut usize) -> anyhow::Result<Rule> {
    *rules += 1;
    ensure!(depth < MAX_DEPTH, "its rules nest more than {MAX_DEPTH} deep");
    ensure!(*rules <= MAX_RULES, "it has more than {MAX_RULES} rules");
    let Value::Object { class, contents } = pickle.values[id] else { bail!("a rule was expected") };
    let &[[name, value]] = pickle.dict(contents)? else { bail!("a {class} must have one attribute") };
    let mut members = || -> anyhow::Result<Vec<Rule>> {
        pickle.list(value)?.iter().map(|&member| rule(pickle, member, depth + 1, rules)).collect()
    };
    Ok(match (class, pickle.text(name)?) {
        (MAX_VERSIONS, "max_num_versions") => Rule::MaxVersions(pickle.integer(value)?.try_into()?),
        (MAX_AGE, "max_age") => Rule::MaxAgeMicros(micros(pickle, value)?),
        (UNION, "rules") => Rule::Union(members()?),
        (INTERSECTION, "rules") => Rule::Intersection(members()?),
        (_, name) => bail!("a {class} has the unknown attribute {name:?}"),
    })
}

fn micros(pickle: &Pickle, id: Id) -> anyhow::Result<i64> {
    let Value::Object { class: "timedelta", contents } = pickle.values[id] else { bail!("a timedelta was expected") };
    let mut total = 0;
    for (&amount, unit) in pickle.list(contents)?.iter().zip(TIME_UNITS) {
        total += i128::from(pickle.integer(amount)?) * i128::from(unit);
    }
    i64::try_from(total).ok().filter(|&total| total >= 0).context("an age is out of range")
}

/// Protocol 2, which every Python reads.
pub fn encode(families: &Families) -> Vec<u8> {
    let mut out = vec![op::PROTO, 2, op::EMPTY_DICT];
    for (name, rule) in families {
        put_text(&mut out, name);
        match rule {
            Some(rule) => put_rule(&mut out, rule),
            None => out.push(op::NONE),
        }
        out.push(op::SETITEM);
    }
    out.push(op::STOP);
    out
}

fn put_rule(out: &mut Vec<u8>, rule: &Rule) {
    let (class, attribute) = match rule {
        Rule::MaxVersions(_) => (MAX_VERSIONS, "max_num_versions"),
        Rule::MaxAgeMicros(_) => (MAX_AGE, "max_age"),
        Rule::Union(_) => (UNION, "rules"),
        Rule::Intersection(_) => (INTERSECTION, "rules"),
    };
    put_class(out, (MODULE, class));
    out.extend([op::EMPTY_TUPLE, op::NEWOBJ, op::EMPTY_DICT]);
    put_text(out, attribute);
    match rule {
        Rule::MaxVersions(count) => put_integer(out, *count),
        Rule::MaxAgeMicros(micros) => {
            put_class(out, TIMEDELTA);
            let mut rest = *micros;
            for unit in TIME_UNITS {
                put_integer(out, (rest / unit) as i32);
                rest %= unit;
            }
            out.extend([op::TUPLE3, op::REDUCE]);
        }
        Rule::Union(members) | Rule::Intersection(members) => {
            out.extend([op::EMPTY_LIST, op::MARK]);
            members.iter().for_each(|member| put_rule(out, member));
            out.push(op::APPENDS);
        }
    }
    out.extend([op::SETITEM, op::BUILD]);
}

fn put_class(out: &mut Vec<u8>, (module, name): (&str, &str)) {
    out.push(op::GLOBAL);
    out.extend(format!("{module}\n{name}\n").bytes());
}

fn put_integer(out: &mut Vec<u8>, integer: i32) {
    out.push(op::BININT);
    out.put_i32_le(integer);
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.push(op::BINUNICODE);
    out.put_u32_le(text.len() as u32);
    out.extend(text.bytes());
}
