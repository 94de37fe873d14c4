//! Picks one table from the statements, resolves its types and refuses what no SSTable of ours can hold.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::str::FromStr;

use cql::{Scalar, Type, UserType};
use engine::did_you_mean;

use super::catalog::{Catalog, Entry};
use super::lexer::is_in_word;
use super::parser::MAX_NESTING;
use super::statement::{CreateTable, CreateType, Definition, TypeName};
use super::{Column, Error, Kind, Table, TableOptions};

/// User types that each use the one before twice would otherwise expand without bound.
const MAX_TYPE_PARTS: usize = 100_000;

/// Picks a table where the schema has several, or names its keyspace where the schema does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choice<'a> {
    pub keyspace: Option<&'a str>,
    pub table: Option<&'a str>,
}

pub fn table(catalog: &Catalog, choice: Choice) -> Result<Table, Error> {
    let entry = choose(&catalog.tables, choice)?;
    let create = entry.definition.as_ref().map_err(Error::clone)?;
    let refuse = |problem: &str| Error::at(create.line, problem);
    let name = create.name.name.clone();
    let keyspace = create.name.keyspace.as_deref().or(choice.keyspace);
    let keyspace =
        keyspace.ok_or_else(|| refuse("the table has no keyspace; write KEYSPACE.TABLE or give --keyspace"))?;
    if keyspace.is_empty() || !keyspace.chars().chain(name.chars()).all(is_in_word) {
        return Err(refuse("keyspace and table names hold only letters, digits and underscores"));
    }
    if create.compact_storage {
        return Err(refuse("COMPACT STORAGE tables have another file layout, which is not supported"));
    }

    let in_keyspace = |one: &&Entry<CreateType>| one.name.keyspace.as_ref().is_none_or(|other| other == keyspace);
    let user_types = catalog.types.iter().filter(in_keyspace).map(|one| (one.name.name.as_str(), one)).collect();
    let mut resolver = Resolver { keyspace, user_types, parts: 0 };
    let column = |(definition, kind): (&Definition, Kind)| {
        let at_column = |problem| Error::at(definition.line, format!("column {}: {problem}", definition.name));
        resolver.column(definition, kind, entry.dropped_at.get(&definition.name).copied()).map_err(at_column)
    };
    let columns = arrange(create).map_err(|problem| refuse(&problem))?.into_iter().map(column);
    let options = options(create).map_err(|problem| refuse(&problem))?;
    let declared = create.columns.iter().map(|column| column.name.clone()).collect();
    Ok(Table {
        keyspace: keyspace.to_owned(),
        name,
        columns: columns.collect::<Result<_, _>>()?,
        declared,
        has_added_or_dropped_columns: entry.has_added_or_dropped_columns,
        options,
    })
}

fn choose<'a>(tables: &'a [Entry<CreateTable>], choice: Choice) -> Result<&'a Entry<CreateTable>, Error> {
    let matching = |same: fn(&str, &str) -> bool| -> Vec<&Entry<CreateTable>> {
        let fits =
            |name: Option<&str>, typed: Option<&str>| name.zip(typed).is_none_or(|(name, typed)| same(name, typed));
        let is_chosen = |table: &&Entry<CreateTable>| {
            fits(table.name.keyspace.as_deref(), choice.keyspace) && fits(Some(&table.name.name), choice.table)
        };
        tables.iter().filter(is_chosen).collect()
    };
    let exact = matching(|name, typed| name == typed);
    let found = if exact.is_empty() { matching(|name, typed| name == typed.to_lowercase()) } else { exact };
    let full_name = |table: &Entry<CreateTable>| match &table.name.keyspace {
        Some(keyspace) => format!("{keyspace}.{}", table.name.name),
        None => table.name.name.clone(),
    };
    let all = tables.iter().map(full_name).collect::<Vec<_>>().join(", ");
    match found[..] {
        [table] => Ok(table),
        [] if tables.is_empty() => Err(Error("there is no CREATE TABLE statement".to_owned())),
        [] => Err(Error(format!("the table asked for is not there; the schema has {all}"))),
        _ => Err(Error(format!("there are several tables; choose one with --table and --keyspace: {all}"))),
    }
}

/// The columns with their kinds, the primary key first.
fn arrange(create: &CreateTable) -> Result<Vec<(&Definition, Kind)>, String> {
    let mut unused = HashMap::new();
    if let Some(twice) = create.columns.iter().find_map(|column| unused.insert(&column.name, column)) {
        return Err(format!("the column {} is declared twice", twice.name));
    }
    if create.partition_key.is_empty() {
        return Err("the table has no PRIMARY KEY".to_owned());
    }
    if !create.order.iter().map(|order| &order.column).eq(create.clustering.iter().take(create.order.len())) {
        return Err("CLUSTERING ORDER BY must name the clustering columns, in the key's order".to_owned());
    }

    let descending = |index: usize| create.order.get(index).is_some_and(|order| order.descending);
    let partition = create.partition_key.iter().map(|name| (name, Kind::Partition));
    let clustering =
        create.clustering.iter().zip(0..).map(|(name, at)| (name, Kind::Clustering { descending: descending(at) }));
    let mut columns = Vec::new();
    for (name, kind) in partition.chain(clustering) {
        let column = unused.remove(name).filter(|column| !column.is_static);
        columns.push((column.ok_or(format!("the key's column {name} is undeclared, static or named twice"))?, kind));
    }
    for column in create.columns.iter().filter(|column| unused.contains_key(&column.name)) {
        if column.is_static && create.clustering.is_empty() {
            return Err(format!("the static column {} needs a clustering column in the key", column.name));
        }
        columns.push((column, if column.is_static { Kind::Static } else { Kind::Regular }));
    }
    Ok(columns)
}

fn options(create: &CreateTable) -> Result<TableOptions, String> {
    fn number<T: FromStr + PartialOrd>(
        create: &CreateTable,
        name: &str,
        valid: RangeInclusive<T>,
    ) -> Result<Option<T>, String> {
        let Some(text) = create.options.get(name) else { return Ok(None) };
        text.parse().ok().filter(|value| valid.contains(value)).map(Some).ok_or(format!("{name} cannot be {text:?}"))
    }
    Ok(TableOptions {
        default_time_to_live: number(create, "default_time_to_live", 0..=u32::MAX)?.unwrap_or(0),
        bloom_filter_fp_chance: number(create, "bloom_filter_fp_chance", 1e-9..=1.0)?.unwrap_or(0.01),
        min_index_interval: number(create, "min_index_interval", 1..=1 << 30)?.unwrap_or(128),
    })
}

struct Resolver<'a> {
    keyspace: &'a str,
    user_types: HashMap<&'a str, &'a Entry<CreateType>>,
    parts: usize,
}

impl Resolver<'_> {
    fn column(&mut self, definition: &Definition, kind: Kind, dropped_at: Option<i64>) -> Result<Column, String> {
        let written = &definition.type_name;
        let data_type = self.resolve(written, 0)?;
        let multi_cell = matches!(data_type, Type::List(_) | Type::Set(_) | Type::Map(..) | Type::User(_))
            && (written.is_user_type || written.name != "frozen");
        let column = Column { name: definition.name.clone(), kind, data_type, multi_cell, dropped_at };
        if column.is_key() && multi_cell {
            return Err("a collection or user type in the primary key must be frozen".to_owned());
        }
        if column.is_key() {
            check_ordered(&column.data_type)?;
        }
        Ok(column)
    }

    fn resolve(&mut self, written: &TypeName, depth: usize) -> Result<Type, String> {
        self.parts += 1;
        if depth > MAX_NESTING {
            return Err(format!("types nest deeper than the limit of {MAX_NESTING}"));
        }
        if self.parts > MAX_TYPE_PARTS {
            return Err(format!("the table's types have more than the limit of {MAX_TYPE_PARTS} parts"));
        }
        let built_in = if written.is_user_type { "" } else { written.name.as_str() };
        let mut inner = |one| self.resolve(one, depth + 1);
        match (built_in, &written.parameters[..]) {
            ("frozen", [one]) => self.resolve(one, depth),
            ("list", [element]) => Ok(Type::List(inner(element)?.into())),
            ("set", [element]) => Ok(Type::Set(inner(element).and_then(ordered)?.into())),
            ("map", [key, value]) => Ok(Type::Map(inner(key).and_then(ordered)?.into(), inner(value)?.into())),
            ("tuple", elements @ [_, ..]) => Ok(Type::Tuple(elements.iter().map(inner).collect::<Result<_, _>>()?)),
            ("vector", [element, dimension]) => match dimension.name.parse() {
                Ok(dimension @ 1..) => Ok(Type::Vector(inner(element)?.into(), dimension)),
                _ => Err(format!("a vector cannot have {} dimensions", dimension.name)),
            },
            ("counter", []) => Err("a counter is a sum of increments that the nodes keep, and no file can set it; \
                 use UPDATE statements"
                .to_owned()),
            (_, []) => match Scalar::from_name(built_in) {
                Some(scalar) => Ok(Type::Scalar(scalar)),
                None => self.user_type(&written.name, depth),
            },
            (_, parameters) => Err(format!("there is no type {} with {} parameters", written.name, parameters.len())),
        }
    }

    fn user_type(&mut self, name: &str, depth: usize) -> Result<Type, String> {
        let Some(&entry) = self.user_types.get(name) else {
            let near = did_you_mean(name, Scalar::ALL.map(Scalar::name).iter().chain(self.user_types.keys()));
            return Err(format!("the type {name} is not built in, and the schema has no CREATE TYPE for it{near}"));
        };
        let create = entry.definition.as_ref().map_err(Error::to_string)?;
        let mut names = HashSet::new();
        if !create.fields.iter().all(|field| names.insert(&field.name)) || names.len() > i16::MAX as usize {
            return Err(format!("the type {name} has two fields of one name, or too many fields"));
        }
        let field = |field: &Definition| Ok((field.name.clone(), self.resolve(&field.type_name, depth + 1)?));
        let fields = create.fields.iter().map(field).collect::<Result<_, String>>()?;
        Ok(Type::User(UserType { keyspace: self.keyspace.to_owned(), name: name.to_owned(), fields }))
    }
}

fn ordered(data_type: Type) -> Result<Type, String> {
    check_ordered(&data_type).map(|()| data_type)
}

fn check_ordered(data_type: &Type) -> Result<(), String> {
    match data_type.contains(Scalar::Duration) {
        true => Err("durations have no order, so they cannot be in a key or a set".to_owned()),
        false => Ok(()),
    }
}
