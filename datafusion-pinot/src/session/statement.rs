//! From a parsed statement to its logical plan. Every front end comes this way.

use std::sync::Arc;

use datafusion::common::{ParamValues, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::{catalogs, is_definition};
use crate::dialect::with_hint;
use crate::workarounds::{before_coercion, choose_copy_format, mend_syntax, trust_keys, writes};
use crate::write::guard_parameters;
use crate::{Dialect, PinotError, PinotTable, times};

/// The plan reads each of its tables as one look, after the start time of `state`, has found it.
pub(crate) async fn plan(
    state: &SessionState,
    statement: Statement,
    dialect: Dialect,
    parameters: Option<ParamValues>,
) -> Result<LogicalPlan> {
    bind(plan_unbound(state, statement, dialect).await?, parameters, state, dialect)
}

/// The first half of [`plan`], which leaves the placeholders.
pub(super) async fn plan_unbound(
    state: &SessionState,
    mut statement: Statement,
    dialect: Dialect,
) -> Result<LogicalPlan> {
    if matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::ShowTables { .. })) {
        // DataFusion gives a listing no way to fail, so an unreachable cluster would look empty.
        catalogs(&**state.catalog_list()).try_for_each(|catalog| catalog.table_names().map(drop))?;
    }
    mend_syntax(&mut statement, dialect)?;
    choose_copy_format(&mut statement, state)?;
    let planning = async {
        let plan = dialect.plan(state, times::as_assignment(statement)).await?;
        PinotTable::bind(&plan, state).await.map(|()| plan)
    };
    PinotTable::opened_once(planning).await
}

/// The second half, which puts in the parameters and makes the checks that need their values.
pub(super) fn bind(
    mut plan: LogicalPlan,
    parameters: Option<ParamValues>,
    state: &SessionState,
    dialect: Dialect,
) -> Result<LogicalPlan> {
    if let Some(parameters) = parameters {
        plan = plan.transform_up_with_subqueries(guard_parameters)?.data.with_param_values(parameters)?;
    }
    plan = times::check_statement(plan, dialect, state.config_options())?;
    plan = trust_keys(plan, state.config_options())?;
    if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
        view.input = Arc::new(before_coercion(LogicalPlan::clone(&view.input))?);
    }
    Ok(plan)
}

/// A copy of a statement, if a failure to plan it might be for want of Pinot's dialect.
pub(super) struct Hint(Option<Statement>);

impl Hint {
    pub(super) fn new(statement: &Statement, dialect: Dialect) -> Self {
        Self((dialect == Dialect::DataFusion).then(|| statement.clone()))
    }

    /// Says so if that dialect would avoid the error.
    pub(super) async fn add_to<T>(self, result: Result<T>, state: &SessionState) -> Result<T> {
        match (result, self.0) {
            (Err(error), Some(statement)) if PinotError::find_in(&error).is_none() => {
                let is_pinots = Box::pin(is_pinot_query(statement, state)).await;
                Err(if is_pinots { with_hint(error) } else { error })
            }
            (result, _) => result,
        }
    }
}

async fn is_pinot_query(statement: Statement, state: &SessionState) -> bool {
    match plan(state, statement, Dialect::Pinot, None).await {
        Ok(plan) => !is_definition(&plan) && !writes(&plan) && state.create_physical_plan(&plan).await.is_ok(),
        Err(_) => false,
    }
}
