use std::ops::Range;
use std::sync::OnceLock;

use fearless_simd::{Level, Simd, dispatch};

use crate::simd::{among_32, within_u32};

/// Up to this many ranges, comparing with each beats a table look-up (`kernels` benchmark, `match_ids`).
const MAX_COMPARED_RANGES: usize = 6;

/// A set of dictionary ids: what a predicate on a dictionary column compiles to.
#[derive(Debug, Clone)]
pub struct IdSet {
    /// Ascending, and neither empty nor touching.
    ranges: Vec<Range<u32>>,
    cardinality: u32,
    table: OnceLock<Vec<u8>>,
}

impl IdSet {
    /// The ids of ascending `ranges`, in a dictionary of `cardinality` entries.
    pub fn new(ranges: impl IntoIterator<Item = Range<u32>>, cardinality: u32) -> Self {
        let mut merged: Vec<Range<u32>> = Vec::new();
        for range in
            ranges.into_iter().map(|range| range.start..range.end.min(cardinality)).filter(|range| !range.is_empty())
        {
            match merged.last_mut() {
                Some(last) if last.end >= range.start => last.end = last.end.max(range.end),
                _ => merged.push(range),
            }
        }
        Self { ranges: merged, cardinality, table: OnceLock::new() }
    }

    /// The ids, as ascending ranges.
    pub fn ranges(&self) -> &[Range<u32>] {
        &self.ranges
    }

    /// The number of ids.
    pub fn len(&self) -> usize {
        self.ranges.iter().map(ExactSizeIterator::len).sum()
    }

    /// Whether there are no ids.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The dictionary's other ids.
    pub fn complement(&self) -> Self {
        let starts = std::iter::once(0).chain(self.ranges.iter().map(|range| range.end));
        let ends = self.ranges.iter().map(|range| range.start).chain([self.cardinality]);
        Self::new(starts.zip(ends).map(|(start, end)| start..end), self.cardinality)
    }

    /// Whether matching runs on whole vectors, and so costs a fraction of a look-up for each row.
    pub fn is_vectorized(&self) -> bool {
        self.cardinality <= 32 || self.ranges.len() <= MAX_COMPARED_RANGES
    }

    fn table(&self) -> &[u8] {
        self.table.get_or_init(|| {
            let mut table = vec![0; self.cardinality as usize + 1];
            self.ranges.iter().for_each(|range| table[range.start as usize..range.end as usize].fill(1));
            table
        })
    }

    /// Whether the set holds `id`.
    #[inline]
    pub fn contains(&self, id: u32) -> bool {
        match self.ranges.as_slice() {
            [only] => only.contains(&id),
            few if few.len() <= MAX_COMPARED_RANGES => few.iter().any(|range| range.contains(&id)),
            _ => self.table().get(id as usize) == Some(&1),
        }
    }

    /// Clears the bit in `words` of each id that is not in the set. Each word stands for 64 ids.
    pub fn keep_matches(&self, ids: &[[u32; 64]], words: &mut [u64]) {
        dispatch!(Level::new(), simd => self.keep_matches_with(simd, ids, words));
    }

    #[inline(always)]
    fn keep_matches_with<S: Simd>(&self, simd: S, ids: &[[u32; 64]], words: &mut [u64]) {
        let groups = words.iter_mut().zip(ids);
        if self.cardinality <= 32 && self.ranges.len() > 1 {
            let members = self.ranges.iter().cloned().flatten().fold(0, |members, id| members | 1 << id);
            for (word, ids) in groups {
                *word &= among_32(simd, ids, members);
            }
        } else if self.ranges.len() <= MAX_COMPARED_RANGES {
            for (word, ids) in groups {
                let mut matches = 0;
                for range in &self.ranges {
                    matches |= within_u32(simd, ids, range.start, range.end - range.start - 1);
                }
                *word &= matches;
            }
        } else {
            let table = self.table();
            let Some(last) = table.len().checked_sub(1) else { return };
            for (word, ids) in groups {
                let mut flags = [0; 64];
                for (flag, &id) in flags.iter_mut().zip(ids) {
                    *flag = u32::from(table[last.min(id as usize)]);
                }
                *word &= within_u32(simd, &flags, 1, 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_kernel_agrees_with_a_plain_look_up() {
        let mut rng = StdRng::seed_from_u64(2);
        for cardinality in [1, 5, 32, 33, 40, 1000] {
            for density in [0.0, 0.003, 0.1, 0.5, 1.0] {
                let members: Vec<bool> = (0..cardinality).map(|_| rng.random_bool(density)).collect();
                let set =
                    IdSet::new((0..cardinality).filter(|&id| members[id as usize]).map(|id| id..id + 1), cardinality);
                let ids: [u32; 64] = std::array::from_fn(|_| rng.random_range(0..cardinality));
                let (mut kept, mut others) = ([u64::MAX], [u64::MAX]);
                set.keep_matches(&[ids], &mut kept);
                set.complement().keep_matches(&[ids], &mut others);
                assert_eq!(kept[0], !others[0]);
                for (bit, id) in ids.into_iter().enumerate() {
                    assert_eq!(kept[0] >> bit & 1 == 1, members[id as usize]);
                    assert_eq!(set.contains(id), members[id as usize]);
                }
            }
        }
    }
}
