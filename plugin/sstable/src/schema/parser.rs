//! Reads the statements that define tables and types, and passes over the others.

use super::Error;
use super::lexer::Token;

/// The deepest nesting of types, and so of values.
pub const MAX_NESTING: usize = 32;

#[derive(Default)]
pub struct Statements {
    pub tables: Vec<CreateTable>,
    pub types: Vec<CreateType>,
    /// The tables that an `ALTER` changes, each with its line; `None` for a type.
    pub altered: Vec<(Option<Name>, usize)>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Name {
    pub keyspace: Option<String>,
    pub name: String,
}

#[derive(Default)]
pub struct CreateTable {
    pub name: Name,
    pub line: usize,
    pub columns: Vec<Definition>,
    pub partition_key: Vec<String>,
    pub clustering: Vec<String>,
    /// Each column of `CLUSTERING ORDER BY`, and whether it descends.
    pub order: Vec<(String, bool)>,
    pub compact_storage: bool,
    /// Each option with the text of its value.
    pub options: Vec<(String, String)>,
}

pub struct CreateType {
    pub name: Name,
    pub fields: Vec<Definition>,
}

pub struct Definition {
    pub name: String,
    pub type_name: TypeName,
    pub is_static: bool,
    pub line: usize,
}

/// A type as written. A vector's dimension is a parameter like any other.
pub struct TypeName {
    pub name: String,
    /// Quoted or with a keyspace, and so no built-in type.
    pub is_user_type: bool,
    pub parameters: Vec<TypeName>,
}

pub fn parse(tokens: &[(Token, usize)]) -> Result<Statements, Error> {
    let mut parser = Parser { tokens, line: 1, keyspace: None };
    let mut statements = Statements::default();
    while !parser.tokens.is_empty() {
        if parser.words(&["create", "table"]) || parser.words(&["create", "columnfamily"]) {
            statements.tables.push(parser.create_table()?);
        } else if parser.words(&["create", "type"]) {
            let name = parser.created_name()?;
            statements.types.push(CreateType { name, fields: parser.list(Parser::definition)? });
        } else if parser.words(&["use"]) {
            parser.keyspace = Some(parser.name()?);
        } else {
            if parser.words(&["alter", "table"]) {
                parser.words(&["if", "exists"]);
                statements.altered.push((Some(parser.qualified_name()?), parser.line));
            } else if parser.words(&["alter", "type"]) {
                statements.altered.push((None, parser.line));
            }
            // Words that are no statement, such as cqlsh's prompt, must not hide the definition that follows them.
            parser.next();
            continue;
        }
        if !parser.tokens.is_empty() {
            parser.expect(';')?;
        }
    }
    Ok(statements)
}

struct Parser<'a> {
    tokens: &'a [(Token, usize)],
    /// The line of the last token taken.
    line: usize,
    /// The keyspace of the last `USE`.
    keyspace: Option<String>,
}

impl<'a> Parser<'a> {
    fn create_table(&mut self) -> Result<CreateTable, Error> {
        let mut table = CreateTable { name: self.created_name()?, line: self.line, ..CreateTable::default() };
        self.list(|parser| parser.column_or_key(&mut table))?;
        let mut joint = "with";
        while self.words(&[joint]) {
            self.table_option(&mut table)?;
            joint = "and";
        }
        Ok(table)
    }

    fn column_or_key(&mut self, table: &mut CreateTable) -> Result<(), Error> {
        let mut parts = if self.words(&["primary", "key"]) {
            self.list(|key| if key.is_at('(') { key.list(Parser::name) } else { Ok(vec![key.name()?]) })?
        } else {
            let column = self.definition()?;
            let key = self.words(&["primary", "key"]).then(|| vec![vec![column.name.clone()]]);
            table.columns.push(column);
            let Some(key) = key else { return Ok(()) };
            key
        };
        if !table.partition_key.is_empty() {
            return Err(Error::at(self.line, "the table has a second PRIMARY KEY"));
        }
        table.partition_key = parts.remove(0);
        table.clustering = parts.concat();
        Ok(())
    }

    fn table_option(&mut self, table: &mut CreateTable) -> Result<(), Error> {
        if self.words(&["clustering", "order", "by"]) {
            table.order = self.list(|order| Ok((order.name()?, !order.words(&["asc"]) && order.words(&["desc"]))))?;
        } else if self.words(&["compact", "storage"]) {
            table.compact_storage = true;
        } else {
            let name = self.name()?;
            self.expect('=')?;
            let mut value = String::new();
            while !self.is_at(';') && !["and", "create"].iter().any(|word| self.is_at_word(word)) {
                match self.next() {
                    Some(Token::Symbol(symbol)) => value.push(*symbol),
                    Some(Token::Word(text) | Token::QuotedName(text) | Token::String(text)) => value += text,
                    None => break,
                }
            }
            table.options.push((name, value));
        }
        Ok(())
    }

    fn definition(&mut self) -> Result<Definition, Error> {
        let (name, line) = (self.name()?, self.line);
        let definition = Definition { name, line, type_name: self.type_name(0)?, is_static: self.words(&["static"]) };
        // A mask changes what readers see, not what is stored.
        if self.words(&["masked", "with"]) && !self.words(&["default"]) {
            while self.next().is_some_and(|token| *token != Token::Symbol(')')) {}
        }
        Ok(definition)
    }

    fn type_name(&mut self, depth: usize) -> Result<TypeName, Error> {
        // Each level may be wrapped in `frozen`.
        if depth > 2 * MAX_NESTING {
            return Err(Error::at(self.line, format!("types nest deeper than the limit of {MAX_NESTING}")));
        }
        let is_quoted = !matches!(self.tokens.first(), Some((Token::Word(_), _)));
        if let Some((Token::String(class), _)) = self.tokens.first() {
            self.next();
            return Ok(TypeName { name: class.clone(), is_user_type: true, parameters: Vec::new() });
        }
        let mut type_name = TypeName { name: self.name()?, is_user_type: is_quoted, parameters: Vec::new() };
        if self.symbol('.') {
            (type_name.name, type_name.is_user_type) = (self.name()?, true);
        } else if self.is_at('<') {
            type_name.parameters = self.enclosed('<', '>', |inner| inner.type_name(depth + 1))?;
        }
        Ok(type_name)
    }

    fn created_name(&mut self) -> Result<Name, Error> {
        self.words(&["if", "not", "exists"]);
        self.qualified_name()
    }

    fn qualified_name(&mut self) -> Result<Name, Error> {
        let first = self.name()?;
        Ok(match self.symbol('.') {
            true => Name { keyspace: Some(first), name: self.name()? },
            false => Name { keyspace: self.keyspace.clone(), name: first },
        })
    }

    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        self.enclosed('(', ')', item)
    }

    /// One or more items between commas. CQL allows a comma after the last.
    fn enclosed<T>(
        &mut self,
        open: char,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        self.expect(open)?;
        let mut items = vec![item(self)?];
        while self.symbol(',') && !self.is_at(close) {
            items.push(item(self)?);
        }
        if self.symbol(close) { Ok(items) } else { Err(self.unexpected(&format!("',' or {close:?}"))) }
    }

    fn name(&mut self) -> Result<String, Error> {
        match self.tokens.first() {
            Some((Token::Word(name) | Token::QuotedName(name), _)) if !name.is_empty() => {
                self.next();
                Ok(name.clone())
            }
            _ => Err(self.unexpected("a name")),
        }
    }

    /// Takes these keywords if all of them come next.
    fn words(&mut self, words: &[&str]) -> bool {
        let is_word =
            |index, word: &str| matches!(self.tokens.get(index), Some((Token::Word(found), _)) if found == word);
        let found = words.iter().enumerate().all(|(index, word)| is_word(index, word));
        found && words.iter().all(|_| self.next().is_some())
    }

    fn is_at_word(&self, word: &str) -> bool {
        matches!(self.tokens.first(), Some((Token::Word(found), _)) if found == word)
    }

    fn is_at(&self, symbol: char) -> bool {
        matches!(self.tokens.first(), Some((Token::Symbol(found), _)) if *found == symbol)
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.is_at(symbol) && self.next().is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<(), Error> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.unexpected(&format!("{symbol:?}"))) }
    }

    fn next(&mut self) -> Option<&'a Token> {
        let (token, line) = self.tokens.split_off_first()?;
        self.line = *line;
        Some(token)
    }

    fn unexpected(&self, expected: &str) -> Error {
        match self.tokens.first() {
            Some((token, line)) => Error::at(*line, format!("expected {expected}, found {token}")),
            None => Error::at(self.line, format!("expected {expected}, found the end of the file")),
        }
    }
}
