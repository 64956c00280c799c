//! The rows of each dictionary id: Pinot's `BitmapInvertedIndexWriter`.
//!
//! ```text
//! | cardinality + 1 offsets (u32), from a base that varies | one Roaring bitmap for each id |
//! ```

use bytes::Bytes;

use super::Bitmap;
use crate::error::{Result, ensure};
use crate::select::{DocSet, IdSet};
use crate::wire;

#[derive(Debug)]
pub(crate) struct InvertedIndex {
    offsets: Bytes,
    bitmaps: Bytes,
}

impl InvertedIndex {
    pub(crate) fn new(data: &Bytes, cardinality: u32) -> Result<Self> {
        let offsets = wire::section(data, 0, 4 * (cardinality as usize + 1))?;
        Ok(Self { bitmaps: data.slice(offsets.len()..), offsets })
    }

    fn span(&self, id: u32) -> Result<(usize, usize)> {
        let [base, start, end] = [0, id as usize, id as usize + 1].map(|index| wire::be32(&self.offsets, 4 * index));
        let (base, start, end) = (base?, start?, end?);
        ensure!(base <= start && start <= end, "the bitmap offsets are out of order");
        Ok((start - base, end - start))
    }

    pub(crate) fn bitmap(&self, id: u32) -> Result<Bitmap> {
        let (offset, length) = self.span(id)?;
        Bitmap::new(wire::section(&self.bitmaps, offset, length)?)
    }

    /// Roughly the nanoseconds that uniting the bitmaps of `ids` takes, or `None` once that passes `limit`.
    pub(crate) fn cost(&self, ids: &IdSet, docs: u32, limit: usize) -> Result<Option<usize>> {
        const PER_BITMAP: usize = 60;
        let mut cost = 0;
        for id in ids.ranges().iter().cloned().flatten() {
            let bytes = self.span(id)?.1;
            // A bitmap as large as one bit for each row is copied by words; a smaller one costs a step for each row.
            cost += PER_BITMAP + if bytes >= docs as usize / 9 { bytes / 16 } else { bytes * 3 / 4 };
            if cost > limit {
                return Ok(None);
            }
        }
        Ok(Some(cost))
    }

    pub(crate) fn insert_matches(&self, ids: &IdSet, docs: &mut DocSet) -> Result<()> {
        ids.ranges().iter().cloned().flatten().try_for_each(|id| self.bitmap(id)?.insert_into(docs))
    }
}

/// `pairs` gives each id and doc, by ascending doc.
pub(crate) fn encode<I: Iterator<Item = (u32, u32)>>(cardinality: usize, pairs: impl Fn() -> I) -> Result<Vec<u8>> {
    let mut next = vec![0; cardinality];
    pairs().for_each(|(id, _)| next[id as usize] += 1);
    let total = next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut docs = vec![0; total];
    pairs().for_each(|(id, doc)| {
        docs[next[id as usize]] = doc;
        next[id as usize] += 1;
    });
    let (mut out, mut start) = (vec![0; 4 * (cardinality + 1)], 0);
    for id in 0..=cardinality {
        let offset = out.len();
        wire::set_be32(&mut out, 4 * id, offset);
        if let Some(&end) = next.get(id) {
            // A list can hold a value twice.
            let distinct =
                docs[std::mem::replace(&mut start, end)..end].chunk_by(|left, right| left == right).map(|same| same[0]);
            super::encode_bitmap(
                roaring::RoaringBitmap::from_sorted_iter(distinct).map_err(std::io::Error::other)?,
                &mut out,
            )?;
        }
    }
    wire::within_2_gib(out)
}
