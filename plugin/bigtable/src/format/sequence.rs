//! Hadoop's SequenceFile, version 6. It is written with block compression, and read with that, record or none.

use anyhow::{Context, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut, TryGetError};
use libdeflater::{CompressionLvl, Compressor, DecompressionError, Decompressor};

use super::row::Row;
use crate::keys::quoted;

const MAGIC: &[u8; 4] = b"SEQ\x06";
const KEY_CLASS: &str = "org.apache.hadoop.hbase.io.ImmutableBytesWritable";
const VALUE_CLASS: &str = "org.apache.hadoop.hbase.client.Result";
const ZLIB_CODEC: &str = "org.apache.hadoop.io.compress.DefaultCodec";
const SYNC_ESCAPE: i32 = -1;
/// Hadoop's default.
const BLOCK_BYTES: usize = 1_000_000;
/// The limit of a record, and of each of a block's buffers, packed or not. Bigtable's rows end at 256 MB.
const MAX_BYTES: usize = 512 << 20;
const MAX_RECORDS: usize = 10_000_000;
const MAX_NAME_BYTES: usize = 1 << 16;
const MAX_METADATA: usize = 1000;

/// Turns rows into the bytes of one file.
pub struct Writer {
    sync: [u8; 16],
    compressor: Compressor,
    records: usize,
    /// Key lengths, keys, value lengths and values.
    buffers: [Vec<u8>; 4],
    packed: Vec<u8>,
    out: Vec<u8>,
}

impl Default for Writer {
    fn default() -> Writer {
        let sync = fastrand::u128(..).to_be_bytes();
        let mut out = MAGIC.to_vec();
        put_sized(&mut out, KEY_CLASS.as_bytes());
        put_sized(&mut out, VALUE_CLASS.as_bytes());
        out.extend([1, 1]);
        put_sized(&mut out, ZLIB_CODEC.as_bytes());
        out.put_u32(0);
        out.extend(sync);
        let compressor = Compressor::new(CompressionLvl::new(1).expect("1 is a level"));
        Writer { sync, compressor, records: 0, buffers: Default::default(), packed: Vec::new(), out }
    }
}

impl Writer {
    /// Returns the file's next bytes whenever a block is full.
    pub fn push(&mut self, row: &Row) -> anyhow::Result<Option<Bytes>> {
        let [key_lengths, keys, value_lengths, values] = &mut self.buffers;
        put_vint(key_lengths, 4 + row.key.len());
        keys.put_u32(row.key.len() as u32);
        keys.extend_from_slice(row.key);
        let start = values.len();
        row.encode(values);
        ensure!(values.len() < MAX_BYTES - BLOCK_BYTES, "the row {} takes more than 510 MiB", quoted(row.key));
        put_vint(value_lengths, values.len() - start);
        self.records += 1;
        Ok((keys.len() + values.len() >= BLOCK_BYTES).then(|| self.flush()))
    }

    /// Ends the block, and returns the bytes that have not been returned yet.
    pub fn flush(&mut self) -> Bytes {
        if self.records > 0 {
            self.out.put_i32(SYNC_ESCAPE);
            self.out.extend(self.sync);
            put_vint(&mut self.out, std::mem::take(&mut self.records));
            for buffer in &mut self.buffers {
                let room = self.compressor.zlib_compress_bound(buffer.len());
                self.packed.resize(room.max(self.packed.len()), 0);
                let length = self.compressor.zlib_compress(buffer, &mut self.packed).expect("the bound is enough");
                put_sized(&mut self.out, &self.packed[..length]);
                buffer.clear();
            }
        }
        std::mem::take(&mut self.out).into()
    }
}

#[derive(Clone, Copy)]
struct Header {
    compressed: bool,
    in_blocks: bool,
    sync: u128,
}

/// A block's records, or a single record, unpacked.
#[derive(Debug, Default)]
pub struct Block {
    keys: Column,
    values: Column,
    /// Where in the file it begins.
    offset: u64,
}

#[derive(Debug, Default)]
struct Column {
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

impl Block {
    pub fn is_empty(&self) -> bool {
        self.keys.lengths.is_empty()
    }

    pub fn rows(&self) -> anyhow::Result<Vec<Row<'_>>> {
        let rows = self.keys.items().zip(self.values.items()).map(|(mut key, value)| {
            ensure!(key.try_get_u32().is_ok_and(|length| length as usize == key.len()), "a key's length is wrong");
            Row::decode(key, value)
        });
        rows.collect::<anyhow::Result<_>>().with_context(|| damaged_after(self.offset))
    }
}

impl Column {
    fn of_one(bytes: Vec<u8>) -> Column {
        Column { lengths: vec![bytes.len()], bytes }
    }

    fn items(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[..];
        self.lengths.iter().map_while(move |&length| rest.split_off(..length))
    }
}

fn damaged_after(offset: u64) -> String {
    format!("it is damaged after byte {offset}")
}

/// Turns the bytes of one file, fed in pieces of any size, into blocks.
#[derive(Default)]
pub struct Reader {
    header: Option<Header>,
    input: BytesMut,
    offset: u64,
    decompressor: Decompressor,
}

impl Reader {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// `None` if more bytes are needed. The header counts as an empty block.
    pub fn next_block(&mut self) -> anyhow::Result<Option<Block>> {
        let mut rest = &self.input[..];
        let columns = match self.header {
            None => header(&mut rest).map(|header| self.header = Some(header)).map(|()| Default::default()),
            Some(header) if header.in_blocks => block(&mut rest, header, &mut self.decompressor),
            Some(header) => record(&mut rest, header, &mut self.decompressor),
        };
        match columns {
            Ok([keys, values]) => {
                let (offset, used) = (self.offset, self.input.len() - rest.len());
                self.input.advance(used);
                self.offset += used as u64;
                Ok(Some(Block { keys, values, offset }))
            }
            Err(error) if error.is::<TryGetError>() => Ok(None),
            Err(error) => Err(error.context(damaged_after(self.offset))),
        }
    }

    /// Checks that the file may end here.
    pub fn finish(self) -> anyhow::Result<()> {
        ensure!(self.header.is_some() && self.input.is_empty(), "it is cut short after byte {}", self.offset);
        Ok(())
    }
}

fn header(input: &mut &[u8]) -> anyhow::Result<Header> {
    ensure!(take(input, 4)? == MAGIC, "it is not a SequenceFile of version 6");
    expect_class(input, KEY_CLASS)?;
    expect_class(input, VALUE_CLASS)?;
    let (compressed, in_blocks) = match take(input, 2)? {
        [0, 0] => (false, false),
        [1, 0] => (true, false),
        [1, 1] => (true, true),
        _ => bail!("its kind of compression is unknown"),
    };
    if compressed {
        expect_class(input, ZLIB_CODEC)?;
    }
    for _ in 0..2 * within(input.try_get_u32()?.into(), MAX_METADATA)? {
        sized(input, MAX_NAME_BYTES)?;
    }
    Ok(Header { compressed, in_blocks, sync: input.try_get_u128()? })
}

fn expect_class(input: &mut &[u8], class: &str) -> anyhow::Result<()> {
    let found = sized(input, MAX_NAME_BYTES)?;
    ensure!(found == class.as_bytes(), "it uses {}, and only {class} can be read", found.escape_ascii());
    Ok(())
}

fn expect_sync(input: &mut &[u8], header: Header) -> anyhow::Result<()> {
    ensure!(input.try_get_i32()? == SYNC_ESCAPE && input.try_get_u128()? == header.sync, "a sync marker is wrong");
    Ok(())
}

fn block(input: &mut &[u8], header: Header, zlib: &mut Decompressor) -> anyhow::Result<[Column; 2]> {
    expect_sync(input, header)?;
    let count = vint(input, MAX_RECORDS)?;
    let mut next = || sized(input, MAX_BYTES);
    let [key_lengths, keys, value_lengths, values] = [next()?, next()?, next()?, next()?];
    Ok([column(count, key_lengths, keys, zlib)?, column(count, value_lengths, values, zlib)?])
}

/// Unpacks a buffer of lengths, and the buffer that it describes.
fn column(count: usize, lengths: &[u8], data: &[u8], zlib: &mut Decompressor) -> anyhow::Result<Column> {
    let mut encoded = &inflate(lengths, count * 5, zlib)?[..];
    // These lengths are whole, so running out of them must not look like a call for more input.
    let lengths: Option<Vec<usize>> = (0..count).map(|_| vint(&mut encoded, MAX_BYTES).ok()).collect();
    let lengths = lengths.filter(|_| encoded.is_empty()).context("a block's count and lengths disagree")?;
    let total = within(lengths.iter().sum::<usize>() as u64, MAX_BYTES)?;
    let bytes = inflate(data, total, zlib)?;
    ensure!(bytes.len() == total, "a block's lengths and data disagree");
    Ok(Column { bytes, lengths })
}

fn record(input: &mut &[u8], header: Header, zlib: &mut Decompressor) -> anyhow::Result<[Column; 2]> {
    if input.starts_with(&SYNC_ESCAPE.to_be_bytes()) {
        expect_sync(input, header)?;
    }
    let length = within(input.try_get_u32()?.into(), MAX_BYTES)?;
    let key_length = within(input.try_get_u32()?.into(), length)?;
    let (key, value) = take(input, length)?.split_at(key_length);
    let value = if header.compressed { inflate(value, value.len() * 4, zlib)? } else { value.to_vec() };
    Ok([key.to_vec(), value].map(Column::of_one))
}

fn inflate(packed: &[u8], likely_size: usize, zlib: &mut Decompressor) -> anyhow::Result<Vec<u8>> {
    // Deflate cannot do better than 1,032 to 1, whatever the file claims.
    let mut room = likely_size.min(packed.len() * 1032).clamp(64, MAX_BYTES);
    loop {
        let mut plain = vec![0; room];
        match zlib.zlib_decompress(packed, &mut plain) {
            Ok(length) => {
                plain.truncate(length);
                return Ok(plain);
            }
            Err(DecompressionError::BadData) => bail!("compressed data is invalid"),
            Err(DecompressionError::InsufficientSpace) => {
                ensure!(room < MAX_BYTES, "data unpacks to more than the limit of {MAX_BYTES} bytes");
                room = MAX_BYTES.min(room * 4);
            }
        }
    }
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], TryGetError> {
    let available = input.len();
    input.split_off(..length).ok_or(TryGetError { requested: length, available })
}

fn sized<'a>(input: &mut &'a [u8], limit: usize) -> anyhow::Result<&'a [u8]> {
    let length = vint(input, limit)?;
    Ok(take(input, length)?)
}

fn within(size: u64, limit: usize) -> anyhow::Result<usize> {
    ensure!(size <= limit as u64, "a size of {size} is above the limit of {limit}");
    Ok(size as usize)
}

/// Hadoop's variable-length integer: itself up to 127, or else a byte that says how many follow.
fn vint(input: &mut &[u8], limit: usize) -> anyhow::Result<usize> {
    match input.try_get_i8()? {
        small @ 0.. => within(small as u64, limit),
        first @ -120..=-113 => within(input.try_get_uint((-112 - first) as usize)?, limit),
        _ => bail!("a size is negative"),
    }
}

fn put_vint(out: &mut Vec<u8>, value: usize) {
    if value < 128 {
        return out.push(value as u8);
    }
    let width = value.ilog2() as usize / 8 + 1;
    out.put_i8(-112 - width as i8);
    out.put_uint(value as u64, width);
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_vint(out, bytes.len());
    out.extend_from_slice(bytes);
}
