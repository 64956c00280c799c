//! Guava's bloom filter over the text of values: Pinot's `OnHeapGuavaBloomFilterCreator`.
//!
//! ```text
//! | type = 1 | version = 1 | strategy = 1 (u8) | hashes (u8) | words (i32) | big-endian u64 words |
//! ```

use bytes::Bytes;

use crate::error::{Result, ensure};
use crate::metadata::PinotType;
use crate::select::Key;
use crate::wire;

const HEADER: [u8; 9] = [0, 0, 0, 1, 0, 0, 0, 1, 1];

#[derive(Debug)]
pub(crate) struct BloomFilter {
    words: Bytes,
    hashes: u8,
}

impl BloomFilter {
    /// `None` for a kind of filter that this reader does not know.
    pub(crate) fn new(data: &Bytes) -> Result<Option<Self>> {
        if !data.starts_with(&HEADER) {
            return Ok(None);
        }
        let words = wire::section(data, 14, 8 * wire::be32(data, 10)?)?;
        ensure!(!words.is_empty(), "the filter has no bits");
        Ok(Some(Self { words, hashes: data[9] }))
    }

    pub(crate) fn may_hold(&self, data_type: PinotType, key: &Key) -> bool {
        let Some(text) = super::hashed_text(data_type, key) else { return true };
        let hash = murmur3::murmur3_x64_128_of_slice(&text, 0);
        let (first, step, words) = (hash as u64, (hash >> 64) as u64, self.words.as_chunks().0);
        (0..u64::from(self.hashes)).all(|round| {
            let bit = (first.wrapping_add(round.wrapping_mul(step)) & i64::MAX as u64) % (64 * words.len() as u64);
            u64::from_be_bytes(words[(bit / 64) as usize]) >> (bit % 64) & 1 == 1
        })
    }
}
