//! `DELETE` and `UPDATE` of a table in memory. DataFusion hands the table the filters that it finds in the optimized plan,
//! and passes over all else, so a join, a limit or a condition that is never true changes every row. It also does this while
//! it plans, even for `EXPLAIN`. No report of this is known upstream.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{Analyze, DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, WriteOp, lit};

use super::opaque::is_hidden;

/// Whether `output` is the input's column of the same name.
fn passes_column_on(output: &Expr) -> bool {
    let Expr::Alias(Alias { expr: value, name, .. }) = output else { return output.try_as_col().is_some() };
    let inner = match &**value {
        Expr::ScalarFunction(call) if is_hidden(value) => call.args.first(),
        other => Some(other),
    };
    inner.and_then(Expr::try_as_col).is_some_and(|column| column.name == *name)
}

/// Whether DataFusion finds every condition in `rows`. In a filter, it knows the table only by its name and by an alias
/// that stands right above the scan.
fn is_filtered_scan(rows: &LogicalPlan, is_below_filter: bool) -> bool {
    match rows {
        LogicalPlan::TableScan(scan) => scan.fetch.is_none(),
        LogicalPlan::Filter(filter) => is_filtered_scan(&filter.input, true),
        LogicalPlan::SubqueryAlias(alias) => {
            (!is_below_filter || matches!(*alias.input, LogicalPlan::TableScan(_)))
                && is_filtered_scan(&alias.input, is_below_filter)
        }
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(passes_column_on) && is_filtered_scan(&projection.input, is_below_filter)
        }
        _ => false,
    }
}

/// The table could not read a common subexpression of such a plan.
pub(super) fn is_row_change(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Analyze(analyze) => is_row_change(&analyze.input),
        LogicalPlan::Dml(statement) => matches!(statement.op, WriteOp::Delete | WriteOp::Update | WriteOp::Truncate),
        _ => false,
    }
}

/// The plan to run in the place of the optimized `plan`, if it needs another.
pub(super) fn mend(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    match plan {
        LogicalPlan::Explain(explain) if is_row_change(&explain.plan) => {
            plan_err!("EXPLAIN would carry out this statement: explain a SELECT with the same condition")
        }
        LogicalPlan::Analyze(analyze) => {
            let with_input = |input| LogicalPlan::Analyze(Analyze { input: Arc::new(input), ..analyze.clone() });
            Ok(mend(&analyze.input)?.map(with_input))
        }
        LogicalPlan::Dml(statement) if matches!(statement.op, WriteOp::Delete | WriteOp::Update) => {
            mend_statement(statement)
        }
        _ => Ok(None),
    }
}

fn mend_statement(statement: &DmlStatement) -> Result<Option<LogicalPlan>> {
    let DmlStatement { table_name, target, op, .. } = statement;
    let rows = match &*statement.input {
        LogicalPlan::Projection(assignments) if *op == WriteOp::Update => &*assignments.input,
        other => other,
    };
    if matches!(rows, LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row) {
        let none = LogicalPlanBuilder::scan(table_name.clone(), Arc::clone(target), None)?.filter(lit(false))?;
        return Ok(Some(LogicalPlan::Dml(DmlStatement { input: Arc::new(none.build()?), ..statement.clone() })));
    }
    if !is_filtered_scan(rows, false) {
        return plan_err!(
            "{table_name} cannot be changed with a subquery, a join or a limit: use CREATE OR REPLACE TABLE … AS SELECT"
        );
    }
    Ok(None)
}
