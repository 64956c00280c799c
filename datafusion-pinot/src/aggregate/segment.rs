//! Aggregates the selected rows of one segment into slots, and flushes those into the shared groups.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use pinot_segment::{Rows, gather, push_set_bits};

use super::coder::{Coder, Decoder};
use super::job::Job;
use super::plan::{Measure, Operand, Operation};
use super::shortcuts::TreeColumns;
use super::slots::Slots;
use super::totals::{Groups, Totals, Weights};
use crate::block::{Block, SegmentColumns};
use crate::error::IntoQueryResult;
use crate::expr::Evaluator;

/// The most memory that a worker's dense slots take.
const MAX_DENSE_BYTES: usize = 64 << 20;

/// Slots whose totals stay in the first-level cache.
const MAX_FOLDED_SLOTS: usize = 4096;

pub(super) struct SegmentAggregate<'a> {
    job: &'a Job,
    /// Its coders are those of the keys, then those of the folded columns.
    slots: Slots,
    totals: Totals,
    /// For each measure, the coder of its column if it is folded.
    ///
    /// A measure of one small dictionary column is not computed for each row. That column joins the keys, rows are
    /// only counted, and the measure is worked out from the counts when they are flushed.
    folded: Vec<Option<usize>>,
    /// The slots of the keys and the argument of each distinct count, and a bit for each that some row has.
    distincts: Vec<(Slots, Vec<u64>)>,
    evaluator: Evaluator,
    tree: Option<TreeColumns>,
    reservation: MemoryReservation,
}

impl<'a> SegmentAggregate<'a> {
    pub(super) fn new(
        job: &'a Job,
        columns: &mut SegmentColumns,
        expected_rows: usize,
        tree: Option<TreeColumns>,
    ) -> Result<Self> {
        let plan = &*job.plan;
        let mut coders =
            plan.keys.iter().map(|key| Coder::new(key, columns, expected_rows)).collect::<Result<Vec<_>>>()?;
        let is_foreign =
            |measure: &Measure| matches!(measure.operation, Operation::Foreign(_)) && !measure.is_extreme();
        let dense_limit = (8 * expected_rows).min(MAX_DENSE_BYTES / (8 + 16 * plan.measures.len())).max(256);
        let mut folded = vec![None; plan.measures.len()];
        let mut lanes = 1;
        if tree.is_none() && plan.distincts.is_empty() && coders.iter().all(Coder::is_fixed) {
            for (measure, folded) in plan.measures.iter().zip(&mut folded).filter(|(measure, _)| !is_foreign(measure)) {
                *folded = fold(measure, &mut coders, columns, expected_rows, dense_limit)?;
            }
            let slots = coders.iter().map(Coder::len).fold(1, usize::saturating_mul);
            lanes = if !coders.is_empty() && slots <= 32 && expected_rows > 4096 { 4 } else { 1 };
        }

        let max_keys = job.thresholds.max_local_keys;
        let mut distincts = Vec::new();
        for argument in &plan.distincts {
            let group = (!plan.keys.is_empty()).then(Coder::given);
            let coders = group.into_iter().chain([Coder::new(argument, columns, expected_rows)?]).collect();
            distincts.push((
                Slots::new(coders, (512 * expected_rows).clamp(256, 2 * MAX_DENSE_BYTES), max_keys, expected_rows, 1),
                Vec::new(),
            ));
        }
        let keys = coders.iter().chain(distincts.iter().flat_map(|(slots, _)| &slots.coders)).filter_map(Coder::input);
        let measures = plan.measures.iter().zip(&folded).filter(|(_, folded)| folded.is_none());
        let operands = measures
            .flat_map(|(measure, _)| measure.operands().skip(if tree.is_some() { measure.arguments.len() } else { 0 }));
        let evaluator = Evaluator::of_outputs(&plan.program, keys.chain(operands.map(|operand| operand.output)));
        let (slots, totals) =
            (Slots::new(coders, dense_limit, max_keys, expected_rows, lanes), Totals::new(&plan.measures)?);
        Ok(Self { job, slots, totals, folded, distincts, evaluator, tree, reservation: job.memory.new_empty() })
    }

    pub(super) fn add(&mut self, mut rows: Rows<'_>, columns: &mut SegmentColumns) -> Result<()> {
        while !rows.is_empty() {
            let mut block = columns.block(rows.clone());
            self.add_block(&mut block)?;
            rows = rows.split_at(block.len()).1;
            if self.slots.is_full() || self.distincts.iter().any(|(slots, _)| slots.is_full()) {
                self.job.metrics.early_flushes.add(1);
                self.flush()?;
                for slots in std::iter::once(&mut self.slots).chain(self.distincts.iter_mut().map(|(slots, _)| slots)) {
                    slots.coders.iter_mut().for_each(Coder::reset_if_full);
                    slots.lay_out();
                }
            }
        }
        Ok(())
    }

    fn add_block(&mut self, block: &mut Block<'_, '_>) -> Result<()> {
        let mut inputs = self.evaluator.evaluate_some(block)?;
        let lists = self.job.plan.keys.iter().enumerate().find_map(|(key, found)| Some((key, found.elements_of?)));
        let element_rows =
            lists.map(|(key, column)| self.slots.coders[key].read_elements(block, column)).transpose()?;
        // A coder that is left out has a code for each element already.
        let encode =
            |coders: &mut [Coder], left_out: Option<usize>, block: &mut Block<'_, '_>, inputs: &[Option<ArrayRef>]| {
                coders.iter_mut().enumerate().filter(|(at, _)| Some(*at) != left_out).try_for_each(|(_, coder)| {
                    coder.encode(block, inputs)?;
                    element_rows.as_ref().map_or(Ok(()), |rows| coder.spread(block, rows))
                })
            };
        encode(&mut self.slots.coders, lists.map(|(key, _)| key), block, &inputs)?;
        if !self.slots.fits() {
            self.flush()?;
            self.slots.lay_out();
        }
        let counts =
            self.tree.as_mut().map(|tree| tree.read(block.rows(), &self.job.plan, &mut inputs)).transpose()?.flatten();
        let weights = counts.as_ref().map_or(Weights::One, |counts| Weights::Aggregated(counts.values()));
        let input = |operand: &Operand| {
            let values = inputs[operand.output].clone();
            let values = values.ok_or_else(|| internal_datafusion_err!("{} was not evaluated", operand.expr))?;
            element_rows.as_ref().map_or(Ok(Arc::clone(&values)), |rows| gather(&values, rows).in_query())
        };
        let rows = element_rows.as_ref().map_or(block.len(), Vec::len);

        let (groups, slot_count) = self.slots.assign(block, rows)?;
        if slot_count > self.totals.rows.len() {
            self.totals.grow(slot_count);
            self.reservation.try_resize(self.totals.byte_size())?;
        }
        self.totals.count(groups, weights);
        for (index, measure) in
            self.job.plan.measures.iter().enumerate().filter(|(index, _)| self.folded[*index].is_none())
        {
            update(&mut self.totals, index, measure, input, groups, weights)?;
        }

        for index in 0..self.distincts.len() {
            let slots = &mut self.distincts[index].0;
            let given = (slots.coders.len() > 1).then_some(0);
            given.iter().for_each(|&at| slots.coders[at].give(self.slots.assigned(), slot_count));
            encode(&mut slots.coders, given, block, &inputs)?;
            if !slots.fits() {
                self.flush_distinct(index, &self.group_ids()?)?;
                self.distincts[index].0.lay_out();
            }
            let (slots, is_seen) = &mut self.distincts[index];
            let (groups, slot_count) = slots.assign(block, rows)?;
            is_seen.resize(slot_count.div_ceil(64), 0);
            let words = is_seen.as_mut_slice();
            let mut see = |slot: u32| words[slot as usize / 64] |= 1 << (slot % 64);
            match groups {
                Groups::Each(slots) => slots.iter().copied().for_each(see),
                Groups::Runs(runs) => runs.iter().for_each(|&(slot, _)| see(slot)),
            }
        }
        Ok(())
    }

    /// Moves everything aggregated so far into the shared groups.
    pub(super) fn flush(&mut self) -> Result<()> {
        if !self.distincts.is_empty() {
            let ids = self.group_ids()?;
            (0..self.distincts.len()).try_for_each(|index| self.flush_distinct(index, &ids))?;
        }
        let plan = &*self.job.plan;
        let mut totals = std::mem::replace(&mut self.totals, Totals::new(&plan.measures)?);
        let mut slots = totals.groups_with_rows();
        if slots.is_empty() {
            return Ok(());
        }
        for (index, measure) in plan.measures.iter().enumerate() {
            let Some(coder) = self.folded[index] else { continue };
            let Some((_, codes)) = self.slots.coders[coder].column() else { continue };
            for slots in slots.chunks(self.job.thresholds.flush_groups) {
                let values = codes.values(&self.slots.codes_of(coder, slots))?;
                let input = |operand: &Operand| match &operand.of_column {
                    Some((_, function)) => function.apply(Arc::clone(&values)),
                    None => Err(internal_datafusion_err!("{} is not a function of one column", operand.expr)),
                };
                let repeats: Vec<i64> = slots.iter().map(|&slot| totals.rows[slot as usize]).collect();
                update(&mut totals, index, measure, input, Groups::Each(slots), Weights::Repeats(&repeats))?;
            }
        }
        totals.seal()?;

        // Slots that differ only in their lane or their folded columns are one group.
        let stride = self.slots.stride(plan.keys.len()) as u32;
        let mut picks = slots.clone();
        if stride > 1 {
            let by_group = slots.chunk_by(|left, right| left / stride == right / stride);
            let groups: Vec<u32> =
                by_group.zip(0..).flat_map(|(slots, group)| slots.iter().map(move |_| group)).collect();
            slots.dedup_by_key(|slot| *slot / stride);
            let mut merged = Totals::new(&plan.measures)?;
            merged.grow(slots.len());
            merged.absorb(&totals, &picks, &groups)?;
            merged.seal()?;
            (totals, picks) = (merged, (0..slots.len() as u32).collect());
        }
        let mut picks = picks.as_slice();
        visit_keys(&self.slots, 0..plan.keys.len(), &slots, self.job.thresholds.flush_groups, |slots, keys| {
            let own;
            (own, picks) = picks.split_at(slots.len());
            self.job.groups.merge(&keys, &totals, own)
        })
    }

    /// The shared group of each slot that has rows.
    fn group_ids(&self) -> Result<Vec<i64>> {
        let mut ids = vec![0; self.totals.rows.len()];
        let wanted = self.totals.groups_with_rows();
        visit_keys(
            &self.slots,
            0..self.slots.coders.len(),
            &wanted,
            self.job.thresholds.flush_groups,
            |slots, keys| {
                let found = self.job.groups.ids(&keys, slots.len())?;
                slots.iter().zip(found).for_each(|(&slot, id)| ids[slot as usize] = id);
                Ok(())
            },
        )?;
        Ok(ids)
    }

    fn flush_distinct(&mut self, index: usize, group_ids: &[i64]) -> Result<()> {
        let (pairs, is_seen) = &mut self.distincts[index];
        let argument = pairs.coders.len() - 1;
        let mut seen = Vec::new();
        push_set_bits(&std::mem::take(is_seen), 0, &mut seen);
        visit_keys(pairs, argument..argument + 1, &seen, self.job.thresholds.flush_groups, |slots, mut keys| {
            if argument > 0 {
                let ids = pairs.codes_of(0, slots).into_iter().map(|slot| group_ids[slot as usize]);
                keys.insert(0, Arc::new(Int64Array::from_iter_values(ids)));
            }
            self.job.distincts[index].add_keys(&keys, slots.len())
        })
    }
}

/// Adds the measure's column to `coders` if that is worth it, and gives its place there.
fn fold(
    measure: &Measure,
    coders: &mut Vec<Coder>,
    columns: &mut SegmentColumns,
    rows: usize,
    dense_limit: usize,
) -> Result<Option<usize>> {
    let mut used = measure.operands().map(|operand| operand.of_column.as_ref().map(|(column, _)| *column));
    let Some(Some(column)) = used.next().filter(|first| used.all(|other| other == *first)) else { return Ok(None) };
    let slots = coders.iter().map(Coder::len).fold(1, usize::saturating_mul);
    let is_text = matches!(measure.operation, Operation::Foreign(_));
    // Without keys, summing vectors of values is quicker than counting; not so comparing text.
    let limit = if is_text {
        rows / 2
    } else if coders.is_empty() {
        0
    } else {
        MAX_FOLDED_SLOTS.min(rows / 32)
    }
    .min(dense_limit / 4);
    let Some(codes) = columns.codes(column)?.filter(|codes| !codes.has_large_entries() && slots <= limit) else {
        return Ok(None);
    };
    if let Some(known) = coders.iter().position(|coder| coder.column().is_some_and(|(other, _)| other == column)) {
        return Ok(Some(known));
    }
    Ok((slots.saturating_mul(codes.len()) <= limit).then(|| {
        coders.push(Coder::of_ids(column, codes));
        coders.len() - 1
    }))
}

fn update(
    totals: &mut Totals,
    index: usize,
    measure: &Measure,
    input: impl Fn(&Operand) -> Result<ArrayRef>,
    groups: Groups<'_>,
    weights: Weights<'_>,
) -> Result<()> {
    let arguments = measure.arguments.iter().map(&input).collect::<Result<Vec<_>>>()?;
    let filter = measure.filter.as_ref().map(&input).transpose()?;
    totals.update(index, &arguments, filter.as_ref().map(|filter| filter.as_boolean()), groups, weights)
}

/// Calls `visit` with up to `max_slots` of the `wanted` slots at a time, and the values that some `keys` have there.
fn visit_keys(
    slots: &Slots,
    keys: std::ops::Range<usize>,
    wanted: &[u32],
    max_slots: usize,
    mut visit: impl FnMut(&[u32], Vec<ArrayRef>) -> Result<()>,
) -> Result<()> {
    let coders = &slots.coders[keys.clone()];
    let decoders = coders.iter().map(Coder::decoder).collect::<Result<Vec<Decoder>>>()?;
    let batch = coders
        .iter()
        .filter_map(Coder::column)
        .map(|(_, codes)| codes.column.entries_per_batch())
        .fold(max_slots, usize::min);
    wanted.chunks(batch).try_for_each(|wanted| {
        let values =
            decoders.iter().zip(keys.clone()).map(|(decoder, key)| decoder.values(&slots.codes_of(key, wanted)));
        visit(wanted, values.collect::<Result<_>>()?)
    })
}
