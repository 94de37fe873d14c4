//! For `cargo xtask bench`: the file format without a server, and the server without the tool.
//!
//! `write FILE ROWS`, `read FILE`, `put HOST TABLE ROWS` or `scan HOST TABLE`. Each prints how many rows it handled.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use anyhow::{bail, ensure};
use bigtable_backup::format::row::{Cell, PUT, Row};
use bigtable_backup::format::sequence::{Reader, Writer};
use bigtable_data::google::bigtable::v2::bigtable_client::BigtableClient;
use bigtable_data::google::bigtable::v2::mutate_rows_request::Entry;
use bigtable_data::google::bigtable::v2::{MutateRowsRequest, Mutation, ReadRowsRequest, mutation};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tonic::transport::{Channel, Endpoint};

/// As the tool's defaults have it.
const REQUESTS: usize = 8;
const ROWS_PER_REQUEST: usize = 500;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let rows = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", file, count] => write(file, count.parse()?)?,
        ["read", file] => read(file)?,
        ["put", host, table, count] => put(client(host)?, table, count.parse()?).await?,
        ["scan", host, table] => scan(client(host)?, table).await?,
        _ => bail!("expected write, read, put or scan, and its arguments"),
    };
    println!("{rows} rows");
    Ok(())
}

const QUALIFIERS: [&str; 5] = ["a", "b", "c", "d", "e"];
const MILLIS: i64 = 1_600_000_000_000;

/// A key, and five values of 100 random hexadecimal digits, as in SequenceFiles.java.
fn rows(count: usize) -> impl Iterator<Item = (String, [u8; 500])> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..count).map(move |index| {
        let (mut noise, mut digits) = ([0; 250], [0; 500]);
        rng.fill(&mut noise);
        hex::encode_to_slice(noise, &mut digits).expect("two digits a byte");
        (format!("row{}", 1_000_000_000 + index), digits)
    })
}

fn write(path: &str, count: usize) -> anyhow::Result<usize> {
    let (mut file, mut writer) = (File::create(path)?, Writer::default());
    for (key, digits) in rows(count) {
        let cells = QUALIFIERS.into_iter().zip(digits.chunks(100)).map(|(qualifier, value)| Cell {
            family: b"f",
            qualifier: qualifier.as_bytes(),
            millis: MILLIS,
            kind: PUT,
            value,
        });
        file.write_all(&writer.push(&Row { key: key.as_bytes(), cells: cells.collect() })?.unwrap_or_default())?;
    }
    file.write_all(&writer.flush())?;
    Ok(count)
}

fn read(path: &str) -> anyhow::Result<usize> {
    let (mut file, mut reader, mut count) =
        (BufReader::with_capacity(1 << 20, File::open(path)?), Reader::default(), 0);
    while let piece @ [_, ..] = file.fill_buf()? {
        let length = piece.len();
        reader.feed(piece);
        file.consume(length);
        while let Some(block) = reader.next_block()? {
            count += block.rows()?.len();
        }
    }
    reader.finish().map(|()| count)
}

fn client(host: &str) -> anyhow::Result<BigtableClient<Channel>> {
    Ok(BigtableClient::new(Endpoint::from_shared(format!("http://{host}"))?.connect_lazy()))
}

async fn put(client: BigtableClient<Channel>, table: &str, count: usize) -> anyhow::Result<usize> {
    let entries = rows(count).map(|(key, digits)| {
        let mut digits = Bytes::copy_from_slice(&digits);
        let set = |qualifier: &'static str| {
            let (family_name, column_qualifier, value) = ("f".to_owned(), qualifier.into(), digits.split_to(100));
            let set = mutation::SetCell { family_name, column_qualifier, timestamp_micros: MILLIS * 1000, value };
            Mutation { mutation: Some(mutation::Mutation::SetCell(set)) }
        };
        Entry { row_key: key.into(), mutations: QUALIFIERS.map(set).into(), idempotency: None }
    });
    let send = async |entries| {
        let request = MutateRowsRequest { table_name: table.to_owned(), entries, ..Default::default() };
        let mut answers = client.clone().mutate_rows(request).await?.into_inner();
        while let Some(answer) = answers.message().await? {
            ensure!(answer.entries.into_iter().all(|entry| entry.status.unwrap_or_default().code == 0), "a row failed");
        }
        Ok(())
    };
    futures::stream::iter(entries).chunks(ROWS_PER_REQUEST).map(Ok).try_for_each_concurrent(REQUESTS, &send).await?;
    Ok(count)
}

async fn scan(mut client: BigtableClient<Channel>, table: &str) -> anyhow::Result<usize> {
    let request = ReadRowsRequest { table_name: table.to_owned(), ..Default::default() };
    let (mut responses, mut count) = (client.read_rows(request).await?.into_inner(), 0);
    while let Some(response) = responses.message().await? {
        count += response.chunks.iter().filter(|chunk| chunk.row_status.is_some()).count();
    }
    Ok(count)
}
