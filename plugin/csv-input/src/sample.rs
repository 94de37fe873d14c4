//! Learns from a file's first rows how its writer quotes values and spells blobs.

use memchr::memmem;

use crate::backslashes::Backslashes;
use crate::batch::{Batch, Position};
use crate::header;
use crate::layout::{FileFormat, Layout, Wanted};
use crate::tokenizer::Field;

const SAMPLE_ROWS: usize = 10_000;

/// The start of a file, read under one assumption about its quoting.
struct Sample {
    layout: Layout,
    data_start: Position,
    rows: Batch,
}

/// Returns the file's layout, and where its data begins. `text` is the start of the file, or all of it if `at_end`.
pub(crate) fn examine(
    text: &[u8],
    at_end: bool,
    wanted: &[Wanted],
    format: &FileFormat,
) -> Result<(Layout, Position), String> {
    let sample = |forms| Sample::read(text, at_end, wanted, format, forms);
    let mut chosen = sample(format.backslashes.map_or(Backslashes::ANY, Backslashes::alone));
    if format.backslashes.is_none() {
        if let Ok(plain) = &mut chosen
            && format.quoted_header_means_plain
            && plain.has_quoted_header()
        {
            plain.layout.backslashes = Backslashes::Plain.alone();
        } else if memmem::find(text, br#"\""#).is_some()
            && let Ok(escaped) = sample(Backslashes::ESCAPING)
            && escaped.is_well_formed()
            && !chosen
                .as_ref()
                .is_ok_and(|plain| plain.is_well_formed() && plain.rows.byte_len() == escaped.rows.byte_len())
        {
            // The rows hold together only if `\"` is a quote, so the file is from DSBulk or cqlsh.
            chosen = Ok(escaped);
        }
    }
    chosen.map(Sample::conclude)
}

impl Sample {
    fn read(
        text: &[u8],
        at_end: bool,
        wanted: &[Wanted],
        format: &FileFormat,
        forms: &'static [Backslashes],
    ) -> Result<Sample, String> {
        let escape = if forms.contains(&Backslashes::Plain) { b'"' } else { b'\\' };
        let (layout, data_start) = header::find(text, at_end, wanted, format, escape)?;
        let (mut rows, mut at) = (Batch::default(), data_start);
        while rows.len() < SAMPLE_ROWS
            && let Ok(true) = rows.take_row(&layout, text, at_end, &mut at)
        {}
        Ok(Sample { layout: Layout { backslashes: forms, ..layout }, data_start, rows })
    }

    fn is_well_formed(&self) -> bool {
        self.rows.rows().all(|row| row.fits(&self.layout))
    }

    fn has_quoted_header(&self) -> bool {
        let (header, mut fields) = (&self.layout.header, Vec::new());
        self.layout.tokenizer.split(header, true, &mut fields).is_ok()
            && fields.iter().any(|field| has_needless_quotes(field, header))
    }

    fn conclude(mut self) -> (Layout, Position) {
        let (forms, width) = (self.layout.backslashes, self.layout.width);
        let mut quotes_freely = self.has_quoted_header();
        let (mut has_base64, mut has_hex) = (vec![false; width], vec![false; width]);
        for row in self.rows.rows().filter(|row| row.fits(&self.layout)) {
            for (position, field) in row.tokens().iter().enumerate() {
                let text = row.raw()[field.range.clone()].trim_ascii();
                // Base64 comes in groups of four characters.
                let (is_prefixed, fits_base64) = (text.starts_with(b"0x"), text.len().is_multiple_of(4));
                let is_null = text.is_empty() || text.eq_ignore_ascii_case(b"null");
                let is_collection = matches!(text, [b'[' | b'{' | b'(', ..]);
                has_base64[position] |= !is_prefixed && fits_base64 && !is_null && !is_collection;
                has_hex[position] |= is_prefixed && !fits_base64;
                quotes_freely |= has_needless_quotes(field, row.raw());
            }
        }
        // DSBulk writes Base64 unless it is told otherwise.
        let may_be_dsbulk = forms.contains(&Backslashes::Dsbulk) && !forms.contains(&Backslashes::Plain);
        let may_be_base64 = |(has_base64, has_hex): (bool, bool)| has_base64 || (may_be_dsbulk && !has_hex);
        self.layout.may_be_base64 = has_base64.into_iter().zip(has_hex).map(may_be_base64).collect();
        self.layout.quotes_freely = quotes_freely && forms != [Backslashes::Dsbulk];
        (self.layout, self.data_start)
    }
}

fn has_needless_quotes(field: &Field, row: &[u8]) -> bool {
    let text = &row[field.range.clone()];
    field.quoted && !text.is_empty() && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
}
