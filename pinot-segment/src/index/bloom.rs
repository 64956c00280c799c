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
        let words = self.words.as_chunks().0;
        bits(&text, self.hashes, words.len()).all(|bit| u64::from_be_bytes(words[bit / 64]) >> (bit % 64) & 1 == 1)
    }
}

/// The bits that stand for `text` in a filter of so many words.
fn bits(text: &[u8], hashes: u8, words: usize) -> impl Iterator<Item = usize> {
    let hash = murmur3::murmur3_x64_128_of_slice(text, 0);
    let (first, step) = (hash as u64, (hash >> 64) as u64);
    (0..u64::from(hashes)).map(move |round| {
        ((first.wrapping_add(round.wrapping_mul(step)) & i64::MAX as u64) % (64 * words as u64)) as usize
    })
}

/// A filter of the size that Guava picks for the distinct `texts`.
pub(crate) fn encode(texts: impl ExactSizeIterator<Item = String>, false_share: f64) -> Vec<u8> {
    use std::f64::consts::LN_2;
    let bits_per_text = -false_share.clamp(1e-9, 0.99).ln() / (LN_2 * LN_2);
    let (hashes, count) = (
        (bits_per_text * LN_2).round().max(1.0) as u8,
        ((bits_per_text * texts.len() as f64) as usize).div_ceil(64).max(1),
    );
    let mut words = vec![0_u64; count];
    for text in texts {
        bits(text.as_bytes(), hashes, count).for_each(|bit| words[bit / 64] |= 1 << (bit % 64));
    }
    let header = HEADER.into_iter().chain([hashes]).chain((count as u32).to_be_bytes());
    header.chain(words.into_iter().flat_map(u64::to_be_bytes)).collect()
}
