//! `PREPARE`, `EXECUTE` and `DEALLOCATE`.
//!
//! DataFusion stores a plan, and casts each argument to the type that it has guessed for the parameter, before any rule
//! sees it. Here the statement is kept and planned again, so an argument means what it would if it stood in the text.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Mutex, MutexGuard, PoisonError};

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Execute, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Statement as PlannedStatement, cast, lit,
};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::statement;
use crate::Dialect;
use crate::functions::convert::is_finer_than_microseconds;
use crate::functions::own_call;
use crate::workarounds::constants::{constant_value, evaluate, is_constant};

/// Each `PREPARE` statement of a session, by the name that it gives.
#[derive(Default)]
pub(super) struct NamedStatements(Mutex<HashMap<String, Statement>>);

/// The types that `statement` lists for its parameters, if it is a `PREPARE`.
pub(super) fn declared_types(statement: &Statement) -> Option<&[ast::DataType]> {
    let Statement::Statement(inner) = statement else { return None };
    let ast::Statement::Prepare { data_types, .. } = &**inner else { return None };
    Some(data_types)
}

fn unknown<T>(name: &str) -> Result<T> {
    plan_err!("the session has no prepared statement {name}")
}

impl NamedStatements {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Statement>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, name: &str, prepare: Statement) -> Result<()> {
        let mut all = self.all();
        if all.contains_key(name) {
            return plan_err!("the prepared statement {name} already exists");
        }
        all.insert(name.to_owned(), prepare);
        Ok(())
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        self.all().remove(name).map_or_else(|| unknown(name), |_| Ok(()))
    }

    /// The plan of the statement that `call` names, with its arguments in place.
    pub(super) async fn plan(&self, call: Execute, state: &SessionState, dialect: Dialect) -> Result<LogicalPlan> {
        let Some(source) = self.all().get(&call.name).cloned() else { return unknown(&call.name) };
        let declares_types = declared_types(&source).is_some_and(|types| !types.is_empty());
        let used = highest_placeholder(&source);
        let LogicalPlan::Statement(PlannedStatement::Prepare(prepare)) =
            statement::plan_unbound(state, source, dialect).await?
        else {
            return internal_err!("{} is no prepared statement", call.name);
        };
        let count = if declares_types { prepare.fields.len().max(used) } else { used };
        if call.parameters.len() != count {
            return plan_err!("{} takes {count} arguments, not {}", call.name, call.parameters.len());
        }
        let mut values = Vec::new();
        for (at, argument) in call.parameters.into_iter().enumerate() {
            if dialect == Dialect::Pinot && argument.exists(|part| Ok(matches!(part, Expr::BinaryExpr(_))))? {
                return plan_err!("in Pinot's SQL, an argument of EXECUTE takes no operators");
            }
            let declared = prepare.fields.get(at).filter(|_| declares_types);
            values.push(value_of(argument, declared, state)?);
        }
        let plan = LogicalPlan::clone(&prepare.input);
        statement::bind(plan, Some(values.into()), state, dialect)
    }
}

/// The n of its last `$n`. A plan may have lost that, as with an `OFFSET` that Pinot ignores.
fn highest_placeholder(statement: &Statement) -> usize {
    let Statement::Statement(inner) = statement else { return 0 };
    let mut highest = 0;
    let _ = ast::visit_expressions(inner, |expr| {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr {
            highest = highest.max(name.trim_start_matches('$').parse().unwrap_or(0));
        }
        ControlFlow::<()>::Continue(())
    });
    highest
}

/// Converts an argument, unless that would change its value.
fn as_declared(argument: Expr, target: &DataType) -> Result<Expr> {
    let own = argument.get_type(&DFSchema::empty())?;
    if own.is_numeric() && !target.is_numeric() && !target.is_string() {
        return plan_err!("the number {} is no {target}: convert it first", argument.human_display());
    }
    // Only a cast follows the session's zone, so it goes first, to a unit that loses nothing.
    let in_zone = match (&own, target) {
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
            cast(argument, DataType::Timestamp(*unit, zone.clone()))
        }
        (_, DataType::Timestamp(_, zone)) => {
            // Nanoseconds hold only six centuries.
            let is_fine = constant_value(&argument)
                .is_some_and(|text| text.try_as_str().flatten().is_some_and(is_finer_than_microseconds));
            let unit = if is_fine { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
            cast(argument, DataType::Timestamp(unit, zone.clone()))
        }
        (DataType::Null, _) => return Ok(cast(argument, target.clone())),
        _ => argument,
    };
    own_call("exactcast", vec![in_zone, lit(target.to_string())])
}

fn value_of(argument: Expr, declared: Option<&FieldRef>, state: &SessionState) -> Result<ScalarValue> {
    if !is_constant(&argument) {
        return plan_err!("an argument of EXECUTE must be a constant, and {} is not", argument.human_display());
    }
    let argument = match declared {
        Some(field) => as_declared(argument, field.data_type())?,
        None => argument,
    };
    let plan = LogicalPlanBuilder::empty(true).project([argument])?.build()?;
    let outputs = state.optimize(&plan)?.expressions();
    evaluate(outputs.first().ok_or_else(|| plan_datafusion_err!("an argument of EXECUTE has no value"))?)
}
