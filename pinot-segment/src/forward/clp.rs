//! Log lines split into a template and its variables: Pinot's `CLPForwardIndexCreatorV1` and `V2`.
//!
//! ```text
//! | "CLP.v1" or "CLP.v2" | version | 3 counts | 5 section lengths |
//! | templates | text variables | template of each row | text variable ids of each row | numbers of each row |
//! ```

use std::io::Write;

use bytes::Bytes;

use super::packed::bits_for;
use super::{FixedByteIndex, IdLists, LoadedChunk, PackedInts, VarByteIndex};
use crate::dictionary::VarLengthValues;
use crate::error::{Result, ensure, error};
use crate::select::Rows;
use crate::values::{ByteValues, number_list};
use crate::wire;

const INTEGER: u8 = 0x11;
const TEXT: u8 = 0x12;
const FRACTION: u8 = 0x13;

#[derive(Debug)]
pub(crate) struct ClpIndex {
    templates: VarLengthValues,
    texts: VarLengthValues,
    ids: Ids,
    numbers: VarByteIndex,
}

#[derive(Debug)]
enum Ids {
    V1 { templates: PackedInts, texts: IdLists },
    V2 { templates: FixedByteIndex, texts: VarByteIndex },
}

/// The loaded chunks of the three sections that have them.
#[derive(Default)]
pub(crate) struct ClpChunks {
    templates: LoadedChunk,
    texts: LoadedChunk,
    numbers: LoadedChunk,
}

impl ClpIndex {
    /// The index of plain messages that version 2 falls back to, if this is one.
    pub(crate) fn plain_messages(data: &Bytes) -> Result<Option<Bytes>> {
        if !data.starts_with(b"CLP.v2") || wire::be32(data, 10)? != 0 {
            return Ok(None);
        }
        wire::section(data, 18, wire::be32(data, 14)?).map(Some)
    }

    pub(crate) fn new(data: &Bytes, docs: u32) -> Result<Self> {
        let (mut field, mut offset) = (22, 42);
        let mut next_section = || {
            let section = wire::section(data, offset, wire::be32(data, field)?)?;
            (field, offset) = (field + 4, offset + section.len());
            Ok::<_, crate::Error>(section)
        };
        let (templates, texts) = (VarLengthValues::new(&next_section()?)?, VarLengthValues::new(&next_section()?)?);
        let width = |values: &VarLengthValues| bits_for(values.len().saturating_sub(1));
        let ids = match wire::slice(data, 0, 6)? {
            b"CLP.v1" => Ids::V1 {
                templates: PackedInts::new(&next_section()?, 0, docs as usize, width(&templates))?,
                texts: IdLists::new(&next_section()?, docs, wire::be32(data, 10)?, width(&texts))?,
            },
            b"CLP.v2" => Ids::V2 {
                templates: FixedByteIndex::new(&next_section()?, docs, 4)?,
                texts: VarByteIndex::new(&next_section()?, docs)?,
            },
            other => return Err(error!(Unsupported, "the log encoding {}", String::from_utf8_lossy(other))),
        };
        Ok(Self { templates, texts, ids, numbers: VarByteIndex::new(&next_section()?, docs)? })
    }

    /// Appends the messages of leading `rows`, at least one, until `out` is full.
    pub(crate) fn read(&self, rows: &Rows<'_>, chunks: &mut ClpChunks, out: &mut ByteValues) -> Result<()> {
        let (mut template_ids, mut offsets, mut text_ids) = (Vec::new(), Vec::new(), Vec::new());
        let mut rows = rows.clone();
        match &self.ids {
            Ids::V1 { templates, texts } => {
                texts.read(&rows, crate::values::MAX_BATCH_BYTES / 4, &mut offsets, &mut text_ids)?;
                rows = rows.split_at(offsets.len() - 1).0;
                templates.read(&rows, &mut template_ids, &mut Vec::new());
            }
            Ids::V2 { templates, .. } => templates.visit(&rows, &mut chunks.templates, |array, first, rows| {
                template_ids
                    .extend(rows.iter().map(|doc| u32::from_be_bytes(array.as_chunks().0[(doc - first) as usize])));
            })?,
        }
        let (mut message, mut narrowed) = (Vec::new(), Vec::new());
        for (row, doc) in rows.iter().enumerate() {
            if out.is_full() {
                break;
            }
            let mut template = self.templates.get(template_ids[row])?;
            let row_texts = match &self.ids {
                Ids::V1 { .. } => {
                    if !template.is_ascii() {
                        // Version 1 encodes its templates twice: each character stands for one byte.
                        narrowed.clear();
                        narrowed.extend(String::from_utf8_lossy(template).chars().map(|c| c as u8));
                        template = &narrowed;
                    }
                    &text_ids[offsets[row] as usize..offsets[row + 1] as usize]
                }
                Ids::V2 { texts, .. } => {
                    let list = texts.stretch(doc, &mut chunks.texts)?.value(doc);
                    text_ids.clear();
                    text_ids.extend(
                        number_list(list, 4, texts.number_lists_have_counts())?
                            .as_chunks()
                            .0
                            .iter()
                            .map(|id| u32::from_be_bytes(*id)),
                    );
                    &text_ids
                }
            };
            let numbers = self.numbers.stretch(doc, &mut chunks.numbers)?.value(doc);
            let numbers = number_list(numbers, 8, self.numbers.number_lists_have_counts())?;
            message.clear();
            self.fill(template, row_texts, numbers.as_chunks().0, &mut message)?;
            out.push(&message);
        }
        Ok(())
    }

    fn fill(&self, mut template: &[u8], texts: &[u32], numbers: &[[u8; 8]], message: &mut Vec<u8>) -> Result<()> {
        let (mut texts, mut numbers) = (texts.iter(), numbers.iter().map(|number| i64::from_be_bytes(*number)));
        let too_few = || error!(Corrupt, "a log template has more placeholders than its row has variables");
        while let Some(position) = memchr::memchr3(INTEGER, TEXT, FRACTION, template) {
            message.extend_from_slice(&template[..position]);
            match template[position] {
                TEXT => message.extend_from_slice(self.texts.get(*texts.next().ok_or_else(too_few)?)?),
                INTEGER => {
                    message.write_all(itoa::Buffer::new().format(numbers.next().ok_or_else(too_few)?).as_bytes())?
                }
                _ => push_fraction(numbers.next().ok_or_else(too_few)? as u64, message)?,
            }
            ensure!(message.len() <= crate::codec::MAX_CHUNK_BYTES, "a log message is impossibly long");
            template = &template[position + 1..];
        }
        message.extend_from_slice(template);
        Ok(())
    }
}

/// From the low bit: digits after the point, less 1 (4 bits); all digits, less 1 (4); the digits (54); and the sign.
fn push_fraction(encoded: u64, message: &mut Vec<u8>) -> Result<()> {
    let (decimals, digits) = ((encoded & 0xF) as usize + 1, (encoded >> 4 & 0xF) as usize + 1);
    let mut buffer = itoa::Buffer::new();
    let significant = buffer.format(encoded >> 8 & ((1 << 54) - 1));
    ensure!(decimals <= digits && significant.len() <= digits, "a log variable is not a valid fraction");
    if encoded >> 63 == 1 {
        message.push(b'-');
    }
    message.resize(message.len() + digits - significant.len(), b'0');
    message.extend_from_slice(significant.as_bytes());
    message.insert(message.len() - decimals, b'.');
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn fractions_keep_their_zeros() {
        for (encoded, text) in [(0x8000_0000_0000_9621, "-1.50"), (0x132, "0.001"), (0x500, ".5")] {
            let mut message = Vec::new();
            super::push_fraction(encoded, &mut message).unwrap();
            assert_eq!(message, text.as_bytes());
        }
    }
}
