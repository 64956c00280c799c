//! Makes the casts that DataFusion adds to an `INSERT` fail where they would round or cut a value.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};

use crate::expr::map_keeping_names;
use crate::functions::own_call;
use crate::workarounds::rules::{Analysis, Rewrite};
use crate::{Dialect, PinotTable};

pub(crate) const GUARD_INSERTS: Analysis = Analysis {
    name: "guard_pinot_inserts",
    is_needed_for: |plan| Ok(is_insert(plan)),
    rewrite: |plan| guard_insert(plan, Dialect::DataFusion),
};

/// The context's own `EXECUTE` casts each argument to its column's type before any rule sees it. Only its `PREPARE`
/// optimizes a plan with no start time.
pub(crate) const GUARD_PREPARED_INSERTS: Rewrite = Rewrite {
    name: "guard_prepared_pinot_inserts",
    rewrite: |plan, config| {
        if config.query_execution_start_time().is_none() && is_insert(&plan) && !plan.get_parameter_names()?.is_empty()
        {
            return plan_err!("the context's EXECUTE could cut a value: prepare an INSERT with PinotSession");
        }
        Ok(Transformed::new(plan, false, TreeNodeRecursion::Stop))
    },
};

pub(crate) fn guards_inserts(state: &SessionState) -> bool {
    state.analyzer().rules.iter().any(|rule| rule.name() == GUARD_INSERTS.name)
}

/// The rule knows no dialect, so one that reads values in its own way calls this first.
pub(crate) fn guard_casts(plan: LogicalPlan, dialect: Dialect) -> Result<LogicalPlan> {
    plan.transform_down(|node| guard_insert(node, dialect)).data()
}

/// `VALUES` casts a parameter to the type of the numbers or dates in its other rows, before its value is known.
pub(crate) fn guard_parameters(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Values(_)) {
        return Ok(Transformed::no(plan));
    }
    let is_exact = |target: &DataType| target.is_numeric() || crate::times::is_date(target);
    plan.map_expressions(|value| match value {
        Expr::Cast(cast) if matches!(*cast.expr, Expr::Placeholder(_)) && is_exact(cast.field.data_type()) => {
            own_call("exactcast", vec![*cast.expr, lit(cast.field.data_type().to_string())]).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    })
}

fn is_insert(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Dml(insert) = plan else { return false };
    source_as_provider(&insert.target).is_ok_and(|table| table.is::<PinotTable>())
}

fn guard_insert(plan: LogicalPlan, dialect: Dialect) -> Result<Transformed<LogicalPlan>> {
    if is_insert(&plan) { plan.map_children(|input| guard_node(input, dialect)) } else { Ok(Transformed::no(plan)) }
}

fn guard_node(plan: LogicalPlan, dialect: Dialect) -> Result<Transformed<LogicalPlan>> {
    let guard_own = |node| map_keeping_names(node, |expr, schema| guard(expr, schema, dialect));
    // Any `VALUES` of the statement is cast to the table's types, even in a subquery.
    guard_own(plan)?.data.transform_down(|node| match node {
        LogicalPlan::Values(_) => guard_own(node),
        other => Ok(Transformed::no(other)),
    })
}

fn guard(expr: Expr, schema: &DFSchema, dialect: Dialect) -> Result<Transformed<Expr>> {
    let cast = match expr {
        Expr::Alias(_) => return expr.map_children(|inner| guard(inner, schema, dialect)),
        Expr::Cast(cast) if !cast.expr.get_type(schema)?.is_null() => cast,
        other => return Ok(Transformed::no(other)),
    };
    let target = cast.field.data_type();
    // Pinot reads text as the hex digits of BYTES.
    let name = if dialect == Dialect::Pinot && target.is_binary() { "convert" } else { "exactcast" };
    own_call(name, vec![*cast.expr, lit(target.to_string())]).map(Transformed::yes)
}
