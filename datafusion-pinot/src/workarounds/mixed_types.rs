//! The columns of a union or an `INSERT` can get a type that loses part of their values: text beside a date loses its time
//! of day. No report of these is known upstream.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::dml::WriteOp;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union, lit};

use crate::functions::own_call;

fn exact_cast(value: Expr, target: &DataType) -> Result<Expr> {
    own_call("exactcast", vec![value, lit(target.to_string())])
}

/// `rows`, with what `convert` makes of each column.
pub(super) fn converted(
    rows: &Arc<LogicalPlan>,
    convert: impl Fn(usize, Expr) -> Result<Expr>,
) -> Result<Arc<LogicalPlan>> {
    let mut outputs = Vec::new();
    for (at, column) in rows.schema().columns().into_iter().enumerate() {
        outputs.push(match convert(at, column.clone().into())? {
            same @ Expr::Column(_) => same,
            other => other.alias_qualified(column.relation, column.name),
        });
    }
    if outputs.iter().all(|output| output.try_as_col().is_some()) {
        return Ok(Arc::clone(rows));
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(outputs, Arc::clone(rows))?)))
}

/// Whether one input of `union` has text in a column in which another has dates.
fn has_text_beside_date(union: &Union, column: usize) -> bool {
    let types = || union.inputs.iter().map(|input| input.schema().field(column).data_type());
    types().any(DataType::is_string) && types().any(|own| *own == DataType::Date32)
}

pub(super) fn unites_text_and_dates(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Union(union) = plan else { return false };
    (0..union.schema.fields().len()).any(|column| has_text_beside_date(union, column))
}

/// Runs before type coercion.
pub(super) fn refuse_times_of_day(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (LogicalPlan::Union(union), true) = (&plan, unites_text_and_dates(&plan)) else {
        return Ok(Transformed::no(plan));
    };
    let with_dates = |input: &Arc<LogicalPlan>| {
        converted(input, |at, column| {
            let is_cast = input.schema().field(at).data_type().is_string() && has_text_beside_date(union, at);
            if is_cast { exact_cast(column, &DataType::Date32) } else { Ok(column) }
        })
    };
    let inputs = union.inputs.iter().map(with_dates).collect::<Result<_>>()?;
    Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)))
}

/// Whether `plan` is an `INSERT` of rows that do not have its table's types. The planner casts them by the types that they
/// have before coercion, which a union can still change.
pub(super) fn inserts_other_types(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Dml(insert) = plan else { return false };
    let (given, wanted) = (insert.input.schema().fields(), insert.target.schema());
    matches!(insert.op, WriteOp::Insert(_))
        && given.len() == wanted.fields().len()
        && given
            .iter()
            .zip(wanted.fields())
            .any(|(given, wanted)| !given.data_type().equals_datatype(wanted.data_type()))
}

/// Runs after type coercion.
pub(super) fn cast_inserted_rows(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_needed = inserts_other_types(&plan);
    let (LogicalPlan::Dml(insert), true) = (&mut plan, is_needed) else { return Ok(Transformed::no(plan)) };
    let (given, wanted) = (Arc::clone(insert.input.schema()), insert.target.schema());
    insert.input = converted(&insert.input, |at, column| {
        let target = wanted.field(at).data_type();
        if given.field(at).data_type().equals_datatype(target) { Ok(column) } else { exact_cast(column, target) }
    })?;
    Ok(Transformed::yes(plan))
}
