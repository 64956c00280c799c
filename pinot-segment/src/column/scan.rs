//! Narrows a block's rows by their stored ids or bytes, without building arrays. Null placeholders count as values.

use std::ops::RangeInclusive;
use std::sync::Arc;

use fearless_simd::{Level, Simd, dispatch};
use memchr::memmem::Finder;

use super::{Column, ColumnCursor};
use crate::error::{Result, error};
use crate::forward::{FixedByteIndex, ForwardIndex, LoadedChunk, SPARSE_STRIDE, Stretch};
use crate::select::{DocSet, IdSet, Key, Pattern, Rows, ValueSet};
use crate::simd::{prefetch_beyond, set_bits, within_u64};
use crate::values::{Stored, with_stored};

/// With fewer rows than this in a word of 64, testing each beats testing the whole word.
const SPARSE_WORD_ROWS: u32 = 4;

impl ColumnCursor {
    fn narrow(
        &mut self,
        docs: &mut DocSet,
        narrow: impl FnOnce(&mut Self, &Column, &mut DocSet) -> Result<()>,
    ) -> Result<()> {
        let column = Arc::clone(&self.column);
        column.locate(self.check_rows(&Rows::Range(docs.window())).and_then(|()| narrow(self, &column, docs)))
    }

    /// Keeps the rows of `docs` that have any of `ids`.
    pub fn keep_ids(&mut self, ids: &IdSet, docs: &mut DocSet) -> Result<()> {
        self.narrow(docs, |cursor, column, docs| {
            match column.forward()? {
                ForwardIndex::Ids(packed) if docs.len() * 8 * SPARSE_STRIDE < docs.window().len() => {
                    let mut max = 0;
                    retain(docs, |doc| {
                        let id = packed.get(doc as usize);
                        max = max.max(id);
                        ids.contains(id)
                    });
                    column.dictionary()?.check_ids(&[max])?;
                }
                ForwardIndex::Ids(packed) => {
                    let (base, end) = (docs.base(), docs.window().end);
                    let words = docs.words_mut();
                    cursor.ids.resize(64 * words.len(), 0);
                    let unpacked = &mut cursor.ids[..(end - base) as usize];
                    packed.unpack(base as usize, unpacked);
                    column.dictionary()?.check_ids(unpacked)?;
                    ids.keep_matches(cursor.ids.as_chunks().0, words);
                }
                ForwardIndex::Sorted(runs) => {
                    let mut matches = DocSet::empty(docs.window());
                    runs.insert_matches(ids, &mut matches);
                    docs.intersect(&matches);
                }
                ForwardIndex::IdLists(lists) => {
                    let is_dense = docs.len() * SPARSE_STRIDE >= docs.window().len();
                    let mut rest = if is_dense { Rows::Range(docs.window()) } else { docs.rows(&mut cursor.scratch) };
                    while !rest.is_empty() {
                        lists.read(&rest, 1 << 20, &mut cursor.offsets, &mut cursor.ids)?;
                        column.dictionary()?.check_ids(&cursor.ids)?;
                        let (rows, after) = rest.split_at(cursor.offsets.len() - 1);
                        docs.retain(&rows, &lists_with_any(ids, &cursor.offsets, &mut cursor.ids));
                        rest = after;
                    }
                }
                _ => return Err(error!(InvalidRequest, "the rows do not hold dictionary ids")),
            }
            Ok(())
        })
    }

    /// Keeps the rows of `docs` whose value is in `set`, in a raw single-value column whose type has keys.
    pub fn keep_values(&mut self, set: &ValueSet, docs: &mut DocSet) -> Result<()> {
        self.narrow(docs, |cursor, column, docs| match column.forward()? {
            ForwardIndex::Numbers(index, number) => {
                with_stored!(number, T => keep_numbers::<T>(index, &mut cursor.chunk, &set.number_ranges(), docs))
            }
            _ => {
                // A long value is rare enough in other values for a search to beat comparing each.
                let needle = match set.points().as_deref() {
                    Some([Key::Bytes(only)]) if only.len() >= 4 => Some(Finder::new(only).into_owned()),
                    _ => None,
                };
                cursor.keep_bytes(column, docs, needle.as_ref(), |value| set.contains_bytes(value))
            }
        })
    }

    /// Keeps the rows of `docs` whose value matches `pattern`, in a raw single-value column.
    pub fn keep_matching(&mut self, pattern: &dyn Pattern, docs: &mut DocSet) -> Result<()> {
        self.narrow(docs, |cursor, column, docs| {
            cursor.keep_bytes(column, docs, pattern.needle(), |value| pattern.matches(value))
        })
    }

    /// Values that lack the `needle` are not kept, so a search for it over whole chunks finds all that may be.
    fn keep_bytes(
        &mut self,
        column: &Column,
        docs: &mut DocSet,
        needle: Option<&Finder<'_>>,
        keep: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let mut listed = Vec::new();
        let mut rest = docs.rows(&mut listed);
        let mut matches = DocSet::empty(docs.window());
        while !rest.is_empty() {
            rest = match column.forward()? {
                ForwardIndex::Bytes(index) if column.metadata.is_single_value => {
                    let stretch = index.stretch(rest.span().start, &mut self.chunk)?;
                    let (rows, after) = rest.split_before(stretch.first_doc + stretch.offsets.len() as u32 - 1);
                    match needle.filter(|_| 4 * rows.len() >= rows.span().len()) {
                        Some(needle) => insert_containing(&stretch, &rows, needle, &keep, &mut matches),
                        None => rows.iter().filter(|&doc| keep(stretch.value(doc))).for_each(|doc| matches.insert(doc)),
                    }
                    after
                }
                ForwardIndex::Clp(index) => {
                    let messages = self.read_messages(index, &rest)?;
                    rest.iter()
                        .zip(messages.iter())
                        .filter(|(_, message)| keep(message))
                        .for_each(|(doc, _)| matches.insert(doc));
                    rest.split_at(messages.len()).1
                }
                _ => return Err(error!(InvalidRequest, "the rows do not hold single raw values")),
            };
        }
        docs.intersect(&matches);
        Ok(())
    }
}

#[inline(always)]
fn retain(docs: &mut DocSet, mut keep: impl FnMut(u32) -> bool) {
    let bases = (docs.base()..).step_by(64);
    for (word, base) in docs.words_mut().iter_mut().zip(bases) {
        *word = set_bits(*word).fold(0, |kept, bit| kept | u64::from(keep(base + bit)) << bit);
    }
}

/// For each list, whether any of its `elements` is among `ids`.
fn lists_with_any(ids: &IdSet, offsets: &[u32], elements: &mut Vec<u32>) -> arrow::buffer::BooleanBuffer {
    // One spare word lets the end of the last list be looked up like any other.
    elements.resize(elements.len().next_multiple_of(64) + 64, 0);
    let mut matches = vec![u64::MAX; elements.len() / 64];
    ids.keep_matches(elements.as_chunks().0, &mut matches);
    crate::simd::vectorized(
        #[inline(always)]
        || {
            let mut total = 0;
            let before: Vec<u32> = matches
                .iter()
                .map(|word| {
                    let before = total;
                    total += word.count_ones();
                    before
                })
                .collect();
            let rank = |element: u32| {
                let word = element as usize / 64;
                before[word] + (matches[word] & !(u64::MAX << (element % 64))).count_ones()
            };
            let mut kept = vec![0_u64; offsets.len().div_ceil(64)];
            let mut previous = 0;
            for (word, ends) in kept.iter_mut().zip(offsets[1..].chunks(64)) {
                for (bit, &end) in ends.iter().enumerate() {
                    let rank = rank(end);
                    *word |= u64::from(rank > previous) << bit;
                    previous = rank;
                }
                *word = word.to_le();
            }
            arrow::buffer::BooleanBuffer::new(kept.into(), 0, offsets.len() - 1)
        },
    )
}

fn insert_containing(
    stretch: &Stretch<'_>,
    rows: &Rows<'_>,
    needle: &Finder<'_>,
    keep: impl Fn(&[u8]) -> bool,
    matches: &mut DocSet,
) {
    let span = rows.span();
    let offsets = &stretch.offsets[(span.start - stretch.first_doc) as usize..][..=span.len()];
    let (bytes, mut row) = (&stretch.bytes[..offsets[span.len()] as usize], 0);
    while let Some(found) = needle.find(&bytes[offsets[row] as usize..]) {
        let position = offsets[row] as usize + found;
        // Each row is passed once, so stepping costs no more than the rows do.
        while offsets[row + 1] as usize <= position {
            row += 1;
        }
        if keep(stretch.value(span.start + row as u32)) {
            matches.insert(span.start + row as u32);
        }
        row += 1;
    }
}

fn keep_numbers<T: Stored>(
    index: &FixedByteIndex,
    chunk: &mut LoadedChunk,
    ranges: &[RangeInclusive<i64>],
    docs: &mut DocSet,
) -> Result<()> {
    let (mut matches, end) = (DocSet::empty(docs.window()), docs.window().end);
    let mut next = docs.next_within(0..end);
    while let Some(first) = next {
        // Going one array at a time passes over the chunks that hold no candidate.
        let mut done = end;
        index.visit(&Rows::Range(first..first + 1), chunk, |array, array_start, _| {
            let array = T::array(array);
            done = end.min(array_start.saturating_add(array.len().try_into().unwrap_or(u32::MAX)));
            let values = &array[(first - array_start) as usize..(done - array_start) as usize];
            dispatch!(Level::new(), simd => insert_within::<_, T>(simd, values, first, ranges, docs, &mut matches));
        })?;
        next = docs.next_within(done..end);
    }
    docs.intersect(&matches);
    Ok(())
}

/// Adds to `matches` the rows of `candidates` whose values, which start at doc id `first`, are within `ranges`.
#[inline(always)]
fn insert_within<S: Simd, T: Stored>(
    simd: S,
    mut values: &[T::Bytes],
    first: u32,
    ranges: &[RangeInclusive<i64>],
    candidates: &mut DocSet,
    matches: &mut DocSet,
) {
    let (Some(lowest), Some(highest)) = (ranges.first(), ranges.last()) else { return };
    // Many ranges are first tested as one, then searched.
    let hull = [*lowest.start()..=*highest.end()];
    let compared = if ranges.len() <= 4 { ranges } else { &hull };
    let skipped = ((first - candidates.base()) / 64) as usize;
    let mut shift = first % 64;
    for (matched, &candidate) in matches.words_mut().iter_mut().zip(&*candidates.words_mut()).skip(skipped) {
        let group;
        (group, values) = values.split_at(values.len().min(64 - shift as usize));
        if group.is_empty() {
            break;
        }
        let mut word = candidate >> shift & u64::MAX >> (64 - group.len());
        let mut is_exact = false;
        if let (Some(group), true) = (group.first_chunk::<64>(), word.count_ones() >= SPARSE_WORD_ROWS) {
            group.iter().step_by(64 / size_of::<T>()).for_each(prefetch_beyond);
            let mut keys = [0; 64];
            for (key, bytes) in keys.iter_mut().zip(group) {
                *key = T::decode(*bytes).key() as u64;
            }
            let mut within = 0;
            for range in compared {
                within |=
                    within_u64(simd, &keys, *range.start() as u64, range.end().wrapping_sub(*range.start()) as u64);
            }
            word &= within;
            is_exact = compared.len() == ranges.len();
        }
        if !is_exact {
            for bit in set_bits(word) {
                let key = T::decode(group[bit as usize]).key();
                let is_within = ranges
                    .get(ranges.partition_point(|range| *range.end() < key))
                    .is_some_and(|range| *range.start() <= key);
                word &= !(u64::from(!is_within) << bit);
            }
        }
        *matched |= word << shift;
        shift = 0;
    }
}
