//! Reads the statements that define tables and types, and passes over the others.

use super::Error;
use super::lexer::Token;
use super::statement::{
    Alter, Change, ClusteringOrder, CreateTable, CreateType, Definition, Name, Statement, TypeName,
};

/// The deepest nesting of types, and so of values.
pub const MAX_NESTING: usize = 32;

pub fn parse(tokens: &[(Token, usize)]) -> Result<Vec<Statement>, Error> {
    let (mut parser, mut statements) = (Parser { tokens, line: 1, keyspace: None }, Vec::new());
    while !parser.tokens.is_empty() {
        if parser.table_verb("create") {
            statements.push(Statement::CreateTable(parser.create_table()?));
        } else if parser.words(&["create", "type"]) {
            let name = parser.created_name()?;
            statements.push(Statement::CreateType(CreateType { name, fields: parser.list(Parser::definition)? }));
        } else if parser.table_verb("alter") {
            statements.push(Statement::AlterTable(parser.alter()?));
        } else if parser.words(&["alter", "type"]) {
            statements.push(Statement::AlterType(parser.alter()?));
        } else if parser.table_verb("drop") {
            statements.push(Statement::DropTable(parser.existing_name()?));
        } else if parser.words(&["drop", "type"]) {
            statements.push(Statement::DropType(parser.existing_name()?));
        } else if parser.words(&["use"]) {
            parser.keyspace = Some(parser.name()?);
        } else {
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
        if self.words(&["with"]) {
            self.joined_by_and(|parser| parser.table_option(&mut table))?;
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
            table.order = self.list(|order| {
                Ok(ClusteringOrder {
                    column: order.name()?,
                    descending: !order.words(&["asc"]) && order.words(&["desc"]),
                })
            })?;
        } else if self.words(&["compact", "storage"]) {
            table.compact_storage = true;
        } else {
            table.options.extend([self.option()?]);
        }
        Ok(())
    }

    /// Returns an option's name, and the text of its value.
    fn option(&mut self) -> Result<(String, String), Error> {
        let (name, mut value) = (self.name()?, String::new());
        self.expect('=')?;
        while !self.is_at(';') && !["and", "create", "alter", "drop"].iter().any(|word| self.is_at_word(word)) {
            match self.next() {
                Some(Token::Symbol(symbol)) => value.push(*symbol),
                Some(Token::Word(text) | Token::QuotedName(text) | Token::String(text)) => value += text,
                None => break,
            }
        }
        Ok((name, value))
    }

    fn alter(&mut self) -> Result<Alter, Error> {
        let (name, line) = (self.existing_name()?, self.line);
        let verb = ["add", "drop", "rename", "alter", "with"].into_iter().find(|verb| self.words(&[verb]));
        let is_conditional = self.words(&["if", "exists"]) || self.words(&["if", "not", "exists"]);
        let changes = match verb {
            Some("add") => self.one_or_more(|parser| parser.definition().map(Change::Add))?,
            // The table then gains columns that the file does not show, so it stays refused as a compact one.
            Some("drop") if self.words(&["compact", "storage"]) => Vec::new(),
            Some("drop") => {
                let names = self.one_or_more(Parser::name)?;
                let timestamp = self.words(&["using", "timestamp"]).then(|| self.number()).transpose()?;
                names.into_iter().map(|name| Change::Drop { name, timestamp }).collect()
            }
            Some("rename") => self.joined_by_and(|parser| {
                let from = parser.name()?;
                parser.expect_word("to")?;
                Ok(Change::Rename { from, to: parser.name()? })
            })?,
            Some("alter") => {
                let name = self.name()?;
                if self.mask() || self.words(&["drop", "masked"]) {
                    Vec::new()
                } else {
                    self.expect_word("type")?;
                    vec![Change::Retype { name, type_name: self.type_name(0)? }]
                }
            }
            Some(_) => {
                self.joined_by_and(|parser| parser.option().map(|(name, value)| Change::SetOption { name, value }))?
            }
            None => return Err(self.unexpected("ADD, DROP, RENAME, ALTER or WITH")),
        };
        Ok(Alter { name, line, changes, is_conditional })
    }

    /// Skips a column's mask, which changes what readers see but not what is stored. Returns whether there was one.
    fn mask(&mut self) -> bool {
        let is_masked = self.words(&["masked", "with"]);
        if is_masked && !self.words(&["default"]) {
            while self.next().is_some_and(|token| *token != Token::Symbol(')')) {}
        }
        is_masked
    }

    fn definition(&mut self) -> Result<Definition, Error> {
        let (name, line) = (self.name()?, self.line);
        let definition = Definition { name, line, type_name: self.type_name(0)?, is_static: self.words(&["static"]) };
        self.mask();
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

    fn existing_name(&mut self) -> Result<Name, Error> {
        self.words(&["if", "exists"]);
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

    /// Reads items between commas, with or without parentheses around them.
    fn one_or_more<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        if self.is_at('(') { self.list(item) } else { self.separated(|parser| parser.symbol(','), item) }
    }

    fn joined_by_and<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        self.separated(|parser| parser.words(&["and"]), item)
    }

    fn separated<T>(
        &mut self,
        separator: impl Fn(&mut Self) -> bool,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut items = vec![item(self)?];
        while separator(self) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads one or more items between commas. CQL allows a comma after the last.
    fn enclosed<T>(
        &mut self,
        open: char,
        close: char,
        item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        self.expect(open)?;
        let items = self.separated(|parser| parser.symbol(',') && !parser.is_at(close), item)?;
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

    fn table_verb(&mut self, verb: &str) -> bool {
        self.words(&[verb, "table"]) || self.words(&[verb, "columnfamily"])
    }

    fn number(&mut self) -> Result<i64, Error> {
        let unexpected = self.unexpected("a number");
        self.name().ok().and_then(|digits| digits.parse().ok()).ok_or(unexpected)
    }

    fn expect_word(&mut self, word: &str) -> Result<(), Error> {
        if self.words(&[word]) { Ok(()) } else { Err(self.unexpected(&word.to_uppercase())) }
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
