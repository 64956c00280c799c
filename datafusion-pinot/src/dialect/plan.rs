//! The parts of the dialect that change what a plan reads, and what it groups by.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, TableScan};

use crate::snapshot::nullable_twin;
use crate::{Nulls, PinotTable};

pub(super) fn rewrite(plan: LogicalPlan, handles_nulls: bool) -> Result<LogicalPlan> {
    let (nulls, mut has_changed) = (if handles_nulls { Nulls::Null } else { Nulls::Defaults }, false);
    let rewrite_node = |mut plan: LogicalPlan| {
        if has_changed {
            plan = with_null_tests(plan)?.recompute_schema()?;
        }
        let rewritten = match &plan {
            LogicalPlan::TableScan(scan) => showing(scan, nulls)?,
            LogicalPlan::Aggregate(aggregate) => by_elements(aggregate)?,
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let lists: Vec<_> =
                    input.schema().iter().filter(|(_, field)| is_list(field.data_type())).map(Column::from).collect();
                let exploded = (!lists.is_empty()).then(|| {
                    lists
                        .into_iter()
                        .try_fold(LogicalPlanBuilder::from(Arc::clone(input)), LogicalPlanBuilder::unnest_column)
                });
                exploded.map(|builder| builder?.distinct()?.build()).transpose()?
            }
            _ => None,
        };
        has_changed |= rewritten.is_some();
        Ok(Transformed::new_transformed(rewritten.unwrap_or(plan), has_changed))
    };
    plan.transform_up_with_subqueries(rewrite_node).data()
}

fn is_list(data_type: &DataType) -> bool {
    matches!(data_type, DataType::List(_))
}

/// The scan of a Pinot table whose null rows show `nulls`.
fn showing(scan: &TableScan, nulls: Nulls) -> Result<Option<LogicalPlan>> {
    let provider = source_as_provider(&scan.source).ok();
    let Some(table) = provider.as_ref().and_then(|table| table.downcast_ref::<PinotTable>()) else { return Ok(None) };
    let source = provider_as_source(Arc::new(table.showing(nulls)));
    LogicalPlanBuilder::scan(scan.table_name.clone(), source, scan.projection.clone())?.build().map(Some)
}

/// `IS NULL` and `COALESCE` see the null vector even while null handling is off.
fn with_null_tests(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let with_nulls = |expr: &mut Expr| {
        let Expr::Column(column) = expr else { return false };
        let twin = Column::new(column.relation.clone(), nullable_twin(&column.name));
        schema.has_column(&twin).then(|| *column = twin).is_some()
    };
    let rewrite = |mut expr: Expr| {
        let has_changed = match &mut expr {
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => with_nulls(operand),
            Expr::ScalarFunction(call) if call.name() == "pinot_coalesceorzero" => {
                call.args.iter_mut().map(with_nulls).filter(|has_changed| *has_changed).count() > 0
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, has_changed))
    };
    let keeping_name = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(rewrite)?.update_data(|expr| name.restore(expr)))
    };
    plan.map_expressions(keeping_name).data()
}

/// Groups by each element of the keys that are lists: a row counts once for each combination.
fn by_elements(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let (schema, mut keys, mut lists) = (aggregate.input.schema(), Vec::new(), Vec::new());
    for key in &aggregate.group_expr {
        if !matches!(key, Expr::GroupingSet(_)) && is_list(&key.get_type(schema)?) {
            // The aggregates still see the whole list, under its own name.
            let (element, (relation, name)) = (format!("element {}", lists.len() + 1), key.qualified_name());
            keys.push(Expr::Column(Column::new_unqualified(&element)).alias_qualified(relation, name));
            lists.push((key.clone().unalias().alias(&element), Column::new_unqualified(element)));
        } else {
            keys.push(key.clone());
        }
    }
    if lists.is_empty() {
        return Ok(None);
    }
    let columns = schema.columns().into_iter().map(Expr::Column).chain(lists.iter().map(|(list, _)| list.clone()));
    let rows = LogicalPlanBuilder::from(Arc::clone(&aggregate.input)).project(columns)?;
    let rows = lists.into_iter().try_fold(rows, |rows, (_, element)| rows.unnest_column(element))?.build()?;
    Aggregate::try_new(Arc::new(rows), keys, aggregate.aggr_expr.clone()).map(LogicalPlan::Aggregate).map(Some)
}
