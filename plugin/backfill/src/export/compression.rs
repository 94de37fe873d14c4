//! The CSV text of an export file is put into a character encoding, and then compressed.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

/// Each page is compressed on its own, so that a file is whole after any page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Zstd,
    Bzip2,
}

impl Compression {
    pub fn suffix(self) -> &'static str {
        match self {
            Compression::None => "",
            Compression::Gzip => ".gz",
            Compression::Zstd => ".zstd",
            Compression::Bzip2 => ".bz2",
        }
    }

    pub fn compress(self, bytes: &[u8]) -> io::Result<Cow<'_, [u8]>> {
        Ok(match self {
            Compression::None => bytes.into(),
            Compression::Zstd => zstd::encode_all(bytes, 1)?.into(),
            Compression::Gzip => {
                let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                gzip.write_all(bytes)?;
                gzip.finish()?.into()
            }
            Compression::Bzip2 => {
                let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
                bzip2.write_all(bytes)?;
                bzip2.finish()?.into()
            }
        })
    }

    pub fn decompress(self, stored: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
        match self {
            Compression::None => Ok(stored),
            Compression::Gzip => csv_input::Compression::Gzip.decompress(stored),
            Compression::Zstd => csv_input::Compression::Zstd.decompress(stored),
            Compression::Bzip2 => csv_input::Compression::Bzip2.decompress(stored),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Default for Encoding {
    fn default() -> Encoding {
        Encoding(encoding_rs::UTF_8)
    }
}

impl Encoding {
    /// Fails rather than write a key that would be read back as another.
    pub fn encode(self, text: &[u8]) -> anyhow::Result<Cow<'_, [u8]>> {
        if self == Encoding::default() {
            return Ok(text.into());
        }
        let unfit = || format!("a key cannot be written in {}; leave connector.csv.encoding at UTF-8", self.0.name());
        let text = std::str::from_utf8(text).with_context(unfit)?;
        // encoding_rs decodes UTF-16, but has no encoder for it.
        let bytes: Cow<'_, [u8]> = match self.0.name() {
            "UTF-16LE" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "UTF-16BE" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => self.0.encode(text).0,
        };
        ensure!(
            self.0.decode_without_bom_handling_and_without_replacement(&bytes).is_some_and(|back| back == text),
            unfit()
        );
        Ok(bytes)
    }

    /// A leading U+FEFF is part of a key, because we write no byte-order mark.
    pub fn decode(self, bytes: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
        csv_input::decoded(bytes, self.0)
    }
}

impl TryFrom<String> for Encoding {
    type Error = &'static str;

    fn try_from(label: String) -> Result<Encoding, Self::Error> {
        let encoding = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        // A page is encoded on its own, which an encoding with shift states does not allow.
        encoding
            .filter(|encoding| *encoding != encoding_rs::ISO_2022_JP)
            .map(Encoding)
            .ok_or("this encoding is unknown or not supported")
    }
}

impl From<Encoding> for String {
    fn from(encoding: Encoding) -> String {
        encoding.0.name().to_owned()
    }
}
