//! The table to write, read from what `DESCRIBE` prints, a snapshot's schema.cql or a file of migrations.

mod catalog;
mod error;
mod lexer;
mod parser;
mod resolve;
mod statement;
mod table;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use resolve::Choice;
pub use table::{Column, Kind, Table, TableOptions};

pub fn parse(cql: &str, choice: Choice) -> Result<Table, Error> {
    resolve::table(&catalog::Catalog::of(parser::parse(&lexer::tokens(cql)?)?), choice)
}
