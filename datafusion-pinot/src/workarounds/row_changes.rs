//! `DELETE` and `UPDATE` of a table in memory. DataFusion hands the table the filters that it finds in the optimized plan,
//! and passes over all else, so a join, a limit or a condition that is never true changes every row. It also does this while
//! it plans, even for `EXPLAIN`. No report of this is known upstream.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Analyze, DmlStatement, LogicalPlan, LogicalPlanBuilder, WriteOp, lit};

/// Whether DataFusion finds every condition in `rows`.
fn is_filtered_scan(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::TableScan(scan) => scan.fetch.is_none(),
        LogicalPlan::SubqueryAlias(alias) => is_filtered_scan(&alias.input),
        LogicalPlan::Filter(filter) => {
            // It knows a table by its own name, and by the first alias above it.
            let table = match &*filter.input {
                LogicalPlan::SubqueryAlias(alias) => &*alias.input,
                other => other,
            };
            matches!(table, LogicalPlan::TableScan(_)) && is_filtered_scan(table)
        }
        _ => false,
    }
}

fn changes_rows(statement: &DmlStatement) -> bool {
    matches!(statement.op, WriteOp::Delete | WriteOp::Update | WriteOp::Truncate)
}

/// The plan to run in the place of the optimized `plan`, if it needs another.
pub(super) fn mend(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    match plan {
        LogicalPlan::Explain(explain) if matches!(&*explain.plan, LogicalPlan::Dml(inner) if changes_rows(inner)) => {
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
    if !is_filtered_scan(rows) {
        return plan_err!(
            "{table_name} cannot be changed with a subquery, a join, a limit or a repeated expression: use CREATE OR \
             REPLACE TABLE … AS SELECT"
        );
    }
    Ok(None)
}
