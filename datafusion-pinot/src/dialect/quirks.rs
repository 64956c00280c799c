//! Refuses the single-stage queries whose answer in Pinot is an accident of how it computes them.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use pinot_segment::IndexKind;

use super::nulls::reserved_name;
use crate::PinotTable;
use crate::functions::{RESERVED_PREFIX, compared_operands};

const EXTREMES: [&str; 5] = ["min", "max", "nullablemin", "nullablemax", "minmaxrange"];

/// Checks the node that reads a table's rows, since those above the groups run on other code in Pinot.
pub(super) fn refuse(plan: &LogicalPlan) -> Result<()> {
    let Some(table) = table_below(plan) else { return Ok(()) };
    let check = |expr: &Expr| {
        refuse_stored_nan(expr, &table)?;
        refuse_choice_as_text(expr, plan)?;
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_expressions(|expr| expr.apply(check)).map(drop)
}

/// The table whose own rows `plan` reads.
fn table_below(plan: &LogicalPlan) -> Option<PinotTable> {
    match plan.inputs().first()? {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).ok()?.downcast_ref().cloned(),
        input @ (LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_)) => table_below(input),
        _ => None,
    }
}

/// Releases before 1.1 stored NaN. A search of a dictionary takes it for any value that is above all the others, and
/// `MIN` and `MAX` see it unless they can answer from the metadata.
fn refuse_stored_nan(expr: &Expr, table: &PinotTable) -> Result<()> {
    let (operands, needs_dictionary) = match expr {
        Expr::ScalarFunction(call) if compared_operands(call.name()).is_some() => (&call.args, true),
        Expr::AggregateFunction(call) if EXTREMES.contains(&call.func.name().trim_start_matches(RESERVED_PREFIX)) => {
            (&call.params.args, false)
        }
        _ => return Ok(()),
    };
    match operands.iter().filter_map(Expr::try_as_col).find(|column| holds_nan(table, column, needs_dictionary)) {
        Some(Column { name, .. }) => plan_err!(
            "the column {name:?} holds NaN, which Pinot compares in one way or another by how it reads it: write {name} + 0"
        ),
        None => Ok(()),
    }
}

fn holds_nan(table: &PinotTable, column: &Column, needs_dictionary: bool) -> bool {
    let snapshot = &table.snapshot;
    let Some((at, field)) = snapshot.schema.column_with_name(&column.name) else { return false };
    let mut stored = snapshot.segments.iter().filter_map(|segment| snapshot.columns[at].stored_in(&segment.segment));
    field.data_type().is_floating()
        && stored.any(|own| own.is_known_to_hold_nan() && (!needs_dictionary || own.has_index(IndexKind::Dictionary)))
}

/// Asked for text, `least` and `greatest` compare the text of their arguments, so that 10 is less than 9.
fn refuse_choice_as_text(expr: &Expr, plan: &LogicalPlan) -> Result<()> {
    let (Some("cast" | "concat"), Expr::ScalarFunction(call)) = (reserved_name(expr), expr) else { return Ok(()) };
    for choice in &call.args {
        if let (Some(name @ ("least" | "greatest")), Some(input)) = (reserved_name(choice), plan.inputs().first())
            && choice.get_type(input.schema())?.is_numeric()
            && expr.get_type(input.schema())?.is_string()
        {
            return plan_err!("as text, Pinot's {name} would compare its numbers as text: add 0 to it first");
        }
    }
    Ok(())
}
