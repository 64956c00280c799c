//! Follows a column down a logical plan to its table, and brings up something that only the table knows of it.
//!
//! A value does not say whether it is a null row's placeholder, or what an index holds of it. So the table gives that
//! *reading* as one more column, and every node between the table and the expression that wants it passes it on:
//!
//! ```text
//! Sort: n IS NULL                 Projection: id, n
//!   Projection: id, n      ──►      Sort: "hidden 1" IS NULL
//!     TableScan                       Projection: id, n, "n or NULL" AS "hidden 1"
//!                                       TableScan
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, Result, ScalarValue};
use datafusion::functions::core::coalesce;
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, JoinType, LogicalPlan, Projection, Subquery, Union, lit,
};

use super::{has_expression, is_subquery, map_keeping_names};

/// Something that a table knows of a column's rows, beyond their values.
pub(crate) trait Reading {
    /// The reading of a column, if `plan` itself can give it.
    fn at_source(&self, plan: &LogicalPlan, column: &Column) -> Result<Option<Carried>>;

    /// The reading of an expression, or `None` if its value says as much.
    fn of_expr(&self, expr: &Expr, inputs: &mut Inputs) -> Result<Option<Expr>>;

    /// The reading of a value that comes from no table.
    fn of_value(&self, value: Expr) -> Expr;

    /// Whether a group's key has a reading, which is then the greatest among its rows.
    fn passes_groups(&self) -> bool;

    /// Called for a node that cannot pass the reading on. The value is used, unless this fails.
    fn stopped_by(&self, _plan: &LogicalPlan) -> Result<()> {
        Ok(())
    }

    /// The same for the result of an aggregate or a window function, whose first argument is `value`.
    fn stopped_by_call(&self, _value: &Expr, _inputs: &mut Inputs) -> Result<()> {
        Ok(())
    }
}

/// A plan that has all the columns that it had before, and `column` too.
pub(crate) struct Carried {
    pub(crate) plan: LogicalPlan,
    pub(crate) column: Column,
}

/// A name that no other column has, even in a view that an earlier statement planned.
pub(crate) fn new_column_name() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    format!("hidden {}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The inputs of a node, which gain a column for each reading that is asked of them.
pub(crate) struct Inputs {
    plans: Vec<LogicalPlan>,
    /// Whether the expressions at hand are in a subquery of the node, to which its inputs are the outer query.
    are_outer: bool,
}

impl Inputs {
    fn of(plan: &LogicalPlan) -> Self {
        Self { plans: plan.inputs().into_iter().cloned().collect(), are_outer: false }
    }

    /// The reading of a column or of a scalar subquery. Other expressions have none.
    pub(crate) fn read(&mut self, leaf: &Expr, reading: &dyn Reading) -> Result<Option<Expr>> {
        match leaf {
            Expr::Column(column) if !self.are_outer => Ok(self.carry(column, reading)?.map(Expr::Column)),
            Expr::OuterReferenceColumn(_, column) if self.are_outer => {
                let Some(carried) = self.carry(column, reading)? else { return Ok(None) };
                let field = self.plans.iter().find_map(|plan| plan.schema().field_from_column(&carried).ok());
                Ok(field.map(|field| Expr::OuterReferenceColumn(Arc::clone(field), carried)))
            }
            Expr::ScalarSubquery(subquery) if !self.are_outer => {
                let Some(column) = subquery.subquery.schema().columns().pop() else { return Ok(None) };
                let Some(carried) = carry(&subquery.subquery, &column, reading)? else { return Ok(None) };
                let plan = project(carried.plan, vec![Expr::Column(carried.column)])?;
                Ok(Some(Expr::ScalarSubquery(subquery.with_plan(Arc::new(plan)))))
            }
            _ => Ok(None),
        }
    }

    fn carry(&mut self, column: &Column, reading: &dyn Reading) -> Result<Option<Column>> {
        let Some(input) = self.plans.iter_mut().find(|input| input.schema().has_column(column)) else {
            return Ok(None);
        };
        let Some(carried) = carry(input, column, reading)? else { return Ok(None) };
        *input = carried.plan;
        Ok(Some(carried.column))
    }

    /// `plan` over these inputs.
    fn put_under(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut inputs = self.plans.into_iter();
        plan.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data.recompute_schema()
    }

    fn only(mut self) -> Arc<LogicalPlan> {
        Arc::new(self.plans.swap_remove(0))
    }
}

/// Maps one node's expressions, and those of its correlated subqueries, if any of them `wants_reading`. The node keeps
/// its columns.
pub(crate) fn map_with_readings(
    plan: LogicalPlan,
    wants_reading: impl Fn(&Expr) -> bool,
    map: impl Fn(Expr, &mut Inputs) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    if !has_expression(&plan, |expr| wants_reading(expr) || is_subquery(expr))? {
        return Ok(Transformed::no(plan));
    }
    let columns = plan.schema().columns();
    let mut inputs = Inputs::of(&plan);
    let own = map_keeping_names(plan, |expr, _| map(expr, &mut inputs))?;
    inputs.are_outer = true;
    let mapped = own.transform_data(|plan| plan.map_subqueries(|inner| map_correlated(inner, &mut inputs, &map)))?;
    if !mapped.transformed {
        return Ok(mapped);
    }
    let plan = inputs.put_under(mapped.data)?;
    if plan.schema().fields().len() == columns.len() {
        return Ok(Transformed::yes(plan));
    }
    project(plan, columns.into_iter().map(Expr::Column).collect()).map(Transformed::yes)
}

fn map_correlated(
    plan: LogicalPlan,
    outer: &mut Inputs,
    map: &impl Fn(Expr, &mut Inputs) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let subquery = match plan {
        LogicalPlan::Subquery(subquery) if !subquery.outer_ref_columns.is_empty() => subquery,
        other => return Ok(Transformed::no(other)),
    };
    let inner = Arc::unwrap_or_clone(subquery.subquery);
    let mapped = inner.transform_up(|node| map_keeping_names(node, |expr, _| map(expr, outer)))?;
    Ok(mapped.update_data(|inner| {
        let outer_ref_columns = inner.all_out_ref_exprs();
        LogicalPlan::Subquery(Subquery { subquery: Arc::new(inner), outer_ref_columns, spans: subquery.spans })
    }))
}

fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection)
}

pub(crate) fn outputs_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// `plan`, whose last column is the reading.
fn as_last(plan: LogicalPlan) -> Option<Carried> {
    let column = plan.schema().columns().pop()?;
    Some(Carried { plan, column })
}

fn carry(plan: &LogicalPlan, column: &Column, reading: &dyn Reading) -> Result<Option<Carried>> {
    if let Some(carried) = reading.at_source(plan, column)? {
        return Ok(Some(carried));
    }
    let position = plan.schema().index_of_column(column)?;
    let mut inputs = Inputs::of(plan);
    match plan {
        LogicalPlan::Projection(projection) => {
            let Some(exprs) = with_reading(&projection.expr, position, &mut inputs, reading)? else { return Ok(None) };
            Ok(as_last(LogicalPlan::Projection(Projection::try_new(exprs, inputs.only())?)))
        }
        LogicalPlan::Distinct(Distinct::On(on)) => {
            let Some(exprs) = with_reading(&on.select_expr, position, &mut inputs, reading)? else { return Ok(None) };
            let on = DistinctOn::try_new(on.on_expr.clone(), exprs, on.sort_expr.clone(), inputs.only())?;
            Ok(as_last(LogicalPlan::Distinct(Distinct::On(on))))
        }
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let groups = Aggregate::try_new(Arc::clone(input), outputs_of(input), Vec::new())?;
            carry(&LogicalPlan::Aggregate(groups), column, reading)
        }
        LogicalPlan::Aggregate(groups) if !matches!(groups.group_expr.first(), Some(Expr::GroupingSet(_))) => {
            through_groups(groups, position, inputs, reading)
        }
        LogicalPlan::Window(window) if let Some(at) = position.checked_sub(window.input.schema().fields().len()) => {
            stop_at_call(&window.window_expr[at], inputs, reading)
        }
        LogicalPlan::Union(union) => through_union(union, position, reading),
        LogicalPlan::SubqueryAlias(alias) => {
            let inner = Column::from(alias.input.schema().qualified_field(position));
            let Some(carried) = inputs.carry(&inner, reading)? else { return Ok(None) };
            let column = Column::new(Some(alias.alias.clone()), carried.name);
            Ok(Some(Carried { plan: inputs.put_under(plan.clone())?, column }))
        }
        LogicalPlan::Join(join) => {
            let Some(column) = inputs.carry(column, reading)? else { return Ok(None) };
            let joined = Carried { plan: inputs.put_under(plan.clone())?, column };
            let is_outer = matches!(join.join_type, JoinType::Left | JoinType::Right | JoinType::Full);
            if is_outer { for_unmatched_rows(joined, reading) } else { Ok(Some(joined)) }
        }
        LogicalPlan::Unnest(unnest) if unnest.exec_columns.contains(column) => Ok(None),
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Unnest(_) => {
            let Some(column) = inputs.carry(column, reading)? else { return Ok(None) };
            Ok(Some(Carried { plan: inputs.put_under(plan.clone())?, column }))
        }
        _ => reading.stopped_by(plan).map(|()| None),
    }
}

/// `exprs`, and then the reading of one of them.
fn with_reading(
    exprs: &[Expr],
    position: usize,
    inputs: &mut Inputs,
    reading: &dyn Reading,
) -> Result<Option<Vec<Expr>>> {
    let read = reading.of_expr(&exprs[position].clone().unalias(), inputs)?;
    Ok(read.map(|read| exprs.iter().cloned().chain([read.alias(new_column_name())]).collect()))
}

fn stop_at_call(call: &Expr, mut inputs: Inputs, reading: &dyn Reading) -> Result<Option<Carried>> {
    let value = match call.clone().unalias() {
        Expr::AggregateFunction(call) => call.params.args.into_iter().next(),
        Expr::WindowFunction(call) => call.params.args.into_iter().next(),
        _ => None,
    };
    value.map_or(Ok(()), |value| reading.stopped_by_call(&value, &mut inputs)).map(|()| None)
}

fn through_groups(
    groups: &Aggregate,
    position: usize,
    mut inputs: Inputs,
    reading: &dyn Reading,
) -> Result<Option<Carried>> {
    if let Some(at) = position.checked_sub(groups.group_expr.len()) {
        return stop_at_call(&groups.aggr_expr[at], inputs, reading);
    }
    let Some(key) = groups.group_expr.get(position).filter(|_| reading.passes_groups()) else { return Ok(None) };
    let Some(read) = reading.of_expr(&key.clone().unalias(), &mut inputs)? else { return Ok(None) };
    let mut aggregates = groups.aggr_expr.clone();
    aggregates.push(max(read).alias(new_column_name()));
    Ok(as_last(LogicalPlan::Aggregate(Aggregate::try_new(inputs.only(), groups.group_expr.clone(), aggregates)?)))
}

fn through_union(union: &Union, position: usize, reading: &dyn Reading) -> Result<Option<Carried>> {
    let name = new_column_name();
    let mut branches = Vec::new();
    let mut is_found = false;
    for branch in &union.inputs {
        let column = Column::from(branch.schema().qualified_field(position));
        let carried = carry(branch, &column, reading)?;
        is_found |= carried.is_some();
        let (plan, read) = match carried {
            Some(carried) => (carried.plan, Expr::Column(carried.column)),
            None => (LogicalPlan::clone(branch), reading.of_value(Expr::Column(column))),
        };
        let mut exprs = outputs_of(branch);
        exprs.push(read.alias(&name));
        branches.push(Arc::new(project(plan, exprs)?));
    }
    if !is_found {
        return Ok(None);
    }
    let field = branches[0].schema().field_with_unqualified_name(&name)?.as_ref().clone().with_nullable(true);
    let schema = union.schema.join(&DFSchema::from_unqualified_fields(vec![field].into(), Default::default())?)?;
    Ok(as_last(LogicalPlan::Union(Union { inputs: branches, schema: Arc::new(schema) })))
}

/// An outer join gives NULL for the column and its reading alike, but the reading of NULL need not be NULL.
fn for_unmatched_rows(joined: Carried, reading: &dyn Reading) -> Result<Option<Carried>> {
    let of_null = reading.of_value(lit(ScalarValue::Null));
    if of_null.as_literal().is_some() {
        return Ok(Some(joined));
    }
    let mut exprs = outputs_of(&joined.plan);
    exprs.push(coalesce().call(vec![Expr::Column(joined.column), of_null]).alias(new_column_name()));
    Ok(as_last(project(joined.plan, exprs)?))
}
