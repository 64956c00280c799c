//! The parts of the dialect that change what a plan reads, and what it groups by.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, TableScan, cast,
};

use crate::expr::map_keeping_names;
use crate::functions::is_comparison;
use crate::snapshot::twin_name;
use crate::{Nulls, PinotTable};

pub(super) fn rewrite(plan: LogicalPlan, handles_nulls: bool) -> Result<LogicalPlan> {
    let (nulls, mut has_changed) = (if handles_nulls { Nulls::Null } else { Nulls::Defaults }, false);
    let rewrite_node = |mut plan: LogicalPlan| {
        if has_changed {
            plan = rewrite_expressions(plan)?.recompute_schema()?;
        }
        let rewritten = match &plan {
            LogicalPlan::TableScan(scan) => showing(scan, nulls)?,
            LogicalPlan::Aggregate(aggregate) => by_elements(aggregate)?,
            LogicalPlan::Distinct(Distinct::All(input))
                if input.schema().fields().iter().any(|field| is_list(field.data_type())) =>
            {
                let keys = input.schema().columns().into_iter().map(Expr::Column).collect();
                let input = map_keeping_names(LogicalPlan::clone(input), |mut key, schema| {
                    let is_shown = is_list(&key.get_type(schema)?) && show(&mut key, Nulls::Defaults, schema)?;
                    Ok(Transformed::new_transformed(key, is_shown))
                })?;
                by_elements(&Aggregate::try_new(Arc::new(input.data), keys, Vec::new())?)?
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
    let Some(table) = table.showing(nulls) else { return Ok(None) };
    let source = provider_as_source(Arc::new(table));
    LogicalPlanBuilder::scan(scan.table_name.clone(), source, scan.projection.clone())?.build().map(Some)
}

/// Applies the rules that need a node's input types, and keeps the names of its expressions.
fn rewrite_expressions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_filter = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    let rewrite = |expr, schema: &DFSchema| with_wide_floats(with_twins(expr, schema)?, is_filter, schema);
    map_keeping_names(plan, |expr, schema| rewrite(expr, schema).map(Transformed::yes)).data()
}

/// Makes `expr` read the columns in which null rows show `nulls`, and says whether that changed it.
fn show(expr: &mut Expr, nulls: Nulls, schema: &DFSchema) -> Result<bool> {
    let to_twin = |node: Expr| {
        let twin = node.try_as_col().map(|column| Column::new(column.relation.clone(), twin_name(&column.name, nulls)));
        Ok(twin
            .filter(|twin| schema.has_column(twin))
            .map_or(Transformed::no(node), |twin| Transformed::yes(twin.into())))
    };
    let rewritten = std::mem::take(expr).transform_up(to_twin)?;
    *expr = rewritten.data;
    Ok(rewritten.transformed)
}

/// Whether Pinot's aggregate of this name takes placeholders for values even while null handling is on.
fn ignores_nulls(name: &str) -> bool {
    name.strip_prefix("distinctcount").is_some_and(|kind| !kind.is_empty())
        || name.starts_with("percentile") && name.ends_with("mv")
        || name.starts_with("covar_")
}

/// `IS NULL`, `IS DISTINCT FROM` and `COALESCE` always see the null vector, and some aggregates never do.
fn with_twins(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let with_nulls = |expr: &mut Expr| show(expr, Nulls::Null, schema);
    let rewrite = |mut expr: Expr| {
        let has_changed = match &mut expr {
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => with_nulls(operand)?,
            Expr::BinaryExpr(test) if matches!(test.op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom) => {
                with_nulls(&mut test.left)? | with_nulls(&mut test.right)?
            }
            Expr::ScalarFunction(call) if call.name() == "pinot_coalesceorzero" => {
                call.args.iter_mut().map(with_nulls).collect::<Result<Vec<_>>>()?.contains(&true)
            }
            Expr::AggregateFunction(call) if ignores_nulls(call.func.name()) => {
                let shown = call.params.args.iter_mut().map(|argument| show(argument, Nulls::Defaults, schema));
                shown.collect::<Result<Vec<_>>>()?.contains(&true)
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, has_changed))
    };
    expr.transform_up(rewrite).data()
}

/// A filter reads its literal as a FLOAT. Any other comparison reads the FLOAT as a DOUBLE.
fn with_wide_floats(mut expr: Expr, is_filter: bool, schema: &DFSchema) -> Result<Expr> {
    let (mut filter, mut joins_filters) = (None, false);
    match &mut expr {
        Expr::ScalarFunction(call) if !is_filter && is_comparison(call.name()) => {
            for operand in &mut call.args {
                if operand.get_type(schema).is_ok_and(|found| found == DataType::Float32) {
                    *operand = cast(std::mem::take(operand), DataType::Float64);
                }
            }
        }
        Expr::AggregateFunction(call) => filter = call.params.filter.clone(),
        Expr::BinaryExpr(_) | Expr::Not(_) | Expr::Alias(_) => joins_filters = is_filter,
        _ => {}
    }
    expr.map_children(|child| {
        let is_filter = joins_filters || filter.as_deref() == Some(&child);
        with_wide_floats(child, is_filter, schema).map(Transformed::yes)
    })
    .data()
}

/// Groups by each element of the keys that are lists: a row counts once for each combination, and a null row as its
/// placeholder.
fn by_elements(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let (schema, mut keys, mut lists) = (aggregate.input.schema(), Vec::new(), Vec::new());
    for key in &aggregate.group_expr {
        if !matches!(key, Expr::GroupingSet(_)) && is_list(&key.get_type(schema)?) {
            // The aggregates still see the whole list, under its own name.
            let (element, mut list) = (format!("element {}", lists.len() + 1), key.clone().unalias());
            show(&mut list, Nulls::Defaults, schema)?;
            keys.push(Expr::Column(Column::new_unqualified(&element)));
            lists.push((list.alias(&element), Column::new_unqualified(element)));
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
    let groups = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows), keys, aggregate.aggr_expr.clone())?);
    let named = groups.schema().columns().into_iter().zip(aggregate.schema.columns()).map(|(own, wanted)| {
        match own == wanted {
            true => Expr::Column(own),
            false => Expr::Column(own).alias_qualified(wanted.relation, wanted.name),
        }
    });
    LogicalPlanBuilder::from(groups.clone()).project(named)?.build().map(Some)
}
