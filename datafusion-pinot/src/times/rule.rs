//! The analyzer rule, and its walk over a plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Union, cast};
use datafusion::optimizer::AnalyzerRule;

use super::casts::{TimeCast, without_seconds};
use super::mixing::{Operand, with_outputs};
use super::planning::is_pending;
use super::scope::Scope;
use super::{Times, bounds, is_date, is_time, is_utc, session_zone, zone_of};
use crate::expr::lineage::outputs_of;
use crate::functions::time::own_name;
use crate::workarounds::{as_cast_for_hours, mixed_in_values};

#[derive(Debug)]
pub(super) struct ResolveTimes;

impl AnalyzerRule for ResolveTimes {
    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = session_zone(options)?;
        let survey = Survey::of(&plan)?;
        if is_utc(zone) && !survey.may_have_times {
            return Ok(plan);
        }
        let times = Times { zone, uses_zones: survey.names_a_zone || !is_utc(zone), is_view: false };
        Ok(times.plan(plan, &[])?.data)
    }

    fn name(&self) -> &str {
        "resolve_times"
    }
}

/// DataFusion coerces a view's plan when it is created, and its casts could not be told from the user's. This hides
/// the operands from it, so that each query resolves them, in the zone that holds then.
pub(super) fn mark_view(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    ResolveTimes.analyze(plan.clone(), options)?;
    Ok(Times { zone: session_zone(options)?, uses_zones: false, is_view: true }.plan(plan, &[])?.data)
}

/// A quick look at a plan, which works out no types.
#[derive(Default)]
struct Survey {
    may_have_times: bool,
    /// Whether it casts to a zone other than UTC.
    names_a_zone: bool,
}

impl Survey {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut survey = Self::default();
        plan.apply_with_subqueries(|node| {
            let inputs = node.inputs();
            let fields = inputs.iter().flat_map(|input| input.schema().fields());
            let times: Vec<&String> = fields.filter(|field| holds_times(field.data_type())).map(|f| f.name()).collect();
            survey.may_have_times |= matches!(node, LogicalPlan::Union(_)) && !times.is_empty();
            node.apply_expressions(|expr| expr.apply(|expr| Ok(survey.note(expr, &times))))
        })?;
        Ok(survey)
    }

    fn note(&mut self, expr: &Expr, time_columns: &[&String]) -> TreeNodeRecursion {
        let time_cast = TimeCast::of(expr);
        self.names_a_zone |= time_cast.as_ref().and_then(TimeCast::zone).is_some_and(|zone| !is_utc(zone));
        self.may_have_times |= match expr {
            Expr::Column(column) => time_columns.contains(&&column.name),
            Expr::OuterReferenceColumn(field, _) => holds_times(field.data_type()),
            Expr::Literal(value, _) => holds_times(&value.data_type()),
            Expr::ScalarFunction(call) => {
                own_name(&call.func).is_none_or(|name| name == "datetrunc" || name == "exactcast")
            }
            _ => time_cast.is_some(),
        };
        TreeNodeRecursion::Continue
    }
}

fn holds_times(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(element) => holds_times(element.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_times(field.data_type())),
        other => is_time(other),
    }
}

impl Times<'_> {
    /// `outer` has the inputs of the queries around `plan`.
    fn plan(self, plan: LogicalPlan, outer: &[&LogicalPlan]) -> Result<Transformed<LogicalPlan>> {
        // The nodes whose parents are yet to come: a node's inputs, and before them the left side of a lateral join.
        let mut finished: Vec<LogicalPlan> = Vec::new();
        let mut has_changed = false;
        plan.transform_up(|node| {
            let inputs = finished.split_off(finished.len() - node.inputs().len());
            let outer = outer.iter().copied().chain(finished.iter().rev()).collect();
            let node = self.node(node, &Scope { inputs: inputs.iter().collect(), outer }, has_changed)?;
            has_changed |= node.transformed;
            finished.push(node.data.clone());
            Ok(node)
        })
    }

    fn node(self, node: LogicalPlan, scope: &Scope, inputs_changed: bool) -> Result<Transformed<LogicalPlan>> {
        if matches!(node, LogicalPlan::TableScan(_)) {
            return self.in_session_zone(node);
        }
        let visible = [&scope.inputs[..], &scope.outer[..]].concat();
        let node = node.map_subqueries(|subquery| self.plan(subquery, &visible))?;
        let Transformed { data: mut node, transformed, .. } =
            node.transform_data(|node| self.expressions(node, scope))?;
        let mut has_changed = transformed || inputs_changed;
        match &mut node {
            LogicalPlan::Union(union) => has_changed |= self.mix_union(union)?,
            LogicalPlan::Join(join) => {
                for (left, right) in &mut join.on {
                    has_changed |= self.join_keys(left, right, scope)?;
                }
            }
            _ => {}
        }
        let has_fixed_types = matches!(node, LogicalPlan::Values(_) | LogicalPlan::RecursiveQuery(_));
        let node = if has_changed { Transformed::yes(with_new_types(node)?) } else { Transformed::no(node) };
        if has_fixed_types { node.transform_data(|rows| self.in_session_zone(rows)) } else { Ok(node) }
    }

    /// Each key has its own input, since the two can have columns of one name.
    fn join_keys(self, left: &mut Expr, right: &mut Expr, scope: &Scope) -> Result<bool> {
        let scopes = [Scope::of(scope.inputs[0]), Scope::of(scope.inputs[1])];
        let keys = [left, right].into_iter().zip(&scopes).map(|(expr, scope)| Operand { expr, scope });
        self.unify(&mut keys.collect::<Vec<_>>())
    }

    /// Gives the session's zone to the instants that a table holds.
    fn in_session_zone(self, table: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if self.is_view || is_utc(self.zone) {
            return Ok(Transformed::no(table));
        }
        let types = table.schema().fields().iter().map(|field| self.shown(field.data_type())).collect();
        with_types(table, types)
    }

    fn shown(self, data_type: &DataType) -> DataType {
        match data_type {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(self.zone.into())),
            DataType::List(element) => {
                DataType::List(Arc::new(element.as_ref().clone().with_data_type(self.shown(element.data_type()))))
            }
            other => other.clone(),
        }
    }

    fn expressions(self, node: LogicalPlan, scope: &Scope) -> Result<Transformed<LogicalPlan>> {
        if matches!(node, LogicalPlan::Values(_)) {
            // Its columns are named by their places, and their types are settled.
            return node.map_expressions(|value| {
                let data_type = scope.type_of(&value);
                let value = self.expression(value, scope)?;
                let new_type = scope.type_of(&value.data);
                let loses_hours = |zone| is_date(&data_type) || zone_of(&data_type).is_none() && !is_utc(zone);
                if zone_of(&new_type).is_some_and(loses_hours) {
                    return Err(mixed_in_values(&data_type, &new_type));
                }
                Ok(if new_type == data_type { value } else { value.update_data(|value| cast(value, data_type)) })
            });
        }
        let names = NamePreserver::new(&node);
        let keeping_name = |expr: Expr| {
            let name = names.save(&expr);
            Ok(self.expression(expr, scope)?.update_data(|expr| name.restore(expr)))
        };
        node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(keeping_name),
            _ => keeping_name(expr),
        })
    }

    fn expression(self, expr: Expr, scope: &Scope) -> Result<Transformed<Expr>> {
        if self.is_view {
            return expr.transform_up(|mut expr| {
                let has_changed = self.mix(&mut expr, scope)?;
                Ok(Transformed::new_transformed(expr, has_changed))
            });
        }
        let or_same = |new: Option<Expr>, old| new.map_or(Transformed::no(old), Transformed::yes);
        expr.transform_down_up(
            |expr| Ok(or_same(without_seconds(&expr, scope), expr)),
            |mut expr| {
                let has_changed = self.mix(&mut expr, scope)?;
                let mut result = or_same(self.replacement(&expr, scope)?, expr);
                result.transformed |= has_changed;
                Ok(result)
            },
        )
    }

    /// What should stand for one node whose operands are done.
    fn replacement(self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        // It was meant for a date, and would drop the zone of what a union or a `CASE` has since made an instant.
        if let Some(needless) = as_cast_for_hours(expr).filter(|cast| zone_of(&scope.type_of(&cast.expr)).is_some()) {
            return Ok(Some(needless.expr.as_ref().clone()));
        }
        if let Some(time_cast) = TimeCast::of(expr) {
            return self.cast(&time_cast, scope);
        }
        match expr {
            Expr::ScalarFunction(call) if is_pending(&call.func) => Ok(call.args.first().cloned()),
            Expr::ScalarFunction(call) => self.call(call, scope),
            Expr::OuterReferenceColumn(field, column) => {
                let now = scope.outer_field(column).filter(|now| now.data_type() != field.data_type());
                let now = now.filter(|now| holds_times(now.data_type()));
                Ok(now.map(|now| Expr::OuterReferenceColumn(Arc::clone(now), column.clone())))
            }
            // A bound parameter.
            Expr::Literal(value, _) if !is_utc(self.zone) && zone_of(&value.data_type()).is_some_and(is_utc) => {
                Ok(Some(cast(expr.clone(), self.shown(&value.data_type()))))
            }
            _ => bounds::on_stored_values(expr, scope),
        }
    }
}

/// Casts those columns of `plan` that hold times to `types`.
fn with_types(plan: LogicalPlan, types: Vec<DataType>) -> Result<Transformed<LogicalPlan>> {
    let mut outputs = outputs_of(&plan);
    let mut has_changed = false;
    for ((output, field), wanted) in outputs.iter_mut().zip(plan.schema().fields()).zip(types) {
        if holds_times(field.data_type()) && *field.data_type() != wanted {
            *output = cast(output.clone(), wanted);
            has_changed = true;
        }
    }
    if has_changed { with_outputs(Arc::new(plan), outputs).map(Transformed::yes) } else { Ok(Transformed::no(plan)) }
}

/// Brings a node's schema in line with its inputs, or the inputs with a schema that is fixed.
fn with_new_types(node: LogicalPlan) -> Result<LogicalPlan> {
    let fixed = match &node {
        LogicalPlan::Union(union) => {
            return Ok(LogicalPlan::Union(Union { schema: union_schema(union)?, ..union.clone() }));
        }
        LogicalPlan::Dml(statement) => statement.target.schema(),
        LogicalPlan::RecursiveQuery(_) => Arc::clone(node.schema().inner()),
        _ => return node.recompute_schema(),
    };
    let types = || fixed.fields().iter().map(|field| field.data_type().clone()).collect();
    Ok(node.map_children(|input| with_types(input, types()))?.data)
}

/// Coercion starts from a union's own types, and DataFusion never renews those.
fn union_schema(union: &Union) -> Result<DFSchemaRef> {
    let fields = union.schema.iter().zip(union.inputs[0].schema().fields()).map(|((table, field), first)| {
        (table.cloned(), Arc::new(field.as_ref().clone().with_data_type(first.data_type().clone())))
    });
    DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone()).map(Arc::new)
}
