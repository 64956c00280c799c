//! What an aggregate computes, in terms of the table's columns.

use std::cmp::Ordering;
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{CaseExpr, Column, IsNotNullExpr};
use datafusion::physical_plan::aggregates::AggregateExec;

use super::integer_sums::{IntegerSum, MAX_CHECKED_ROWS, high_half};
use crate::expr::{
    Function, Program, as_column, as_literal, can_fail, dictionary_column, is_monotonic, largest_value, only_column,
};
use crate::functions::CheckedSum;
use crate::scan::PinotScan;
use crate::words;
use crate::workarounds::direction_of;

/// An expression, as one of the outputs of the plan's program.
#[derive(Debug, Clone)]
pub(super) struct Operand {
    pub(super) expr: PhysicalExprRef,
    pub(super) output: usize,
    pub(super) data_type: DataType,
    /// The only column that it reads, if so, and the expression as a function of that column.
    pub(super) of_column: Option<(usize, Function)>,
}

#[derive(Debug)]
pub(super) struct Key {
    pub(super) value: Operand,
    /// The key's column, if the key never decreases as that grows.
    pub(super) monotonic_in: Option<Operand>,
    /// Bounds on a key that is an integer column.
    pub(super) bounds: Option<RangeInclusive<i64>>,
    /// An estimate of the number of distinct values.
    pub(super) distinct: Option<usize>,
    /// The multi-value column whose elements it is. Each row then counts once for each of them.
    pub(super) elements_of: Option<usize>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Operation {
    /// Only counts the rows that are left out.
    Count,
    SumIntegers,
    SumFloats,
    Min,
    Max,
    /// Any other aggregate, run by DataFusion's own accumulator.
    Foreign(Arc<AggregateFunctionExpr>),
}

/// One running value for each group. `SUM(x)` and `AVG(x)` share theirs.
#[derive(Debug)]
pub(super) struct Measure {
    pub(super) operation: Operation,
    pub(super) arguments: Vec<Operand>,
    pub(super) filter: Option<Operand>,
}

impl Measure {
    pub(super) fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.arguments.iter().chain(&self.filter)
    }

    /// Whether this is MIN or MAX, which repeated rows do not change.
    pub(super) fn is_extreme(&self) -> bool {
        match &self.operation {
            Operation::Foreign(function) => direction_of(function.fun()).is_some(),
            other => matches!(other, Operation::Min | Operation::Max),
        }
    }
}

/// Where one of the aggregate's result columns comes from.
#[derive(Debug, Clone, Copy)]
pub(super) enum Output {
    Rows,
    Count(usize),
    Value(usize),
    Average(usize),
    DistinctCount(usize),
    IntegerSum(usize),
    /// The count of an average's state, which is NULL where there was no value.
    CountOrNull(usize),
    /// One column of the state of DataFusion's own accumulator.
    State {
        measure: usize,
        column: usize,
    },
}

#[derive(Debug, Default)]
pub(super) struct AggregatePlan {
    pub(super) keys: Vec<Key>,
    pub(super) measures: Arc<[Measure]>,
    /// The argument of each `COUNT(DISTINCT …)`.
    pub(super) distincts: Vec<Key>,
    pub(super) outputs: Vec<Output>,
    /// Whether the outputs are the states that DataFusion's last phase merges, in place of results.
    pub(super) gives_states: bool,
    pub(super) integer_sums: Vec<IntegerSum>,
    pub(super) program: Arc<Program>,
}

fn is_key_type(data_type: &DataType) -> bool {
    words::fits(data_type) || matches!(data_type, DataType::Utf8View | DataType::Utf8)
}

/// `value` where `filter` holds, and elsewhere NULL, without being evaluated.
fn only_where(filter: &PhysicalExprRef, value: &PhysicalExprRef) -> Option<PhysicalExprRef> {
    Some(Arc::new(CaseExpr::try_new(None, vec![(Arc::clone(filter), Arc::clone(value))], None).ok()?))
}

impl AggregatePlan {
    /// `None` for anything that DataFusion does as well, or that is not understood.
    pub(super) fn new(
        aggregate: &AggregateExec,
        scan: &PinotScan,
        element: Option<&PhysicalExprRef>,
        gives_states: bool,
    ) -> Result<Option<Self>> {
        // With a limit and no order, DataFusion stops at the first few groups.
        if aggregate.group_expr().has_grouping_set() || aggregate.limit_options().is_some() {
            return Ok(None);
        }
        let mut builder = Builder {
            scan,
            element,
            exprs: Vec::new(),
            measures: Vec::new(),
            plan: Self { gives_states, ..Self::default() },
        };
        if builder.add_all(aggregate).is_none() {
            return Ok(None);
        }
        // The elements can be one key, and nothing else.
        if let Some(element) = element {
            let uses =
                builder.exprs.iter().filter(|expr| expr.exists(|node| Ok(Arc::ptr_eq(node, element))).unwrap_or(true));
            if uses.count() != 1 || builder.plan.keys.iter().all(|key| key.elements_of.is_none()) {
                return Ok(None);
            }
        }
        Ok(Some(Self {
            program: Arc::new(Program::new(&builder.exprs, &scan.snapshot.schema)?),
            measures: builder.measures.into(),
            ..builder.plan
        }))
    }

    /// Whether a row's only effect is to be counted.
    pub(super) fn only_counts(&self) -> bool {
        self.keys.is_empty() && self.measures.is_empty() && self.distincts.is_empty()
    }
}

struct Builder<'a> {
    scan: &'a PinotScan,
    /// What stands in the scan's output for the elements of a list that is unnested.
    element: Option<&'a PhysicalExprRef>,
    exprs: Vec<PhysicalExprRef>,
    measures: Vec<Measure>,
    plan: AggregatePlan,
}

impl Builder<'_> {
    fn add_all(&mut self, aggregate: &AggregateExec) -> Option<()> {
        for (expr, _) in aggregate.group_expr().expr() {
            let key = self.key(self.scan.over_table(expr)?)?;
            self.plan.keys.push(key);
        }
        for (function, filter) in aggregate.aggr_expr().iter().zip(aggregate.filter_expr()) {
            let filter = match filter {
                Some(filter) => Some(self.scan.over_table(filter)?),
                None => None,
            };
            let is_foreign =
                |builder: &Self, measure: usize| matches!(builder.measures[measure].operation, Operation::Foreign(_));
            match (self.output(function, filter)?, self.plan.gives_states) {
                (Output::Average(measure), true) => {
                    self.plan.outputs.extend([Output::CountOrNull(measure), Output::Value(measure)])
                }
                (Output::Value(measure), true) if is_foreign(self, measure) => {
                    let columns = 0..function.state_fields().ok()?.len();
                    self.plan.outputs.extend(columns.map(|column| Output::State { measure, column }));
                }
                (output, _) => self.plan.outputs.push(output),
            }
        }
        Some(())
    }

    fn operand(&mut self, expr: PhysicalExprRef) -> Option<Operand> {
        let schema = &self.scan.snapshot.schema;
        let of_column = match dictionary_column(&expr) {
            Some(column) => Some((column, Function::of_column(&expr, &schema.fields()[column]).ok()?)),
            None => None,
        };
        self.exprs.push(Arc::clone(&expr));
        Some(Operand { output: self.exprs.len() - 1, data_type: expr.data_type(schema).ok()?, of_column, expr })
    }

    fn key(&mut self, expr: PhysicalExprRef) -> Option<Key> {
        let snapshot = &self.scan.snapshot;
        let value = self.operand(expr).filter(|value| is_key_type(&value.data_type))?;
        let summary = value.of_column.as_ref().map(|(column, _)| snapshot.summary(*column));
        let is_plain = as_column(&value.expr).is_some();
        let monotonic_in = match value.of_column {
            Some((column, _))
                if !is_plain
                    && is_monotonic(&value.expr, &snapshot.schema, snapshot.summary(column).bounds.as_ref()) =>
            {
                self.operand(Arc::new(Column::new(snapshot.schema.field(column).name(), column)))
            }
            _ => None,
        };
        Some(Key {
            bounds: summary.filter(|_| is_plain).and_then(|summary| summary.bounds.clone()),
            // Time buckets are far fewer than their timestamps.
            distinct: summary
                .and_then(|summary| summary.distinct)
                .map(|distinct| if monotonic_in.is_some() { distinct.isqrt() } else { distinct }),
            monotonic_in,
            elements_of: only_column(&value.expr)
                .filter(|_| self.element.is_some_and(|element| Arc::ptr_eq(element, &value.expr))),
            value,
        })
    }

    /// Functions are known by their implementation, since users can register others under the same names.
    fn output(&mut self, function: &Arc<AggregateFunctionExpr>, filter: Option<PhysicalExprRef>) -> Option<Output> {
        if !function.order_bys().is_empty() {
            return None;
        }
        let mut arguments =
            function.expressions().iter().map(|expr| self.scan.over_table(expr)).collect::<Option<Vec<_>>>()?;
        let (snapshot, implementation) = (&self.scan.snapshot, function.fun().inner());
        if let Some(filter) = &filter {
            for argument in arguments.iter_mut().filter(|argument| can_fail(argument, &snapshot.schema)) {
                *argument = only_where(filter, argument)?;
            }
        }
        let data_type = match arguments.as_slice() {
            [only] => only.data_type(&snapshot.schema).ok()?,
            _ => DataType::Null,
        };
        if implementation.is::<Count>() && arguments.len() == 1 {
            let argument = Arc::clone(&arguments[0]);
            if function.is_distinct() && is_key_type(&data_type) && !self.plan.gives_states {
                let counted = match filter {
                    Some(filter) => only_where(&filter, &argument)?,
                    None => argument,
                };
                let key = self.key(counted)?;
                self.plan.distincts.push(key);
                return Some(Output::DistinctCount(self.plan.distincts.len() - 1));
            }
            if !function.is_distinct() {
                let is_never_null = as_literal(&argument).is_some_and(|value| !value.is_null())
                    || as_column(&argument).is_some_and(|column| snapshot.summary(column).has_no_nulls);
                arguments[0] = Arc::new(IsNotNullExpr::new(argument));
                return match (is_never_null, filter) {
                    (true, None) => Some(Output::Rows),
                    (true, filter) => self.measure(Operation::Count, Vec::new(), filter).map(Output::Count),
                    (false, None) => self.measure(Operation::Count, Vec::new(), arguments.pop()).map(Output::Count),
                    (false, filter) => self.measure(Operation::Count, arguments, filter).map(Output::Count),
                };
            }
        }
        let is_plain = !function.is_distinct() && *function.field().data_type() == data_type;
        let is_sum = implementation.is::<CheckedSum>();
        if is_plain && is_sum && data_type == DataType::Int64 {
            let may_overflow = largest_value(&arguments[0], snapshot).saturating_mul(snapshot.rows as u128) >= 1 << 63;
            if !may_overflow || snapshot.rows <= MAX_CHECKED_ROWS {
                return self.integer_sum(function.name(), &arguments[0], filter, may_overflow);
            }
        }
        let direction = direction_of(function.fun());
        let operation = match data_type {
            DataType::Float64 if is_plain && (is_sum || implementation.is::<Avg>()) => Operation::SumFloats,
            _ if is_plain && words::fits(&data_type) && direction == Some(Ordering::Less) => Operation::Min,
            _ if is_plain && words::fits(&data_type) && direction == Some(Ordering::Greater) => Operation::Max,
            _ => Operation::Foreign(Arc::clone(function)),
        };
        let is_average = operation == Operation::SumFloats && implementation.is::<Avg>();
        self.measure(operation, arguments, filter).map(if is_average { Output::Average } else { Output::Value })
    }

    fn integer_sum(
        &mut self,
        name: &str,
        value: &PhysicalExprRef,
        filter: Option<PhysicalExprRef>,
        may_overflow: bool,
    ) -> Option<Output> {
        let mut sum_of = |value| self.measure(Operation::SumIntegers, vec![value], filter.clone());
        let wrapped = sum_of(Arc::clone(value))?;
        let high_halves = if may_overflow { Some(sum_of(high_half(value))?) } else { None };
        self.plan.integer_sums.push(IntegerSum { name: name.to_owned(), wrapped, high_halves });
        Some(Output::IntegerSum(self.plan.integer_sums.len() - 1))
    }

    fn measure(
        &mut self,
        operation: Operation,
        arguments: Vec<PhysicalExprRef>,
        filter: Option<PhysicalExprRef>,
    ) -> Option<usize> {
        let is_same = |measure: &Measure| {
            measure.operation == operation
                && measure.arguments.iter().map(|argument| &argument.expr).eq(&arguments)
                && measure.filter.as_ref().map(|filter| &filter.expr) == filter.as_ref()
        };
        if let Some(known) = self.measures.iter().position(is_same) {
            return Some(known);
        }
        let arguments = arguments.into_iter().map(|expr| self.operand(expr)).collect::<Option<_>>()?;
        let filter = match filter {
            Some(filter) => Some(self.operand(filter)?),
            None => None,
        };
        self.measures.push(Measure { operation, arguments, filter });
        Some(self.measures.len() - 1)
    }
}
