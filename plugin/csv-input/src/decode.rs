//! Turns a file's stored bytes into UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Stream = Box<dyn Read + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

impl Compression {
    /// The compression whose magic number begins these bytes.
    pub(crate) fn of(start: &[u8]) -> Option<Compression> {
        match start {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Compression::Zstd),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => Some(Compression::Bzip2),
            _ => None,
        }
    }

    /// Reads on through concatenated streams, as the command-line tools do.
    pub fn decompress(self, stored: Stream) -> io::Result<Stream> {
        Ok(match self {
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            Compression::Zstd => Box::new(zstd::Decoder::new(stored)?),
            Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(stored)),
        })
    }
}

/// The bytes are not text in the encoding that they were read in.
#[derive(Debug, thiserror::Error)]
#[error("the text is not valid {0}")]
pub(crate) struct BadBytes(&'static str);

/// Converts a stream to UTF-8. A leading U+FEFF is kept, and reading fails at the first bad byte. A stream that is in
/// UTF-8 already is passed on unchecked.
pub fn decoded(bytes: Stream, encoding: &'static Encoding) -> Stream {
    if encoding == encoding_rs::UTF_8 {
        return bytes;
    }
    Box::new(Decoding {
        bytes: BufReader::with_capacity(BUFFER_BYTES, bytes),
        decoder: encoding.new_decoder_without_bom_handling(),
        text: io::Cursor::default(),
        end: None,
    })
}

struct Decoding {
    bytes: BufReader<Stream>,
    decoder: Decoder,
    text: io::Cursor<Vec<u8>>,
    /// Why there is nothing more after `text`.
    end: Option<DecoderResult>,
}

impl Read for Decoding {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            match self.end {
                Some(DecoderResult::Malformed(..)) => {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, BadBytes(self.decoder.encoding().name())));
                }
                Some(_) => break,
                None => self.decode_more()?,
            }
        }
        self.text.read(out)
    }
}

impl Decoding {
    fn decode_more(&mut self) -> io::Result<()> {
        let (bytes, text) = (self.bytes.fill_buf()?, self.text.get_mut());
        let is_last = bytes.is_empty();
        text.resize(BUFFER_BYTES, 0);
        let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(bytes, text, is_last);
        text.truncate(written);
        self.text.set_position(0);
        self.bytes.consume(read);
        self.end = (is_last || matches!(result, DecoderResult::Malformed(..))).then_some(result);
        Ok(())
    }
}
