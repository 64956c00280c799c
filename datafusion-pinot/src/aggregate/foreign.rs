//! Runs any of DataFusion's aggregates on our groups.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::totals::Groups;

const UNSEEN: u32 = u32::MAX;

pub(super) struct Foreign {
    function: Arc<AggregateFunctionExpr>,
    accumulator: Box<dyn GroupsAccumulator>,
    /// The accumulator's own number for each group. It assumes that every group it knows of has had a row.
    numbers: Vec<u32>,
    seen: usize,
    /// Its state, once that has been taken to be merged.
    state: Vec<ArrayRef>,
}

impl Foreign {
    pub(super) fn new(function: &Arc<AggregateFunctionExpr>) -> Result<Self> {
        let factory = Arc::clone(function);
        let accumulator = match function.groups_accumulator_supported() {
            true => function.create_groups_accumulator()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || factory.create_accumulator())),
        };
        Ok(Self { function: Arc::clone(function), accumulator, numbers: Vec::new(), seen: 0, state: Vec::new() })
    }

    pub(super) fn grow(&mut self, groups: usize) {
        self.numbers.resize(groups, UNSEEN);
    }

    pub(super) fn byte_size(&self) -> usize {
        self.accumulator.size() + 4 * self.numbers.capacity()
    }

    fn number(&mut self, groups: Groups<'_>) -> Vec<usize> {
        let mut number = |group: u32| {
            let number = &mut self.numbers[group as usize];
            if *number == UNSEEN {
                (*number, self.seen) = (self.seen as u32, self.seen + 1);
            }
            *number as usize
        };
        match groups {
            Groups::Each(groups) => groups.iter().map(|&group| number(group)).collect(),
            Groups::Runs(runs) => runs.iter().fold(Vec::new(), |mut numbers, &(group, end)| {
                numbers.resize(end as usize, number(group));
                numbers
            }),
        }
    }

    pub(super) fn update(
        &mut self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        groups: Groups<'_>,
    ) -> Result<()> {
        let numbers = self.number(groups);
        self.accumulator.update_batch(arguments, &numbers, filter, self.seen)
    }

    pub(super) fn seal(&mut self) -> Result<()> {
        self.state = self.accumulator.state(EmitTo::All)?;
        Ok(())
    }

    /// Merges group `picks[i]` of the sealed `other` into the `i`th of `groups`.
    pub(super) fn absorb(&mut self, other: &Self, picks: &[u32], groups: Groups<'_>) -> Result<()> {
        let picks = UInt32Array::from_iter_values(picks.iter().map(|&pick| other.numbers[pick as usize]));
        let numbers = self.number(groups);
        self.accumulator.merge_batch(&take_arrays(&other.state, &picks, None)?, &numbers, self.seen)
    }

    /// The result for each group, or else the columns of its state. Only the one group of an aggregate with no keys can
    /// have had no rows.
    pub(super) fn finish(mut self, gives_state: bool) -> Result<Vec<ArrayRef>> {
        if self.seen == 0 {
            let mut empty = self.function.create_accumulator()?;
            let values = if gives_state { empty.state()? } else { vec![empty.evaluate()?] };
            return values.iter().map(|value| value.to_array_of_size(self.numbers.len())).collect();
        }
        let columns = if gives_state {
            self.accumulator.state(EmitTo::All)?
        } else {
            vec![self.accumulator.evaluate(EmitTo::All)?]
        };
        Ok(take_arrays(&columns, &UInt32Array::from(self.numbers), None)?)
    }
}
