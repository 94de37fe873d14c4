//! The tables and types as they are after a file's statements have been applied in order.

use std::collections::BTreeMap;

use super::Error;
use super::statement::{Alter, Change, CreateTable, CreateType, Definition, Name, Statement};

#[derive(Default)]
pub struct Catalog {
    pub tables: Vec<Entry<CreateTable>>,
    pub types: Vec<Entry<CreateType>>,
}

pub struct Entry<T> {
    pub name: Name,
    /// An `ALTER` that cannot be applied matters only if its table or type is used.
    pub definition: Result<T, Error>,
    /// The latest known time at which each column was dropped, in microseconds.
    pub dropped_at: BTreeMap<String, i64>,
    pub has_added_or_dropped_columns: bool,
    /// This is false while the file has only altered the name.
    pub is_created: bool,
}

impl Catalog {
    pub fn of(statements: Vec<Statement>) -> Catalog {
        let mut catalog = Catalog::default();
        for statement in statements {
            match statement {
                Statement::CreateTable(table) => create(&mut catalog.tables, table.name.clone(), table),
                Statement::CreateType(user) => create(&mut catalog.types, user.name.clone(), user),
                Statement::AlterTable(statement) => alter(&mut catalog.tables, statement, change_table),
                Statement::AlterType(statement) => alter(&mut catalog.types, statement, change_type),
                Statement::DropTable(name) => catalog.tables.retain(|table| !table.name.matches(&name)),
                Statement::DropType(name) => catalog.types.retain(|user| !user.name.matches(&name)),
            }
        }
        catalog.tables.retain(|table| table.is_created);
        catalog
    }
}

impl<T> Entry<T> {
    fn new(name: Name, definition: Result<T, Error>) -> Entry<T> {
        let (is_created, dropped_at) = (definition.is_ok(), BTreeMap::new());
        Entry { name, definition, dropped_at, has_added_or_dropped_columns: false, is_created }
    }
}

/// As in Cassandra, a second `CREATE` of one name changes nothing.
fn create<T>(entries: &mut Vec<Entry<T>>, name: Name, definition: T) {
    match entries.iter_mut().find(|entry| entry.name == name || (!entry.is_created && entry.name.matches(&name))) {
        Some(entry) => entry.is_created = true,
        None => entries.push(Entry::new(name, Ok(definition))),
    }
}

fn alter<T>(entries: &mut Vec<Entry<T>>, statement: Alter, apply: fn(&mut T, Change) -> Result<(), Misfit>) {
    let Alter { name, line, changes, is_conditional } = statement;
    let exact = entries.iter().position(|entry| entry.name == name);
    let Some(index) = exact.or_else(|| entries.iter().position(|entry| entry.name.matches(&name))) else {
        let problem = Error::at(line, format!("{} is altered before it is created", name.name));
        return entries.push(Entry::new(name, Err(problem)));
    };
    let entry = &mut entries[index];
    for change in changes {
        let Ok(definition) = &mut entry.definition else { return };
        entry.has_added_or_dropped_columns |= matches!(change, Change::Add(_) | Change::Drop { .. });
        if let Change::Drop { name, timestamp: Some(timestamp) } = &change {
            entry.dropped_at.insert(name.clone(), *timestamp);
        }
        match apply(definition, change) {
            Err(Misfit::Exists(_) | Misfit::Missing(_)) if is_conditional => {}
            Err(misfit) => entry.definition = Err(Error::at(line, format!("cannot alter {}: {misfit}", name.name))),
            Ok(()) => {}
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Misfit {
    #[error("it already has {0}")]
    Exists(String),
    #[error("it has no {0}")]
    Missing(String),
    #[error("{0} is part of the primary key")]
    InKey(String),
    #[error("a type's fields can only be added, renamed or given another type")]
    NotForTypes,
}

fn change_table(table: &mut CreateTable, change: Change) -> Result<(), Misfit> {
    let mut key = table.partition_key.iter_mut().chain(&mut table.clustering);
    match &change {
        Change::SetOption { name, value } => drop(table.options.insert(name.clone(), value.clone())),
        Change::Drop { name, .. } if key.any(|column| column == name) => return Err(Misfit::InKey(name.clone())),
        Change::Drop { name, .. } => drop(table.columns.remove(position(&table.columns, name)?)),
        Change::Rename { from, to } => {
            let in_order = table.order.iter_mut().map(|order| &mut order.column);
            key.chain(in_order).filter(|column| *column == from).for_each(|column| column.clone_from(to));
            return change_members(&mut table.columns, change);
        }
        _ => return change_members(&mut table.columns, change),
    }
    Ok(())
}

fn change_type(user: &mut CreateType, change: Change) -> Result<(), Misfit> {
    change_members(&mut user.fields, change)
}

/// Applies a change that is the same for a table's columns and for a type's fields.
fn change_members(members: &mut Vec<Definition>, change: Change) -> Result<(), Misfit> {
    match change {
        Change::Add(added) if position(members, &added.name).is_ok() => return Err(Misfit::Exists(added.name)),
        Change::Add(added) => members.push(added),
        Change::Rename { from, to } => {
            let index = position(members, &from)?;
            members[index].name = to;
        }
        Change::Retype { name, type_name } => {
            let index = position(members, &name)?;
            members[index].type_name = type_name;
        }
        Change::Drop { .. } | Change::SetOption { .. } => return Err(Misfit::NotForTypes),
    }
    Ok(())
}

fn position(members: &[Definition], name: &str) -> Result<usize, Misfit> {
    members.iter().position(|member| member.name == name).ok_or_else(|| Misfit::Missing(name.to_owned()))
}
