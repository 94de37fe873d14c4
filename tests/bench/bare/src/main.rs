//! Run by `cargo xtask bench`, which reads the count that each command prints last.

use bare::{cassandra, pulsar, rows};

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let count = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["rows", columns, partitions, each] => {
            rows::write(columns, partitions.parse()?, each.parse()?, std::io::stdout().lock())?
        }
        ["scan", address, query, page_size] => cassandra::scan(address, query, page_size.parse()?)?,
        ["look-up", address, query, count] => cassandra::look_up(address, query, count.parse()?)?,
        ["publish", address, topic, count, key_length, batch, ref value_length @ ..] => {
            let value_length = value_length.first().map(|length| length.parse()).transpose()?;
            pulsar::publish(address, topic, count.parse()?, key_length.parse()?, batch.parse()?, value_length)?
        }
        ["read", address, topic, entries] => pulsar::read(address, topic, entries.parse()?)?,
        _ => anyhow::bail!("expected rows, scan, look-up, publish or read, with their arguments"),
    };
    eprintln!("{count}");
    Ok(())
}
