//! The running values of groups. The same kernels add rows to a segment's slots, and slots to the shared groups.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::{Result, internal_datafusion_err};
use pinot_segment::vectorized;

use super::foreign::Foreign;
use super::plan::{AggregatePlan, Measure, Operation, Output};
use crate::filter::true_rows;
use crate::words;

/// The group of each row of a block.
#[derive(Clone, Copy)]
pub(super) enum Groups<'a> {
    Each(&'a [u32]),
    /// A group, and the row after its stretch of consecutive rows.
    Runs(&'a [(u32, u32)]),
}

/// The group and the rows of each run.
#[inline(always)]
fn stretches(runs: &[(u32, u32)]) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
    runs.iter()
        .scan(0, |start, &(group, end)| Some((group as usize, std::mem::replace(start, end as usize)..end as usize)))
}

#[inline(always)]
fn accumulate<T: Copy>(totals: &mut [T], values: &[T], groups: Groups<'_>, identity: T, combine: impl Fn(T, T) -> T) {
    match groups {
        Groups::Each(groups) => {
            for (&group, &value) in groups.iter().zip(values) {
                totals[group as usize] = combine(totals[group as usize], value);
            }
        }
        Groups::Runs(runs) => vectorized(
            #[inline(always)]
            || {
                for (group, rows) in stretches(runs) {
                    // Separate lanes let float sums vectorize, which a single chain of additions forbids.
                    let (vectors, rest) = values[rows].as_chunks::<16>();
                    let mut lanes = [identity; 16];
                    for vector in vectors {
                        for (lane, &value) in lanes.iter_mut().zip(vector) {
                            *lane = combine(*lane, value);
                        }
                    }
                    totals[group] = lanes.iter().chain(rest).fold(totals[group], |total, &value| combine(total, value));
                }
            },
        ),
    }
}

fn add(totals: &mut [i64], values: &[i64], groups: Groups<'_>) {
    accumulate(totals, values, groups, 0, i64::wrapping_add);
}

/// `values`, with `identity` for the rows that are not `kept`.
fn masked<'a, T: Copy>(values: &'a [T], kept: Option<&BooleanBuffer>, identity: T) -> Cow<'a, [T]> {
    let Some(kept) = kept else { return values.into() };
    let mut values = values.to_vec();
    vectorized(
        #[inline(always)]
        || {
            for (values, word) in values.chunks_mut(64).zip(kept.bit_chunks().iter_padded()) {
                for (bit, value) in values.iter_mut().enumerate() {
                    *value = if word >> bit & 1 == 1 { *value } else { identity };
                }
            }
        },
    );
    values.into()
}

fn picked<T: Copy>(values: &[T], picks: &[u32]) -> Vec<T> {
    picks.iter().map(|&pick| values[pick as usize]).collect()
}

enum Values {
    None,
    /// Sums of integers, or the extremes of any type as [`words`].
    Words(Vec<i64>),
    Floats(Vec<f64>),
    Foreign(Foreign),
}

struct Running {
    operation: Operation,
    values: Values,
    /// The rows of each group that were null or filtered out. Empty while there are none.
    skipped: Vec<i64>,
}

impl Running {
    fn identity(&self) -> i64 {
        match self.operation {
            Operation::Min => i64::MAX,
            Operation::Max => i64::MIN,
            _ => 0,
        }
    }

    fn combine_words(&mut self, words: &[i64], groups: Groups<'_>) {
        let Values::Words(totals) = &mut self.values else { return };
        match self.operation {
            Operation::Min => accumulate(totals, words, groups, i64::MAX, i64::min),
            Operation::Max => accumulate(totals, words, groups, i64::MIN, i64::max),
            _ => add(totals, words, groups),
        }
    }

    fn combine_floats(&mut self, floats: &[f64], groups: Groups<'_>) {
        if let Values::Floats(totals) = &mut self.values {
            accumulate(totals, floats, groups, 0.0, |total, value| total + value);
        }
    }
}

/// How many of the table's rows each row of an update stands for.
#[derive(Clone, Copy)]
pub(super) enum Weights<'a> {
    One,
    /// Each row's value occurred this many times.
    Repeats(&'a [i64]),
    /// Each row's value is already the aggregate of this many rows.
    Aggregated(&'a [i64]),
}

pub(super) struct Totals {
    /// The rows of each group.
    pub(super) rows: Vec<i64>,
    measures: Vec<Running>,
}

impl Totals {
    pub(super) fn new(measures: &[Measure]) -> Result<Self> {
        let running = |measure: &Measure| {
            let values = match &measure.operation {
                Operation::Count => Values::None,
                Operation::SumFloats => Values::Floats(Vec::new()),
                Operation::Foreign(function) => Values::Foreign(Foreign::new(function)?),
                _ => Values::Words(Vec::new()),
            };
            Ok(Running { operation: measure.operation.clone(), values, skipped: Vec::new() })
        };
        Ok(Self { rows: Vec::new(), measures: measures.iter().map(running).collect::<Result<_>>()? })
    }

    pub(super) fn grow(&mut self, groups: usize) {
        if groups <= self.rows.len() {
            return;
        }
        self.rows.resize(groups, 0);
        for measure in &mut self.measures {
            let identity = measure.identity();
            match &mut measure.values {
                Values::Words(words) => words.resize(groups, identity),
                Values::Floats(floats) => floats.resize(groups, 0.0),
                Values::Foreign(foreign) => foreign.grow(groups),
                Values::None => {}
            }
            if !measure.skipped.is_empty() {
                measure.skipped.resize(groups, 0);
            }
        }
    }

    pub(super) fn byte_size(&self) -> usize {
        let measures = self.measures.iter().map(|measure| match &measure.values {
            Values::Foreign(foreign) => foreign.byte_size(),
            _ => 8 * (self.rows.capacity() + measure.skipped.capacity()),
        });
        8 * self.rows.capacity() + measures.sum::<usize>()
    }

    pub(super) fn groups_with_rows(&self) -> Vec<u32> {
        let (mut words, mut groups) = (vec![0; self.rows.len().div_ceil(64)], Vec::new());
        vectorized(
            #[inline(always)]
            || {
                for (word, rows) in words.iter_mut().zip(self.rows.chunks(64)) {
                    *word = rows.iter().enumerate().fold(0, |word, (bit, rows)| word | u64::from(*rows != 0) << bit);
                }
            },
        );
        pinot_segment::push_set_bits(&words, 0, &mut groups);
        groups
    }

    pub(super) fn count(&mut self, groups: Groups<'_>, weights: Weights<'_>) {
        let rows = self.rows.as_mut_slice();
        match (groups, weights) {
            (_, Weights::Repeats(weights) | Weights::Aggregated(weights)) => add(rows, weights, groups),
            (Groups::Each(groups), _) => groups.iter().for_each(|&group| rows[group as usize] += 1),
            (Groups::Runs(runs), _) => stretches(runs).for_each(|(group, stretch)| rows[group] += stretch.len() as i64),
        }
    }

    /// Adds rows to one measure.
    pub(super) fn update(
        &mut self,
        measure: usize,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        groups: Groups<'_>,
        weights: Weights<'_>,
    ) -> Result<()> {
        let (total_groups, measure) = (self.rows.len(), &mut self.measures[measure]);
        if let Values::Foreign(foreign) = &mut measure.values {
            return foreign.update(arguments, filter, groups);
        }
        let has_value = match (&measure.operation, arguments.first()) {
            // Its argument says whether the counted expression is null.
            (Operation::Count, Some(is_counted)) => Some(true_rows(is_counted.as_boolean())),
            (_, argument) => argument.and_then(|argument| argument.nulls()).map(|valid| valid.inner().clone()),
        };
        let kept = has_value.into_iter().chain(filter.map(true_rows)).reduce(|left, right| &left & &right);
        let kept = kept.filter(|kept| kept.count_set_bits() < kept.len());
        if let Some(kept) = &kept {
            measure.skipped.resize(total_groups, 0);
            match (weights, groups) {
                (Weights::Repeats(weights) | Weights::Aggregated(weights), _) => {
                    add(&mut measure.skipped, &masked(weights, Some(&!kept), 0), groups)
                }
                (Weights::One, Groups::Runs(runs)) => {
                    for (group, rows) in stretches(runs) {
                        measure.skipped[group] +=
                            (rows.len() - kept.slice(rows.start, rows.len()).count_set_bits()) as i64;
                    }
                }
                (Weights::One, Groups::Each(groups)) => {
                    let skipped = measure.skipped.as_mut_slice();
                    for (groups, word) in groups.chunks(64).zip(kept.bit_chunks().iter_padded()) {
                        groups
                            .iter()
                            .enumerate()
                            .for_each(|(bit, &group)| skipped[group as usize] += (!word >> bit & 1) as i64);
                    }
                }
            }
        }
        match (&measure.values, arguments.first()) {
            (Values::Floats(_), Some(argument)) => {
                let mut floats = masked(argument.as_primitive::<Float64Type>().values(), kept.as_ref(), 0.0);
                if let Weights::Repeats(repeats) = weights {
                    floats.to_mut().iter_mut().zip(repeats).for_each(|(value, &repeats)| *value *= repeats as f64);
                }
                measure.combine_floats(&floats, groups);
            }
            (Values::Words(_), Some(argument)) => {
                let words = words::ordered(argument)
                    .ok_or_else(|| internal_datafusion_err!("the argument does not fit a word"))?;
                let mut words = masked(&words, kept.as_ref(), measure.identity());
                if let (Weights::Repeats(repeats), Operation::SumIntegers) = (weights, &measure.operation) {
                    words
                        .to_mut()
                        .iter_mut()
                        .zip(repeats)
                        .for_each(|(value, &repeats)| *value = value.wrapping_mul(repeats));
                }
                measure.combine_words(&words, groups);
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends updating, so that other totals can [`absorb`](Self::absorb) these.
    pub(super) fn seal(&mut self) -> Result<()> {
        for measure in &mut self.measures {
            if let Values::Foreign(foreign) = &mut measure.values {
                foreign.seal()?;
            }
        }
        Ok(())
    }

    /// Adds group `picks[i]` of the sealed `other` to group `groups[i]`.
    pub(super) fn absorb(&mut self, other: &Self, picks: &[u32], groups: &[u32]) -> Result<()> {
        let (total_groups, groups) = (self.rows.len(), Groups::Each(groups));
        add(&mut self.rows, &picked(&other.rows, picks), groups);
        for (measure, other) in self.measures.iter_mut().zip(&other.measures) {
            if !other.skipped.is_empty() {
                measure.skipped.resize(total_groups, 0);
                add(&mut measure.skipped, &picked(&other.skipped, picks), groups);
            }
            match (&other.values, &mut measure.values) {
                (Values::Words(words), _) => measure.combine_words(&picked(words, picks), groups),
                (Values::Floats(floats), _) => measure.combine_floats(&picked(floats, picks), groups),
                (Values::Foreign(other), Values::Foreign(foreign)) => foreign.absorb(other, picks, groups)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds groups `picks` of `other` as new groups. No measure may be foreign.
    pub(super) fn append(&mut self, other: &Self, picks: &[u32]) {
        fn extend<T: Copy>(values: &mut Vec<T>, other: &[T], picks: &[u32]) {
            values.extend(picks.iter().map(|&pick| other[pick as usize]));
        }
        for (measure, other) in self.measures.iter_mut().zip(&other.measures) {
            if !other.skipped.is_empty() {
                measure.skipped.resize(self.rows.len(), 0);
                extend(&mut measure.skipped, &other.skipped, picks);
            } else if !measure.skipped.is_empty() {
                measure.skipped.resize(self.rows.len() + picks.len(), 0);
            }
            match (&mut measure.values, &other.values) {
                (Values::Words(words), Values::Words(other)) => extend(words, other, picks),
                (Values::Floats(floats), Values::Floats(other)) => extend(floats, other, picks),
                _ => {}
            }
        }
        extend(&mut self.rows, &other.rows, picks);
    }

    /// The result of each output that is not a distinct count.
    pub(super) fn finish(mut self, plan: &AggregatePlan) -> Result<Vec<Option<ArrayRef>>> {
        let (measures, outputs) = (&*plan.measures, &plan.outputs);
        let mut values = Vec::with_capacity(measures.len());
        for (running, measure) in self.measures.iter_mut().zip(measures) {
            let counted: Vec<i64> = match running.skipped.as_slice() {
                [] => self.rows.clone(),
                skipped => self.rows.iter().zip(skipped).map(|(rows, skipped)| rows - skipped).collect(),
            };
            let valid = counted.contains(&0).then(|| NullBuffer::from_iter(counted.iter().map(|&rows| rows > 0)));
            let value: Vec<ArrayRef> = match std::mem::replace(&mut running.values, Values::None) {
                Values::None => Vec::new(),
                Values::Words(words) => vec![words::to_array(words, valid.clone(), &measure.arguments[0].data_type)?],
                Values::Floats(floats) => vec![Arc::new(Float64Array::new(floats.into(), valid.clone()))],
                Values::Foreign(foreign) => foreign.finish(plan.gives_states)?,
            };
            values.push((Int64Array::from(counted), value, valid));
        }
        let sum_of = |measure: usize| &values[measure].1[0];
        let integer_sums = plan.integer_sums.iter();
        let integer_sums =
            integer_sums.map(|sum| sum.finish(sum_of(sum.wrapped), sum.high_halves.map(sum_of), plan.gives_states));
        let integer_sums = integer_sums.collect::<Result<Vec<_>>>()?;
        let rows: ArrayRef = Arc::new(Int64Array::from(self.rows));
        let result = |output: &Output| match *output {
            Output::Rows => Some(Arc::clone(&rows)),
            Output::Count(measure) => Some(Arc::new(values[measure].0.clone()) as ArrayRef),
            Output::CountOrNull(measure) => {
                let (counts, _, valid) = &values[measure];
                Some(Arc::new(Int64Array::new(counts.values().clone(), valid.clone())) as ArrayRef)
            }
            Output::Value(measure) => values[measure].1.first().cloned(),
            Output::State { measure, column } => values[measure].1.get(column).cloned(),
            Output::Average(measure) => {
                let (counts, sums) = (&values[measure].0, values[measure].1.first()?.as_primitive::<Float64Type>());
                let means = sums.values().iter().zip(counts.values()).map(|(sum, &count)| sum / count as f64);
                Some(Arc::new(Float64Array::new(means.collect(), sums.nulls().cloned())) as ArrayRef)
            }
            Output::IntegerSum(sum) => Some(Arc::clone(&integer_sums[sum])),
            Output::DistinctCount(_) => None,
        };
        Ok(outputs.iter().map(result).collect())
    }
}
