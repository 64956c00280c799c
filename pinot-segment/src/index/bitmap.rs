//! Portable Roaring bitmaps, read in place. The `roaring` crate would copy each one to the heap first.
//!
//! ```text
//! | cookie | count, or a flag for each run container | (key, cardinality - 1) … | offsets | containers |
//! ```

use bytes::Bytes;

use crate::error::{Result, ensure, error};
use crate::select::DocSet;
use crate::simd::set_bits;
use crate::wire;

const PLAIN_COOKIE: usize = 12346;
const RUN_COOKIE: usize = 12347;
const MAX_ARRAY_LENGTH: usize = 4096;
pub(super) const WORDS_BYTES: usize = 8192;

/// The low 16 bits of the doc ids in one block of 65,536. All numbers are little-endian.
pub(super) enum Container<'a> {
    Array(&'a [[u8; 2]]),
    Words(&'a [[u8; 8]]),
    /// A start and a length less 1.
    Runs(&'a [[u8; 4]]),
}

fn run(base: u32, run: &[u8; 4]) -> std::ops::Range<u32> {
    let run = u32::from_le_bytes(*run);
    let start = base + (run & 0xFFFF);
    start..start.saturating_add((run >> 16) + 1)
}

impl Container<'_> {
    /// Adds the rows that lie in the window of `docs`.
    pub(super) fn insert_into(&self, base: u32, docs: &mut DocSet) {
        let window = docs.window();
        match *self {
            Self::Words(words) => docs.insert_words(base, words),
            Self::Array(lows) => {
                let doc = |low: &[u8; 2]| base + u32::from(u16::from_le_bytes(*low));
                let inside = lows[lows.partition_point(|low| doc(low) < window.start)..].iter().map(doc);
                inside.take_while(|&doc| doc < window.end).for_each(|doc| docs.insert(doc));
            }
            Self::Runs(runs) => {
                let inside = runs[runs.partition_point(|bytes| run(base, bytes).end <= window.start)..].iter();
                inside
                    .map(|bytes| run(base, bytes))
                    .take_while(|run| run.start < window.end)
                    .for_each(|run| docs.insert_range(run));
            }
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Bitmap {
    data: Bytes,
    count: usize,
    has_runs: bool,
}

impl Bitmap {
    pub(crate) fn new(data: Bytes) -> Result<Self> {
        let cookie = wire::le32(&data, 0)?;
        let (count, has_runs) = match cookie {
            PLAIN_COOKIE => (wire::le32(&data, 4)?, false),
            _ if cookie & 0xFFFF == RUN_COOKIE => ((cookie >> 16) + 1, true),
            _ => return Err(error!(Corrupt, "a bitmap starts with the unknown cookie {cookie}")),
        };
        let bitmap = Self { data, count, has_runs };
        wire::slice(&bitmap.data, bitmap.keys_offset(), 4 * count)?;
        ensure!(bitmap.headers().iter().map(key).is_sorted_by(|a, b| a < b), "a bitmap's blocks are out of order");
        Ok(bitmap)
    }

    fn keys_offset(&self) -> usize {
        if self.has_runs { 4 + self.count.div_ceil(8) } else { 8 }
    }

    fn headers(&self) -> &[[u8; 4]] {
        &self.data[self.keys_offset()..].as_chunks().0[..self.count]
    }

    /// The number of rows, as the headers give it.
    pub(crate) fn len(&self) -> usize {
        self.headers().iter().map(cardinality).sum()
    }

    /// The container at `index`, and the offset of its end.
    fn container(&self, index: usize) -> Result<(Container<'_>, usize)> {
        let after_keys = self.keys_offset() + 4 * self.count;
        // Small bitmaps with runs have no offset table.
        let start = match index.checked_sub(1) {
            _ if !self.has_runs || self.count >= 4 => wire::le32(&self.data, after_keys + 4 * index)?,
            Some(previous) => self.container(previous)?.1,
            None => after_keys,
        };
        let length = cardinality(&self.headers()[index]);
        Ok(if self.has_runs && self.data[4 + index / 8] >> (index % 8) & 1 == 1 {
            let runs = wire::slice(&self.data, start + 2, 4 * wire::le16(&self.data, start)?)?;
            (Container::Runs(runs.as_chunks().0), start + 2 + runs.len())
        } else if length > MAX_ARRAY_LENGTH {
            (Container::Words(wire::slice(&self.data, start, WORDS_BYTES)?.as_chunks().0), start + WORDS_BYTES)
        } else {
            (Container::Array(wire::slice(&self.data, start, 2 * length)?.as_chunks().0), start + 2 * length)
        })
    }

    /// Adds the rows that lie in the window of `docs`.
    pub(crate) fn insert_into(&self, docs: &mut DocSet) -> Result<()> {
        let (window, headers) = (docs.window(), self.headers());
        let first = headers.partition_point(|header| key(header) < window.start >> 16);
        for (index, header) in
            headers.iter().enumerate().skip(first).take_while(|(_, header)| key(header) << 16 < window.end)
        {
            self.container(index)?.0.insert_into(key(header) << 16, docs);
        }
        Ok(())
    }

    /// Visits each row in order, checking that all are distinct, below `docs`, and as many as the headers say.
    pub(crate) fn for_each(&self, docs: u32, mut visit: impl FnMut(u32)) -> Result<()> {
        let (mut next, mut seen) = (0, 0);
        let mut check = |doc: u32| {
            ensure!((next..docs).contains(&doc), "a bitmap holds row {doc}, out of order or past the {docs} rows");
            (next, seen) = (doc + 1, seen + 1);
            visit(doc);
            Ok(())
        };
        for (index, header) in self.headers().iter().enumerate() {
            let base = key(header) << 16;
            match self.container(index)?.0 {
                Container::Array(lows) => {
                    lows.iter().try_for_each(|low| check(base + u32::from(u16::from_le_bytes(*low))))?
                }
                Container::Runs(runs) => runs.iter().flat_map(|bytes| run(base, bytes)).try_for_each(&mut check)?,
                Container::Words(words) => {
                    for (word, index) in words.iter().zip(0..) {
                        set_bits(u64::from_le_bytes(*word)).try_for_each(|bit| check(base + 64 * index + bit))?;
                    }
                }
            }
        }
        ensure!(seen == self.len(), "a bitmap holds {seen} rows, but declares {}", self.len());
        Ok(())
    }
}

fn key(header: &[u8; 4]) -> u32 {
    u32::from_le_bytes(*header) & 0xFFFF
}

fn cardinality(header: &[u8; 4]) -> usize {
    (u32::from_le_bytes(*header) >> 16) as usize + 1
}

pub(crate) fn encode(mut docs: roaring::RoaringBitmap, out: &mut Vec<u8>) -> Result<()> {
    docs.optimize();
    Ok(docs.serialize_into(out)?)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use roaring::RoaringBitmap;

    use super::*;

    #[test]
    fn agrees_with_the_roaring_crate() {
        let mut rng = StdRng::seed_from_u64(5);
        for round in 0..24 {
            let mut expected = RoaringBitmap::new();
            for base in (0..round % 6).map(|block| block << 16) {
                match rng.random_range(0..3) {
                    0 => _ = expected.insert_range(base + 10..base + rng.random_range(11..65_000)),
                    kind => expected.extend((0..[50, 6000][kind - 1]).map(|_| base + rng.random_range(0..65_536))),
                }
            }
            if round % 4 != 0 {
                expected.optimize();
            }
            let mut bytes = Vec::new();
            expected.serialize_into(&mut bytes).unwrap();
            let bitmap = Bitmap::new(bytes.into()).unwrap();

            let mut all = Vec::new();
            bitmap.for_each(1 << 20, |doc| all.push(doc)).unwrap();
            assert!(expected.iter().eq(all));
            let start = rng.random_range(0..200_000);
            let mut docs = DocSet::empty(start..start + 100_000);
            bitmap.insert_into(&mut docs).unwrap();
            assert!(expected.range(docs.window()).eq(docs.rows(&mut Vec::new()).iter()));
        }
    }
}
