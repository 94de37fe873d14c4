//! The table to write, read from the CQL that `DESCRIBE` prints.

mod error;
mod lexer;
mod parser;
mod resolve;
mod table;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use resolve::Choice;
pub use table::{Column, Kind, Table, TableOptions};

pub fn parse(cql: &str, choice: Choice) -> Result<Table, Error> {
    resolve::table(&parser::parse(&lexer::tokens(cql)?)?, choice)
}
