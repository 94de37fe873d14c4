//! Turns the names and patterns of `--keyspace`, `--table` and `--exclude-table` into a list of tables.

use anyhow::ensure;
use cql::quote_identifier;
use engine::Failure;
use wildmatch::WildMatch;

use crate::cassandra::{Catalog, find_name};

/// No pattern matches the keyspaces that Cassandra and DSE keep for themselves.
const INTERNAL_KEYSPACES: [&str; 5] = ["system", "system_*", "dse_*", "solr_admin", "OpsCenter"];

#[derive(clap::Args, Clone, Debug, Default)]
pub struct TableChoice {
    /// The keyspace of the tables that are named without one
    #[arg(short, long, value_name = "NAME")]
    pub keyspace: Option<String>,

    /// The tables, such as orders or 'shop.orders,audit.*'.
    ///
    /// Each is TABLE or KEYSPACE.TABLE, and may hold the wildcards `*` and `?`. A name in double quotes is exact;
    /// another is also tried in lower case
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    pub table: Vec<String>,

    /// Every table that has CDC on: of --keyspace, or else of the whole cluster
    #[arg(long, conflicts_with = "table")]
    pub all_cdc_tables: bool,

    /// Leave out these tables, which are named as for --table
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub exclude_table: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChosenTable {
    /// The keyspace's stored name.
    pub keyspace: String,
    /// The stored name in quotes, or the name as it was typed if there is no such table.
    pub name: String,
}

impl ChosenTable {
    pub fn bare_name(&self) -> &str {
        self.name.trim_matches('"')
    }
}

impl std::fmt::Display for ChosenTable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}.{}", self.keyspace, self.bare_name())
    }
}

impl TableChoice {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.table.iter().map(|name| name.trim()).filter(|name| !name.is_empty())
    }

    /// Refuses a choice that names no table, or a table without its keyspace.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.all_cdc_tables || self.names().next().is_some(),
            Failure::usage("name a table with --table, or give --all-cdc-tables, --connector-config or --connector")
        );
        self.names().try_for_each(|typed| self.split(typed).map(drop))
    }

    /// Each table once, in the order of the names. The tables that match one pattern are in alphabetical order.
    pub fn resolve(&self, catalog: &Catalog) -> anyhow::Result<Vec<ChosenTable>> {
        let mut tables = Vec::new();
        if self.all_cdc_tables {
            tables = matching(catalog, self.keyspace.as_deref().unwrap_or("*"), "*", true)?;
            ensure!(
                !tables.is_empty(),
                "no table of {} has CDC on; turn it on with ALTER TABLE ... WITH cdc = true, and cdc_enabled in cassandra.yaml",
                self.keyspace.as_ref().map_or("the cluster".into(), |name| format!("keyspace {name}"))
            );
        }
        for typed in self.names() {
            let (keyspace, table) = self.split(typed)?;
            let mut found = matching(catalog, keyspace, table, false)?;
            if found.is_empty() {
                ensure!(!is_pattern(keyspace) && !is_pattern(table), "no table matches {keyspace}.{table}");
                // A name that is not found fails in its turn, so that it does not stop the others.
                found.push(ChosenTable { keyspace: find_keyspace(catalog, keyspace)?, name: table.to_owned() });
            }
            found.retain(|table| !tables.contains(table));
            tables.extend(found);
        }
        for typed in self.exclude_table.iter().map(|name| name.trim()).filter(|name| !name.is_empty()) {
            let (keyspace, table) = typed.split_once('.').unwrap_or(("*", typed));
            let excluded = matching(catalog, keyspace, table, false)?;
            // A slip here would send a table that was meant to stay behind.
            ensure!(!excluded.is_empty(), Failure::usage(format!("--exclude-table {typed} matches no table")));
            tables.retain(|table| !excluded.contains(table));
        }
        ensure!(!tables.is_empty(), Failure::usage("--exclude-table leaves no table"));
        Ok(tables)
    }

    fn split<'a>(&'a self, typed: &'a str) -> anyhow::Result<(&'a str, &'a str)> {
        typed.split_once('.').or(self.keyspace.as_deref().map(|keyspace| (keyspace, typed))).ok_or_else(|| {
            Failure::usage(format!("give the keyspace of {typed}, with --keyspace or as --table KEYSPACE.{typed}"))
        })
    }
}

fn is_pattern(typed: &str) -> bool {
    typed.contains(['*', '?'])
}

fn find_keyspace(catalog: &Catalog, typed: &str) -> anyhow::Result<String> {
    find_name(typed, &catalog.keyspaces, "the cluster", "keyspace")
}

/// A pattern ignores case, unless it is in double quotes.
fn names_matching(pattern: &str, mut names: Vec<String>) -> Vec<String> {
    let pattern = match pattern.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(exact) => WildMatch::new(exact),
        None => WildMatch::new_case_insensitive(pattern),
    };
    names.retain(|name| pattern.matches(name));
    names.sort();
    names
}

fn matching(catalog: &Catalog, keyspace: &str, table: &str, needs_cdc: bool) -> anyhow::Result<Vec<ChosenTable>> {
    let is_internal = |name: &String| INTERNAL_KEYSPACES.iter().any(|internal| WildMatch::new(internal).matches(name));
    let keyspaces = match is_pattern(keyspace) {
        true => names_matching(keyspace, catalog.keyspaces.iter().filter(|name| !is_internal(name)).cloned().collect()),
        false => vec![find_keyspace(catalog, keyspace)?],
    };
    let mut tables = Vec::new();
    for keyspace in keyspaces {
        let listed = catalog.tables.iter().filter(|it| it.keyspace == keyspace && (it.has_cdc || !needs_cdc));
        let names: Vec<String> = listed.map(|listed| listed.name.clone()).collect();
        let names = match is_pattern(table) {
            true => names_matching(table, names),
            false => find_name(table, &names, "", "").into_iter().collect(),
        };
        tables
            .extend(names.iter().map(|name| ChosenTable { keyspace: keyspace.clone(), name: quote_identifier(name) }));
    }
    Ok(tables)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cassandra::ListedTable;

    fn chosen(keyspace: Option<&str>, tables: &str, excluded: &str) -> String {
        let all = ["shop.orders", "shop.Items", "shop.tmp_1", "audit.orders", "system_auth.roles"];
        let listed = all.map(|name| name.split_once('.').unwrap()).map(|(keyspace, name)| ListedTable {
            keyspace: keyspace.into(),
            name: name.into(),
            has_cdc: name == "orders",
        });
        let catalog =
            Catalog { keyspaces: ["shop", "audit", "system_auth"].map(String::from).into(), tables: listed.into() };
        let [table, exclude_table] = [tables, excluded].map(|names| names.split(',').map(String::from).collect());
        let choice = TableChoice {
            keyspace: keyspace.map(String::from),
            all_cdc_tables: tables.is_empty(),
            table,
            exclude_table,
        };
        match choice.resolve(&catalog) {
            Ok(tables) => {
                Vec::from_iter(tables.iter().map(|it| format!("{}.{}", it.keyspace, it.bare_name()))).join(" ")
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn names_and_patterns_give_each_table_once() {
        assert_eq!(chosen(Some("shop"), "ORDERS, audit.orders,*", "tmp_?"), "shop.orders audit.orders shop.Items");
        assert_eq!(chosen(None, "*.*", "shop.*"), "audit.orders");
        assert_eq!(chosen(None, "", ""), "audit.orders shop.orders");
        assert_eq!(chosen(Some("shop"), "", ""), "shop.orders");
        assert_eq!(chosen(None, "shop.i*,shop.nope", ""), "shop.Items shop.nope");
    }

    #[test]
    fn a_slip_is_refused() {
        assert_eq!(chosen(None, "shop.\"i*\"", ""), "no table matches shop.\"i*\"");
        assert_eq!(chosen(None, "shop.*", "tpm_*"), "--exclude-table tpm_* matches no table");
        assert_eq!(chosen(None, "shop.orders", "orders"), "--exclude-table leaves no table");
        assert!(chosen(None, "orders", "").starts_with("give the keyspace of orders"));
        assert!(chosen(None, "shpo.orders", "").ends_with("did you mean shop?"));
    }
}
