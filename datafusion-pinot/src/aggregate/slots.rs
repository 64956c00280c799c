//! Combines the codes of several keys into one slot for each row of a segment.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use pinot_segment::vectorized;

use super::coder::Coder;
use super::totals::Groups;
use crate::block::Block;
use crate::keys::KeyTable;

/// With stretches this long on average, summing each stretch beats adding its rows to their slot one by one.
const MIN_RUN_ROWS: usize = 48;

pub(super) struct Slots {
    pub(super) coders: Vec<Coder>,
    layout: Layout,
    /// The most slots that are worth laying out densely.
    dense_limit: usize,
    /// The keys at which a hashed layout is full.
    max_keys: usize,
    expected_rows: usize,
    /// Neighbouring rows take turns among this many copies of a slot, so that they do not wait for each other's sums.
    pub(super) lanes: u32,
    slots: Vec<u32>,
    runs: Vec<(u32, u32)>,
}

enum Layout {
    /// A slot has one digit for each key, in these radixes. The first digit is the highest, and may keep growing.
    Dense { radixes: Vec<u32> },
    /// Each key has some bits of a word, given as (word, shift, bits), and a table numbers the words.
    Hashed { fields: Vec<(usize, u32, u32)>, words: usize, table: KeyTable },
}

impl Slots {
    pub(super) fn new(
        coders: Vec<Coder>,
        dense_limit: usize,
        max_keys: usize,
        expected_rows: usize,
        lanes: u32,
    ) -> Self {
        let mut slots = Self {
            coders,
            layout: Layout::Dense { radixes: Vec::new() },
            dense_limit,
            max_keys,
            expected_rows,
            lanes,
            slots: Vec::new(),
            runs: Vec::new(),
        };
        slots.lay_out();
        slots
    }

    /// Chooses the layout for the codes seen so far. Slots that were given out lose their meaning.
    pub(super) fn lay_out(&mut self) {
        let radix = |coder: &Coder| (2 * coder.len()).max(16).min(coder.limit()).max(1) as u32;
        self.layout = Layout::Dense { radixes: self.coders.iter().map(radix).collect() };
        if self.fits() {
            return;
        }
        let (mut word, mut used) = (0, 0);
        let field = |coder: &Coder| {
            let bits = coder.limit().next_power_of_two().trailing_zeros();
            if used + bits > 63 {
                (word, used) = (word + 1, 0);
            }
            used += bits;
            (word, used - bits, bits)
        };
        let fields = self.coders.iter().map(field).collect();
        self.lanes = 1;
        let mut table = KeyTable::new(vec![&DataType::Int64; word + 1], None);
        table.expect((self.expected_rows / 2).min(self.max_keys));
        self.layout = Layout::Hashed { fields, words: word + 1, table };
    }

    /// Whether the layout has room for every code seen so far.
    pub(super) fn fits(&self) -> bool {
        let Layout::Dense { radixes } = &self.layout else { return true };
        // A lone key that has its own table is as dense as slots can be.
        let is_numbered = matches!(self.coders.as_slice(), [only] if only.column().is_none());
        self.coders.iter().zip(radixes).skip(1).all(|(coder, &radix)| coder.len() <= radix as usize)
            && (is_numbered || self.len() <= self.dense_limit)
    }

    /// Whether it holds enough keys to be flushed.
    pub(super) fn is_full(&self) -> bool {
        matches!(&self.layout, Layout::Hashed { table, .. } if table.len() >= self.max_keys)
            || self.coders.iter().any(Coder::is_full)
    }

    /// The slots so far are below this.
    pub(super) fn len(&self) -> usize {
        match &self.layout {
            Layout::Hashed { table, .. } => table.len(),
            Layout::Dense { .. } => self.stride(1).saturating_mul(self.coders.first().map_or(1, Coder::len)),
        }
    }

    /// In a dense layout, the number of slots that share the codes of the first `keys` keys.
    pub(super) fn stride(&self, keys: usize) -> usize {
        match &self.layout {
            Layout::Dense { radixes } => radixes
                .iter()
                .skip(keys)
                .fold(self.lanes as usize, |stride, &radix| stride.saturating_mul(radix as usize)),
            Layout::Hashed { .. } => 1,
        }
    }

    /// The slot of each row and the number of slots, once every coder has encoded the block and the layout [fits](Self::fits).
    pub(super) fn assign<'a>(&'a mut self, block: &mut Block<'_, '_>, rows: usize) -> Result<(Groups<'a>, usize)> {
        let mut count = self.len();
        let slots = &mut self.slots;
        self.runs.clear();
        match &mut self.layout {
            Layout::Dense { radixes } if radixes.is_empty() => {
                self.runs.push((0, rows as u32));
                return Ok((Groups::Runs(&self.runs), count));
            }
            Layout::Dense { radixes } => {
                self.coders[0].codes(block)?.clone_into(slots);
                for (coder, &radix) in self.coders.iter().zip(radixes.iter()).skip(1) {
                    let codes = coder.codes(block)?;
                    vectorized(
                        #[inline(always)]
                        || slots.iter_mut().zip(codes).for_each(|(slot, code)| *slot = *slot * radix + code),
                    );
                }
            }
            Layout::Hashed { fields, words, table } => {
                let mut packed = vec![vec![0_i64; rows]; *words];
                for (coder, &(word, shift, _)) in self.coders.iter().zip(fields.iter()) {
                    let (codes, packed) = (coder.codes(block)?, &mut packed[word]);
                    vectorized(
                        #[inline(always)]
                        || packed.iter_mut().zip(codes).for_each(|(word, &code)| *word |= i64::from(code) << shift),
                    );
                }
                table.intern_all(
                    &packed.into_iter().map(|words| Arc::new(Int64Array::from(words)) as ArrayRef).collect::<Vec<_>>(),
                    slots,
                )?;
                count = table.len();
            }
        }
        let lanes = self.lanes;
        if find_runs(slots, lanes, &mut self.runs) {
            return Ok((Groups::Runs(&self.runs), count));
        }
        if lanes > 1 {
            vectorized(
                #[inline(always)]
                || {
                    slots
                        .iter_mut()
                        .enumerate()
                        .for_each(|(row, slot)| *slot = *slot * lanes + (row as u32 & (lanes - 1)))
                },
            );
        }
        Ok((Groups::Each(slots), count))
    }

    /// The slot of each row of the last block, if there are keys and one lane.
    pub(super) fn assigned(&self) -> &[u32] {
        &self.slots
    }

    /// One key's code in each of `slots`.
    pub(super) fn codes_of(&self, key: usize, slots: &[u32]) -> Vec<u32> {
        match &self.layout {
            Layout::Hashed { fields, table, .. } => {
                let (word, shift, bits) = fields[key];
                let words = table.keys().words(word);
                slots.iter().map(|&slot| (words[slot as usize] >> shift & ((1 << bits) - 1)) as u32).collect()
            }
            Layout::Dense { radixes } => match (key, self.stride(key + 1) as u32) {
                (0, 1) => slots.to_vec(),
                (0, stride) => slots.iter().map(|slot| slot / stride).collect(),
                (_, stride) => slots.iter().map(|slot| slot / stride % radixes[key]).collect(),
            },
        }
    }
}

/// Lists the stretches of equal slots, as the first lane of each, if they are long.
fn find_runs(slots: &[u32], lanes: u32, runs: &mut Vec<(u32, u32)>) -> bool {
    let mut budget = slots.len() / MIN_RUN_ROWS;
    let mut start = 0;
    while let Some(&slot) = slots.get(start) {
        let same = |chunk: &[u32; 16]| chunk.iter().fold(0, |bits, other| bits | (other ^ slot)) == 0;
        start += 16
            * vectorized(
                #[inline(always)]
                || slots[start..].as_chunks().0.iter().take_while(|chunk| same(chunk)).count(),
            );
        start += slots[start..].iter().take_while(|other| **other == slot).count();
        runs.push((slot * lanes, start as u32));
        // Giving up early matters more than finding every case: most keys have no runs at all.
        if budget == 0 || runs.len() > 8 + start / 8 {
            return false;
        }
        budget -= 1;
    }
    true
}
