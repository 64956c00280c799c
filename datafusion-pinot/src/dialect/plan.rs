//! The parts of the dialect that change what a plan reads, and what it groups by.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, Limit, LogicalPlan, LogicalPlanBuilder, TableScan,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::clauses::Facts;
use super::nulls::{self, Showing};
use super::quirks;
use crate::expr::lineage::map_with_readings;
use crate::workarounds::sort_by_columns;
use crate::{Nulls, PinotTable};

pub(super) fn rewrite(mut plan: LogicalPlan, facts: Facts) -> Result<LogicalPlan> {
    let is_single_stage = facts.is_single_stage;
    if is_single_stage && facts.ignores_offset {
        plan = without_offset(plan)?;
    }
    plan = plan.transform_up_with_subqueries(sort_by_columns)?.data;
    let nulls = if facts.handles_nulls { Nulls::Null } else { Nulls::Defaults };
    let placeholders = Showing { nulls: Nulls::Defaults, passes_groups: !is_single_stage };
    let mut has_changed = false;
    let rewrite_node = |mut plan: LogicalPlan| {
        if has_changed {
            plan = plan.recompute_schema()?;
        }
        if is_single_stage {
            quirks::refuse(&plan)?;
        }
        let shown = nulls::rewrite(plan, !is_single_stage)?;
        let plan = shown.data;
        let rewritten = match &plan {
            LogicalPlan::TableScan(scan) => showing(scan, nulls)?,
            // Pinot's functions are chosen by the types of their arguments, which DataFusion would settle too late.
            LogicalPlan::Union(union) => Some(TypeCoercionRewriter::coerce_union(union.clone())?),
            LogicalPlan::Aggregate(aggregate) => by_elements(aggregate, placeholders)?,
            LogicalPlan::Distinct(Distinct::All(input)) => distinct_elements(input, placeholders)?,
            _ => None,
        };
        has_changed |= shown.transformed || rewritten.is_some();
        Ok(Transformed::new_transformed(rewritten.unwrap_or(plan), has_changed))
    };
    plan.transform_up_with_subqueries(rewrite_node).data()
}

/// False if a name in `FROM` has turned out to be a view or a file.
pub(super) fn reads_only_a_pinot_table(plan: &LogicalPlan) -> Result<bool> {
    let is_other = |node: &LogicalPlan| {
        Ok(match node {
            LogicalPlan::SubqueryAlias(alias) => !matches!(*alias.input, LogicalPlan::TableScan(_)),
            LogicalPlan::TableScan(scan) => {
                !source_as_provider(&scan.source).is_ok_and(|table| table.is::<PinotTable>())
            }
            _ => false,
        })
    };
    Ok(!plan.exists(is_other)?)
}

fn without_offset(plan: LogicalPlan) -> Result<LogicalPlan> {
    let drop_offset = |node| match node {
        LogicalPlan::Limit(limit) => {
            Ok(Transformed::new(LogicalPlan::Limit(Limit { skip: None, ..limit }), true, TreeNodeRecursion::Stop))
        }
        other => Ok(Transformed::no(other)),
    };
    plan.transform_down(drop_offset).data()
}

fn is_list(data_type: &DataType) -> bool {
    matches!(data_type, DataType::List(_))
}

/// The scan of a Pinot table whose null rows show `nulls`.
fn showing(scan: &TableScan, nulls: Nulls) -> Result<Option<LogicalPlan>> {
    let provider = source_as_provider(&scan.source).ok();
    let Some(table) = provider.as_ref().and_then(|table| table.downcast_ref::<PinotTable>()) else { return Ok(None) };
    let Some(table) = table.showing(nulls) else { return Ok(None) };
    let source = provider_as_source(Arc::new(table));
    LogicalPlanBuilder::scan(scan.table_name.clone(), source, scan.projection.clone())?.build().map(Some)
}

/// `DISTINCT` takes the elements of lists. A null list is its placeholder, but the other columns keep their nulls.
fn distinct_elements(input: &Arc<LogicalPlan>, placeholders: Showing) -> Result<Option<LogicalPlan>> {
    if !input.schema().fields().iter().any(|field| is_list(field.data_type())) {
        return Ok(None);
    }
    let keys = input.schema().columns().into_iter().map(Expr::Column).collect();
    let groups = Aggregate::try_new(Arc::clone(input), keys, Vec::new())?;
    unnested(&with_placeholders(&groups, placeholders, is_list)?).map(Some)
}

/// `GROUP BY` takes the elements of lists, and then sees no nulls in any of its keys.
fn by_elements(aggregate: &Aggregate, placeholders: Showing) -> Result<Option<LogicalPlan>> {
    for key in &aggregate.group_expr {
        if !matches!(key, Expr::GroupingSet(_)) && is_list(&key.get_type(aggregate.input.schema())?) {
            return unnested(&with_placeholders(aggregate, placeholders, |_| true)?).map(Some);
        }
    }
    Ok(None)
}

/// The same groups, with placeholders in the keys whose types are `chosen`.
fn with_placeholders(groups: &Aggregate, placeholders: Showing, chosen: fn(&DataType) -> bool) -> Result<Aggregate> {
    let schema = groups.input.schema();
    let is_chosen =
        |expr: &Expr| groups.group_expr.contains(expr) && expr.get_type(schema).is_ok_and(|found| chosen(&found));
    let shown = map_with_readings(LogicalPlan::Aggregate(groups.clone()), is_chosen, |expr, inputs| {
        if is_chosen(&expr) { placeholders.apply(expr, inputs) } else { Ok(Transformed::no(expr)) }
    })?;
    match shown.data {
        LogicalPlan::Aggregate(shown) => Ok(shown),
        _ => datafusion::common::internal_err!("placeholders changed the columns of some groups"),
    }
}

/// Groups by each element of the keys that are lists: a row counts once for each combination.
fn unnested(aggregate: &Aggregate) -> Result<LogicalPlan> {
    let schema = aggregate.input.schema();
    let mut columns: Vec<Expr> = schema.columns().into_iter().map(Expr::Column).collect();
    let mut keys = Vec::new();
    let mut elements = Vec::new();
    for key in &aggregate.group_expr {
        if matches!(key, Expr::GroupingSet(_)) || !is_list(&key.get_type(schema)?) {
            keys.push(key.clone());
            continue;
        }
        // The aggregates still see the whole list, under its own name.
        let element = Column::new_unqualified(format!("element {}", elements.len() + 1));
        columns.push(key.clone().unalias().alias(&element.name));
        keys.push(Expr::Column(element.clone()));
        elements.push(element);
    }
    let mut rows = LogicalPlanBuilder::from(Arc::clone(&aggregate.input)).project(columns)?;
    for element in elements {
        rows = rows.unnest_column(element)?;
    }
    let groups = Aggregate::try_new(Arc::new(rows.build()?), keys, aggregate.aggr_expr.clone())?;
    let named = groups.schema.columns().into_iter().zip(aggregate.schema.columns()).map(|(own, wanted)| {
        if own == wanted { Expr::Column(own) } else { Expr::Column(own).alias_qualified(wanted.relation, wanted.name) }
    });
    LogicalPlanBuilder::from(LogicalPlan::Aggregate(groups)).project(named)?.build()
}
