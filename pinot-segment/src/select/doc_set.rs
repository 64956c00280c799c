use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer};

use super::Rows;
use crate::simd::{self, vectorized};

/// A set of rows within a window of doc ids, one bit each.
///
/// The window is a block while a filter runs, and the whole segment for the answer of an index.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DocSet {
    window: Range<u32>,
    /// Word `i` starts at doc id `base + 64 * i`. Bits outside the window are clear.
    words: Vec<u64>,
}

impl DocSet {
    /// No row of `window`.
    pub fn empty(window: Range<u32>) -> Self {
        let words = vec![0; (window.end.div_ceil(64).saturating_sub(window.start / 64)) as usize];
        Self { window, words }
    }

    /// Every row of `window`.
    pub fn full(window: Range<u32>) -> Self {
        let mut set = Self::empty(window.clone());
        set.insert_range(window);
        set
    }

    /// The doc ids that the set can hold.
    pub fn window(&self) -> Range<u32> {
        self.window.clone()
    }

    /// The doc id of the first word's lowest bit.
    pub(crate) fn base(&self) -> u32 {
        self.window.start & !63
    }

    pub(crate) fn words_mut(&mut self) -> &mut [u64] {
        &mut self.words
    }

    /// The number of rows in the set.
    pub fn len(&self) -> usize {
        vectorized(
            #[inline(always)]
            || self.words.iter().map(|word| word.count_ones() as usize).sum(),
        )
    }

    /// Whether the set has no rows.
    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    /// Whether the set holds `doc`.
    #[inline]
    pub fn contains(&self, doc: u32) -> bool {
        let word = self.words.get((doc.wrapping_sub(self.base()) / 64) as usize);
        word.is_some_and(|word| word >> (doc % 64) & 1 == 1)
    }

    /// Adds `doc`, if it lies in the window.
    #[inline]
    pub fn insert(&mut self, doc: u32) {
        if self.window.contains(&doc) {
            let base = self.base();
            self.words[((doc - base) / 64) as usize] |= 1 << (doc % 64);
        }
    }

    /// Removes `doc`.
    #[inline]
    pub fn remove(&mut self, doc: u32) {
        let base = self.base();
        if let Some(word) = self.words.get_mut((doc.wrapping_sub(base) / 64) as usize) {
            *word &= !(1 << (doc % 64));
        }
    }

    /// Adds the rows of `docs` that lie in the window.
    pub fn insert_range(&mut self, docs: Range<u32>) {
        let (start, end) = (docs.start.max(self.window.start), docs.end.min(self.window.end));
        if start >= end {
            return;
        }
        let (first, last) = (((start - self.base()) / 64) as usize, ((end - 1 - self.base()) / 64) as usize);
        let (head, tail) = (u64::MAX << (start % 64), u64::MAX >> (63 - (end - 1) % 64));
        if first == last {
            self.words[first] |= head & tail;
        } else {
            self.words[first] |= head;
            self.words[first + 1..last].fill(u64::MAX);
            self.words[last] |= tail;
        }
    }

    /// Adds the rows of little-endian `words`, whose first bit is the doc id `base`, a multiple of 64.
    pub(crate) fn insert_words(&mut self, base: u32, words: &[[u8; 8]]) {
        let (skip_own, skip_given) = (base.saturating_sub(self.base()) / 64, self.base().saturating_sub(base) / 64);
        let own = self.words.get_mut(skip_own as usize..).unwrap_or_default();
        for (word, given) in own.iter_mut().zip(words.get(skip_given as usize..).unwrap_or_default()) {
            *word |= u64::from_le_bytes(*given);
        }
        self.clear_outside_window();
    }

    fn clear_outside_window(&mut self) {
        if let Some(first) = self.words.first_mut() {
            *first &= u64::MAX << (self.window.start % 64);
        }
        if let Some(last) = self.words.last_mut() {
            *last &= u64::MAX >> (self.window.end.wrapping_neg() % 64);
        }
    }

    /// Swaps the rows in the set for the other rows of the window.
    pub fn invert(&mut self) {
        self.words.iter_mut().for_each(|word| *word = !*word);
        self.clear_outside_window();
    }

    /// `other` counts as empty outside its own window.
    #[inline(always)]
    fn combine(&mut self, other: &Self, combine: impl Fn(u64, u64) -> u64) {
        let before = ((other.base().saturating_sub(self.base()) / 64) as usize).min(self.words.len());
        let others = other.words.get((self.base().saturating_sub(other.base()) / 64) as usize..).unwrap_or_default();
        let (head, rest) = self.words.split_at_mut(before);
        let (shared, tail) = rest.split_at_mut(others.len().min(rest.len()));
        shared.iter_mut().zip(others).for_each(|(word, &other)| *word = combine(*word, other));
        head.iter_mut().chain(tail).for_each(|word| *word = combine(*word, 0));
    }

    /// Keeps the rows that `other` also holds.
    pub fn intersect(&mut self, other: &Self) {
        self.combine(other, |own, other| own & other);
    }

    /// Removes the rows that `other` holds.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, |own, other| own & !other);
    }

    /// Adds the rows of `other` that lie in the window.
    pub fn unite(&mut self, other: &Self) {
        self.combine(other, |own, other| own | other);
        self.clear_outside_window();
    }

    /// The first row in the set that lies within `docs`.
    pub fn next_within(&self, docs: Range<u32>) -> Option<u32> {
        let from = docs.start.max(self.base()) - self.base();
        let (first, end) = ((from / 64) as usize, docs.end.saturating_sub(self.base()).div_ceil(64) as usize);
        let (head, rest) = self.words.get(first..end.min(self.words.len()))?.split_first()?;
        let (index, word) = match head & u64::MAX << (from % 64) {
            0 => rest.iter().position(|word| *word != 0).map(|at| (first + 1 + at, rest[at]))?,
            word => (first, word),
        };
        Some(self.base() + 64 * index as u32 + word.trailing_zeros()).filter(|doc| docs.contains(doc))
    }

    /// Appends the doc ids to `out`, in order.
    pub fn push_docs(&self, out: &mut Vec<u32>) {
        simd::push_set_bits(&self.words, self.base(), out);
    }

    /// The rows in the set. They are listed in `scratch` unless they fill the window.
    pub fn rows<'a>(&self, scratch: &'a mut Vec<u32>) -> Rows<'a> {
        if self.len() == self.window.len() {
            return Rows::Range(self.window());
        }
        scratch.clear();
        self.push_docs(scratch);
        Rows::List(scratch)
    }

    /// Keeps, of `rows`, those whose entry in `keep` is set.
    pub fn retain(&mut self, rows: &Rows<'_>, keep: &BooleanBuffer) {
        let mut dropped = Self::empty(rows.span());
        match rows {
            Rows::Range(range) if range.start % 64 == 0 => {
                let bits = keep.bit_chunks();
                dropped.words.iter_mut().zip(bits.iter_padded()).for_each(|(word, kept)| *word = !kept);
                dropped.clear_outside_window();
            }
            _ => {
                let base = dropped.base();
                for (doc, kept) in rows.iter().zip(keep) {
                    dropped.words[((doc - base) / 64) as usize] |= u64::from(!kept) << (doc % 64);
                }
            }
        }
        self.subtract(&dropped);
    }

    /// One bit for each row of the window.
    pub fn into_bits(self) -> BooleanBuffer {
        let words: Vec<u64> = self.words.into_iter().map(u64::to_le).collect();
        BooleanBuffer::new(Buffer::from_vec(words), (self.window.start % 64) as usize, self.window.len())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;

    fn random(rng: &mut StdRng) -> (DocSet, BTreeSet<u32>) {
        let start = rng.random_range(0..300);
        let window = start..start + rng.random_range(1..400);
        let (mut set, density) = (DocSet::empty(window.clone()), rng.random::<f64>().powi(2));
        let run = rng.random_range(0..500)..rng.random_range(0..500);
        let single: Vec<u32> = window.clone().filter(|_| rng.random_bool(density)).collect();
        single.iter().for_each(|&doc| set.insert(doc));
        set.insert_range(run.clone());
        (set, single.into_iter().chain(run.filter(|doc| window.contains(doc))).collect())
    }

    #[test]
    fn agrees_with_an_ordered_set() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let ((left, left_docs), (right, right_docs)) = (random(&mut rng), random(&mut rng));
            let check = |change: &dyn Fn(&mut DocSet), keep: &dyn Fn(bool, bool) -> bool| {
                let mut set = left.clone();
                change(&mut set);
                let expected = left.window().filter(|doc| keep(left_docs.contains(doc), right_docs.contains(doc)));
                assert_eq!(set.rows(&mut Vec::new()).iter().collect::<Vec<_>>(), expected.collect::<Vec<_>>());
            };
            check(&|set| set.intersect(&right), &|a, b| a && b);
            check(&|set| set.unite(&right), &|a, b| a || b);
            check(&|set| set.subtract(&right), &|a, b| a && !b);
            check(&|set| set.invert(), &|a, _| !a);
            let from = rng.random_range(0..800);
            assert_eq!(left.next_within(from..from + 99), left_docs.range(from..from + 99).next().copied());
        }
    }
}
