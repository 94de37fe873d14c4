//! Opens the entries that a broker delivers.

use std::io::Read;

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes};
use prost::Message;
use pulsar::proto::{CompressionType, MessageMetadata};

use super::frame::take_sized;

const MAX_UNCOMPRESSED_BYTES: usize = 128 << 20;

/// The members of a batch item's metadata that we need. Its properties, which would cost four allocations, are skipped.
#[derive(Message)]
struct Item {
    #[prost(bytes = "bytes", optional, tag = "2")]
    key: Option<Bytes>,
    #[prost(int32, tag = "3")]
    payload_size: i32,
    #[prost(bool, tag = "4")]
    compacted_out: bool,
    #[prost(bool, tag = "6")]
    key_is_base64: bool,
    #[prost(bool, tag = "9")]
    null_value: bool,
}

/// Calls `each` with the key and the payload of every keyed message of an entry.
pub fn messages_of(metadata: MessageMetadata, body: Bytes, mut each: impl FnMut(&[u8], &[u8])) -> anyhow::Result<()> {
    nullable_messages_of(metadata, body, |key, payload| each(key, payload.unwrap_or_default()))
}

/// Like [`messages_of`], but it tells a null value from an empty one.
pub fn nullable_messages_of(
    metadata: MessageMetadata,
    body: Bytes,
    mut each: impl FnMut(&[u8], Option<&[u8]>),
) -> anyhow::Result<()> {
    ensure!(metadata.encryption_keys.is_empty(), "the topic's messages are encrypted");
    let mut decoded = Vec::new();
    let mut give = |key: &[u8], is_base64: bool, payload: Option<&[u8]>| {
        decoded.clear();
        if is_base64 {
            base64_simd::STANDARD.decode_append(key, &mut decoded).context("a key is not in Base64")?;
        }
        each(if is_base64 { &decoded } else { key }, payload);
        anyhow::Ok(())
    };
    // A chunk cannot be decompressed alone, and only matters for not being empty.
    let mut body = if metadata.num_chunks_from_msg() > 1 { body } else { decompress(&metadata, body)? };
    let Some(count) = metadata.num_messages_in_batch else {
        return metadata.partition_key.iter().try_for_each(|key| {
            give(key.as_bytes(), metadata.partition_key_b64_encoded(), (!metadata.null_value()).then_some(&body))
        });
    };
    for _ in 0..count {
        let item = Item::decode(take_sized(&mut body)?)?;
        let payload = body.get(..item.payload_size as usize).context("a batch is shorter than its messages")?;
        if let Some(key) = item.key.filter(|_| !item.compacted_out) {
            give(&key, item.key_is_base64, (!item.null_value).then_some(payload))?;
        }
        body.advance(item.payload_size as usize);
    }
    Ok(())
}

fn decompress(metadata: &MessageMetadata, body: Bytes) -> anyhow::Result<Bytes> {
    let size = metadata.uncompressed_size() as usize;
    if metadata.compression() == CompressionType::None || body.is_empty() {
        return Ok(body);
    }
    ensure!(size <= MAX_UNCOMPRESSED_BYTES, "a message is larger than {} MiB", MAX_UNCOMPRESSED_BYTES >> 20);
    let mut plain = vec![0; size];
    match metadata.compression() {
        CompressionType::Lz4 => drop(lz4_flex::block::decompress_into(&body, &mut plain)?),
        CompressionType::Zstd => drop(zstd::bulk::decompress_to_buffer(&body, &mut plain[..])?),
        CompressionType::Snappy => drop(snap::raw::Decoder::new().decompress(&body, &mut plain)?),
        CompressionType::Zlib | CompressionType::None => {
            flate2::read::ZlibDecoder::new(&body[..]).read_exact(&mut plain)?
        }
    }
    Ok(plain.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulsar::proto::SingleMessageMetadata;

    use super::*;

    proptest! {
        #![proptest_config(crate::format::tests::seeded())]

        #[test]
        fn a_whole_batch_gives_its_messages_and_a_cut_one_is_refused(
            items in prop::collection::vec(("[a-z]{0,9}", any::<Vec<u8>>()), 1..6),
            cut: prop::sample::Index,
        ) {
            let mut body = Vec::new();
            for (key, value) in &items {
                let item = SingleMessageMetadata { partition_key: Some(key.clone()), payload_size: value.len() as i32, ..Default::default() };
                body.extend([&(item.encoded_len() as u32).to_be_bytes()[..], &item.encode_to_vec(), value].concat());
            }
            let metadata = MessageMetadata { num_messages_in_batch: Some(items.len() as i32), ..Default::default() };
            let mut read = Vec::new();
            let keep = |key: &[u8], value: &[u8]| read.push((String::from_utf8_lossy(key).into_owned(), value.to_vec()));
            messages_of(metadata.clone(), body.clone().into(), keep).unwrap();
            prop_assert_eq!(read, items);
            body.truncate(cut.index(body.len()));
            let read_from_cut = messages_of(metadata, body.into(), |_, _| {});
            prop_assert!(read_from_cut.is_err());
        }
    }
}
