//! The flattened records of JSON documents: version 2 of Pinot's `BaseJsonIndexCreator`.
//!
//! ```text
//! | version | longest entry | three lengths (u64) | entries | the records of each entry | each record's row (u32, little-endian) |
//! ```
//!
//! An entry is a key, or a key, a NUL and a value. Entries are in Java's order, by UTF-16 units.

use bytes::Bytes;

use super::InvertedIndex;
use crate::dictionary::VarLengthValues;
use crate::error::{Result, ensure};
use crate::select::DocSet;
use crate::wire;

const HEADER_BYTES: usize = 32;

#[derive(Debug)]
pub(crate) struct JsonIndex {
    entries: VarLengthValues,
    records: InvertedIndex,
    rows: Bytes,
    has_one_record_each: bool,
}

/// The values that a key of a JSON index is to have.
pub enum JsonValues<'a> {
    /// Any.
    Any,
    /// One of these.
    OneOf(&'a [String]),
    /// Any for which this holds.
    Passing(&'a mut dyn FnMut(&str) -> bool),
}

impl JsonIndex {
    /// `None` for version 1, which spells keys in another way.
    pub(crate) fn new(data: &Bytes, docs: u32) -> Result<Option<Self>> {
        if wire::be32(data, 0)? != 2 {
            return Ok(None);
        }
        let mut start = HEADER_BYTES;
        let mut next = |length_at| {
            let part = wire::section(data, start, wire::be64(data, length_at)?)?;
            start += part.len();
            Result::<_>::Ok(part)
        };
        let (entries, records, rows) = (VarLengthValues::new(&next(8)?)?, next(16)?, next(24)?);
        ensure!(rows.len() / 4 <= i32::MAX as usize, "there are too many records");
        let has_one_record_each = rows.as_chunks().0.iter().map(|row| u32::from_le_bytes(*row)).eq(0..docs);
        Ok(Some(Self {
            records: InvertedIndex::new(&records, entries.len() as u32)?,
            entries,
            rows,
            has_one_record_each,
        }))
    }

    /// The first entry that is not before `text`.
    fn position(&self, text: &str) -> u32 {
        let is_before = |entry: &[u8]| String::from_utf8_lossy(entry).encode_utf16().lt(text.encode_utf16());
        wire::partition_point(self.entries.len(), |id| self.entries.get(id as u32).is_ok_and(is_before)) as u32
    }

    pub(crate) fn records(&self, key: &str, values: JsonValues<'_>) -> Result<DocSet> {
        let mut records = DocSet::empty(0..(self.rows.len() / 4) as u32);
        let mut add_entry = |text: &str| match self.position(text) {
            id if (id as usize) < self.entries.len() && self.entries.get(id)? == text.as_bytes() => {
                self.records.bitmap(id)?.insert_into(&mut records)
            }
            _ => Ok(()),
        };
        match values {
            JsonValues::Any => add_entry(key)?,
            JsonValues::OneOf(values) => values.iter().try_for_each(|value| add_entry(&format!("{key}\0{value}")))?,
            JsonValues::Passing(passes) => {
                for id in self.position(&format!("{key}\0"))..self.position(&format!("{key}\x01")) {
                    if passes(&String::from_utf8_lossy(self.entries.get(id)?.get(key.len() + 1..).unwrap_or_default()))
                    {
                        self.records.bitmap(id)?.insert_into(&mut records)?;
                    }
                }
            }
        }
        Ok(records)
    }

    pub(crate) fn docs(&self, records: DocSet, total_docs: u32) -> Result<DocSet> {
        if self.has_one_record_each {
            return Ok(records);
        }
        let (mut listed, mut docs) = (Vec::new(), DocSet::empty(0..total_docs));
        records.push_docs(&mut listed);
        for record in listed {
            docs.insert(wire::le32(&self.rows, 4 * record as usize)? as u32);
        }
        Ok(docs)
    }
}
