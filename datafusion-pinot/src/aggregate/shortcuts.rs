//! Answers for a whole segment that read none of its rows. Each applies only where it is exact.

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use pinot_segment::{ColumnCursor, ColumnMetadata, DimensionUse, IndexKind, Rows, StarTreeFunction, StarTreeMetadata};

use super::job::Job;
use super::plan::{AggregatePlan, Measure, Operation, Output};
use super::totals::{Groups, Totals, Weights};
use crate::block::SegmentColumns;
use crate::error::IntoQueryResult;
use crate::expr::{as_column, collect_columns, unwrap_cast};
use crate::filter::Selection;
use crate::functions::json::IndexedMatch;

/// Star-trees store DOUBLEs, which hold every integer below this.
const MAX_EXACT_INTEGER: u128 = 1 << 53;

/// The totals of an unfiltered, ungrouped segment, if every measure is a MIN or MAX that the segment records.
pub(super) fn from_bounds(plan: &AggregatePlan, columns: &mut SegmentColumns) -> Result<Option<Totals>> {
    if !plan.keys.is_empty()
        || !plan.distincts.is_empty()
        || !plan.measures.iter().all(|measure| measure.is_extreme() && measure.filter.is_none())
    {
        return Ok(None);
    }
    let mut totals = Totals::new(&plan.measures)?;
    totals.grow(1);
    totals.rows[0] = columns.total_docs().into();
    for (index, measure) in plan.measures.iter().enumerate() {
        let Some(column) = as_column(&measure.arguments[0].expr) else { return Ok(None) };
        let Some(ends) = ends(column, columns)? else { return Ok(None) };
        totals.update(index, &[ends], None, Groups::Each(&[0, 0]), Weights::One)?;
    }
    totals.seal()?;
    Ok(Some(totals))
}

/// A column's least and greatest value, from its metadata or else its dictionary.
fn ends(column: usize, columns: &mut SegmentColumns) -> Result<Option<ArrayRef>> {
    let (snapshot, segment) = (columns.snapshot(), &columns.segment().segment);
    let Some((metadata, stored)) = segment.metadata().zip(snapshot.columns[column].stored_in(segment)) else {
        return Ok(None);
    };
    if let Some(bounds) = metadata.exact_bounds(stored) {
        let ends = Int64Array::from(vec![*bounds.start(), *bounds.end()]);
        return Ok(Some(cast(&ends, snapshot.schema.field(column).data_type())?));
    }
    let is_exact = metadata.dictionary_is_exact(stored);
    let codes = columns.codes(column)?.filter(|codes| is_exact && codes.column.ids_are_ordered());
    codes.map(|codes| codes.values(&[0, codes.cardinality - 1])).transpose()
}

/// A star-tree's stored aggregates, standing in for the arguments of the measures.
pub(super) struct TreeColumns {
    counts: Option<ColumnCursor>,
    arguments: Vec<Option<ColumnCursor>>,
}

impl TreeColumns {
    /// Puts each measure's argument among `inputs`, and gives the number of rows that each record stands for.
    pub(super) fn read(
        &mut self,
        records: &Rows<'_>,
        plan: &AggregatePlan,
        inputs: &mut [Option<ArrayRef>],
    ) -> Result<Option<Int64Array>> {
        for (cursor, measure) in self.arguments.iter_mut().zip(plan.measures.iter()) {
            if let (Some(cursor), [argument]) = (cursor, measure.arguments.as_slice()) {
                let mut values = cursor.read(records, &DataType::Float64).in_query()?;
                if !argument.data_type.is_floating() {
                    // Only exact totals are read from a tree.
                    let whole: Int64Array = values.as_primitive::<Float64Type>().unary(|total| total as i64);
                    values = cast(&whole, &argument.data_type)?;
                }
                inputs[argument.output] = Some(values);
            }
        }
        let counts =
            self.counts.as_mut().map(|counts| counts.read(records, &DataType::Int64)).transpose().in_query()?;
        Ok(counts.map(|counts| counts.as_primitive::<Int64Type>().clone()))
    }
}

/// The records of a star-tree that answer the job, if one does and they are far fewer than the rows.
pub(super) fn from_star_tree(
    job: &Job,
    columns: &mut SegmentColumns,
) -> Result<Option<(SegmentColumns, Selection, TreeColumns)>> {
    let Some(reader) = columns.reader().cloned() else { return Ok(None) };
    let (plan, metadata) = (&*job.plan, reader.metadata());
    if metadata.star_trees.is_empty() || columns.segment().visible.is_some() {
        return Ok(None);
    }
    // A JSON index knows rows, not records.
    let operands = plan.keys.iter().chain(&plan.distincts).map(|key| &key.value);
    let operands = operands.chain(plan.measures.iter().flat_map(Measure::operands));
    for expr in operands.map(|operand| &operand.expr).chain(job.filters.iter()) {
        let is_indexed = |call: IndexedMatch| job.scan.snapshot.may_have_json_index(call.column);
        if expr.exists(|node| Ok(IndexedMatch::of(node).is_some_and(is_indexed)))? {
            return Ok(None);
        }
    }
    // Trees know nothing of null vectors.
    let plain = |column: usize| {
        let column = &job.scan.snapshot.columns[column];
        column
            .stored_in(&columns.segment().segment)
            .filter(|stored| stored.is_single_value && !(column.shows_nulls && stored.has_index(IndexKind::NullVector)))
    };
    let (mut grouped, mut filtered) = (Vec::new(), Vec::new());
    let keys = plan.keys.iter().chain(&plan.distincts).map(|key| &key.value);
    keys.chain(plan.measures.iter().filter_map(|measure| measure.filter.as_ref()))
        .for_each(|operand| collect_columns(&operand.expr, &mut grouped));
    job.filters.iter().for_each(|filter| collect_columns(filter, &mut filtered));
    let Some(dimensions) = grouped
        .iter()
        .chain(&filtered)
        .map(|&column| Some((column, plain(column)?.name.clone())))
        .collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };
    let stored = |measure: &Measure| match measure.arguments.as_slice() {
        [] if measure.operation == Operation::Count => Some(None),
        [argument] => {
            stored_aggregate(measure, plain(as_column(unwrap_cast(&argument.expr))?)?, metadata.total_docs).map(Some)
        }
        _ => None,
    };
    let Some(aggregates) = plan.measures.iter().map(stored).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let needs_counts = plan
        .outputs
        .iter()
        .any(|output| matches!(output, Output::Rows | Output::Count(_) | Output::CountOrNull(_) | Output::Average(_)));
    let answers = |tree: &StarTreeMetadata| {
        dimensions.iter().all(|(_, name)| tree.dimensions.contains(name))
            && aggregates.iter().flatten().all(|(function, column)| tree.has_aggregate(*function, column))
            && (!needs_counts || tree.has_aggregate(StarTreeFunction::Count, "*"))
    };
    let Some(position) = metadata.star_trees.iter().position(answers) else { return Ok(None) };
    let tree = reader.star_tree(position).in_query()?;

    let mut uses = vec![DimensionUse::default(); tree.metadata().dimensions.len()];
    for (name, dimension) in tree.metadata().dimensions.iter().zip(&mut uses) {
        let Some(&(column, _)) = dimensions.iter().find(|(_, used)| used == name) else { continue };
        dimension.is_needed = true;
        let set = job
            .predicate
            .conjuncts()
            .iter()
            .filter_map(|conjunct| conjunct.as_set())
            .find(|(tested, _)| *tested == column);
        dimension.ids =
            set.zip(tree.dimension(name)).map(|((_, set), stored)| stored.ids_in(set)).transpose().in_query()?;
    }
    let records = tree.records(&uses).in_query()?;
    if 2 * records.len() > metadata.total_docs as usize {
        return Ok(None);
    }
    let cursor = |function, column: &str| tree.aggregate(function, column).cloned().map(ColumnCursor::new);
    let arguments = aggregates
        .iter()
        .map(|stored| stored.as_ref().and_then(|(function, column)| cursor(*function, column)))
        .collect();
    let mut records_as_table = columns.of_tree(&tree);
    let selection = Selection::of_records(records, &job.predicate, &mut records_as_table, &job.scan.metrics)?;
    Ok(Some((records_as_table, selection, TreeColumns { counts: cursor(StarTreeFunction::Count, "*"), arguments })))
}

/// The stored aggregate that equals `measure` of `column`, digit for digit.
fn stored_aggregate(measure: &Measure, column: &ColumnMetadata, rows: u32) -> Option<(StarTreeFunction, String)> {
    let (stored_type, read_as) = (column.value_type(), &measure.arguments[0].data_type);
    let is_exact_over = |rows: u32| {
        let largest =
            column.integer_bounds().map(|bounds| bounds.start().unsigned_abs().max(bounds.end().unsigned_abs()));
        largest.is_some_and(|largest| u128::from(largest) * u128::from(rows) < MAX_EXACT_INTEGER)
    };
    let function = match measure.operation {
        Operation::SumFloats if stored_type.is_floating() => StarTreeFunction::Sum,
        Operation::SumFloats | Operation::SumIntegers if stored_type.is_integer() && is_exact_over(rows) => {
            StarTreeFunction::Sum
        }
        // Java's MIN of floats is NaN if any is, so only integers qualify.
        Operation::Min if stored_type == *read_as && stored_type.is_integer() && is_exact_over(1) => {
            StarTreeFunction::Min
        }
        Operation::Max if stored_type == *read_as && stored_type.is_integer() && is_exact_over(1) => {
            StarTreeFunction::Max
        }
        _ => return None,
    };
    Some((function, column.name.clone()))
}
