//! The benchmark's rows, as CSV.

use std::io::{self, BufWriter, Write};

/// The key of the partition with this index.
pub fn id(index: u64) -> u128 {
    fastrand::Rng::with_seed(index).u128(..)
}

pub fn uuid(index: u64) -> String {
    let hex = format!("{:032x}", id(index));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// A quoted CSV field with `count` items between two brackets.
fn literal(
    out: &mut impl Write,
    [open, close]: [char; 2],
    count: usize,
    item: impl FnMut(usize) -> String,
) -> io::Result<()> {
    write!(out, "\"{open}{}{close}\"", (0..count).map(item).collect::<Vec<_>>().join(", "))
}

/// `columns` are CSV names, each of which also says what it holds. `id` and `long_id` are the same within a partition.
pub fn write(columns: &str, partitions: u64, rows_each: u64, out: impl Write) -> io::Result<u64> {
    let (mut out, mut random) = (BufWriter::with_capacity(1 << 16, out), fastrand::Rng::with_seed(1));
    writeln!(out, "{columns}")?;
    for partition in 0..partitions {
        let uuid = uuid(partition);
        for row in 0..rows_each {
            for (index, column) in columns.split(',').enumerate() {
                out.write_all(if index > 0 { b"," } else { b"" })?;
                match column.trim_end_matches(|letter: char| letter.is_ascii_digit()) {
                    "id" => write!(out, "{uuid}"),
                    "long_id" => (0..16).try_for_each(|part| write!(out, "{:032x}", id(partition << 4 | part))),
                    "seq" => write!(out, "{row}"),
                    "body" => out.write_all(format!("{:016x}", random.u64(..)).repeat(4).as_bytes()),
                    "name" => write!(out, "{:x}", random.u64(..)),
                    "at" => write!(
                        out,
                        "2026-{:02}-{:02}T10:11:12.{:03}Z",
                        random.u8(1..13),
                        random.u8(1..29),
                        random.u16(..1000)
                    ),
                    "amount" => write!(out, "{}.{:02}", random.u32(..100_000), random.u8(..100)),
                    "tags" => literal(&mut out, ['[', ']'], 5, |_| format!("'{:x}'", random.u32(..))),
                    "scores" => literal(&mut out, ['{', '}'], 5, |index| format!("'k{index}': {}", random.i16(..))),
                    "home" => write!(out, "\"{{street: '{:x}', zip: {}}}\"", random.u64(..), random.u16(..)),
                    "embedding" => literal(&mut out, ['[', ']'], 256, |_| random.f32().to_string()),
                    "photo" => write!(out, "0x")
                        .and_then(|()| (0..6250).try_for_each(|_| write!(out, "{:032x}", random.u128(..)))),
                    "address" => write!(out, "{}", std::net::Ipv4Addr::from(random.u32(..))),
                    _ => write!(out, "{}", random.i32(..)),
                }?;
            }
            writeln!(out)?;
        }
    }
    out.flush().map(|()| partitions * rows_each)
}
