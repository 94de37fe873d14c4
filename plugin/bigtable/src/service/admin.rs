//! Tables and their families.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use bigtable_admin::google::bigtable::admin::v2::bigtable_table_admin_client::BigtableTableAdminClient as Client;
use bigtable_admin::google::bigtable::admin::v2::create_table_request::Split;
use bigtable_admin::google::bigtable::admin::v2::{
    ColumnFamily, CreateTableRequest, GcRule, GetTableRequest, ListTablesRequest, Table, gc_rule, r#type::Kind,
};
use bytes::Bytes;
use tonic::{Code, Response};

use super::client::{Failed, Service};
use crate::format::families::{Families, Rule};

pub async fn tables(service: &Service) -> anyhow::Result<BTreeSet<String>> {
    let mut tables = BTreeSet::new();
    let mut message = ListTablesRequest { parent: service.instance.clone(), ..Default::default() };
    loop {
        let attempt = || async {
            let request = service.request(&format!("parent={}", service.instance), message.clone()).await?;
            Client::new(service.admin.clone()).list_tables(request).await
        };
        let page = service.call("list the tables", attempt).await?;
        tables.extend(page.tables.iter().filter_map(|table| table.name.rsplit('/').next()).map(str::to_owned));
        if page.next_page_token.is_empty() {
            return Ok(tables);
        }
        message.page_token = page.next_page_token;
    }
}

/// Those of these tables that exist. Unlike [`tables`], this needs no right on the instance.
pub async fn existing<'a>(
    service: &Service,
    names: impl IntoIterator<Item = &'a String>,
) -> anyhow::Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for name in names {
        match describe(service, name).await {
            Err(error) if error.downcast_ref().is_some_and(|Failed(status)| status.code() == Code::NotFound) => {}
            described => found.extend(Some(described.map(|_| name.clone())?)),
        }
    }
    Ok(found)
}

async fn describe(service: &Service, table: &str) -> anyhow::Result<Table> {
    let attempt = || async {
        let message = GetTableRequest { name: service.table_name(table), ..Default::default() };
        let request = service.request(&format!("name={}", message.name), message).await?;
        Client::new(service.admin.clone()).get_table(request).await
    };
    service.call(&format!("describe {table}"), attempt).await
}

/// Returns the table's families. The inner error says why the files cannot describe them.
pub async fn families(service: &Service, table: &str) -> anyhow::Result<anyhow::Result<Families>> {
    let families = describe(service, table).await?.column_families;
    let convert = |(name, family): (String, ColumnFamily)| {
        let aggregates = matches!(family.value_type.and_then(|of| of.kind), Some(Kind::AggregateType(_)));
        ensure!(!aggregates, "{name} is an aggregate family, which these files cannot describe");
        Ok((name, family.gc_rule.and_then(|rule| rule.rule).map(from_service).transpose()?))
    };
    Ok(families.into_iter().map(convert).collect())
}

/// Returns false if the table exists already.
pub async fn create_table(
    service: &Service,
    table: &str,
    families: &Families,
    splits: Vec<Bytes>,
) -> anyhow::Result<bool> {
    let family = |rule: &Option<Rule>| ColumnFamily { gc_rule: rule.as_ref().map(to_service), value_type: None };
    let column_families = families.iter().map(|(name, rule)| (name.clone(), family(rule))).collect();
    let message = CreateTableRequest {
        parent: service.instance.clone(),
        table_id: table.to_owned(),
        table: Some(Table { column_families, ..Default::default() }),
        initial_splits: splits.into_iter().map(|key| Split { key }).collect(),
    };
    let is_repeat = std::cell::Cell::new(false);
    let attempt = || async {
        let request = service.request(&format!("parent={}", service.instance), message.clone()).await?;
        let is_repeat = is_repeat.replace(true);
        match Client::new(service.admin.clone()).create_table(request).await {
            // After a try whose answer was lost, the table is ours.
            Err(status) if status.code() == Code::AlreadyExists => Ok(Response::new(is_repeat)),
            answer => answer.map(|_| Response::new(true)),
        }
    };
    service.call(&format!("create {table}"), attempt).await
}

fn from_service(rule: gc_rule::Rule) -> anyhow::Result<Rule> {
    let members = |rules: Vec<GcRule>| -> anyhow::Result<Vec<Rule>> {
        rules.into_iter().map(|member| from_service(member.rule.context("a GC rule has an empty member")?)).collect()
    };
    Ok(match rule {
        gc_rule::Rule::MaxNumVersions(count) => Rule::MaxVersions(count),
        gc_rule::Rule::MaxAge(age) => Rule::MaxAgeMicros(std::time::Duration::try_from(age)?.as_micros().try_into()?),
        gc_rule::Rule::Union(union) => Rule::Union(members(union.rules)?),
        gc_rule::Rule::Intersection(intersection) => Rule::Intersection(members(intersection.rules)?),
    })
}

fn to_service(rule: &Rule) -> GcRule {
    let members = |rules: &[Rule]| rules.iter().map(to_service).collect();
    let rule = match rule {
        Rule::MaxVersions(count) => gc_rule::Rule::MaxNumVersions(*count),
        Rule::MaxAgeMicros(micros) => gc_rule::Rule::MaxAge(prost_types::Duration {
            seconds: micros / 1_000_000,
            nanos: (micros % 1_000_000 * 1000) as i32,
        }),
        Rule::Union(rules) => gc_rule::Rule::Union(gc_rule::Union { rules: members(rules) }),
        Rule::Intersection(rules) => gc_rule::Rule::Intersection(gc_rule::Intersection { rules: members(rules) }),
    };
    GcRule { rule: Some(rule) }
}
