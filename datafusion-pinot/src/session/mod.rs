//! What needs more than a table provider: optimizer rules, SQL set-up, and names that ignore case.

mod copy;
mod install;
pub(crate) mod names;
mod prepared;
pub(crate) mod rules;
mod scope;
mod script;
mod simple;
mod sink;
mod sql_setup;
mod standalone;

use std::sync::Arc;

use datafusion::common::{DataFusionError, ParamValues, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use install::add_functions;
pub use install::install;
pub use prepared::PreparedQuery;
use prepared::{Planned, Planner};
pub use script::Script;
#[cfg(feature = "controller")]
pub(crate) use sql_setup::{PINOT_QUERY, text_arguments};
pub use standalone::SessionSettings;

use crate::dialect::with_hint;
use crate::{Dialect, PinotCatalog, PinotError};

/// Runs SQL on a [`SessionContext`], matching unquoted names to Pinot's columns whatever their case.
///
/// DataFusion lower-cases unquoted names before any extension sees them, so this needs an entry point of its own.
/// Other tables keep that lower-casing.
pub struct PinotSession {
    context: SessionContext,
    dialect: Dialect,
    /// Copying a context's state takes as long as running a small query, so [`execute`](Self::execute) keeps one copy.
    prepared: Option<Planner>,
}

/// Says so if Pinot's dialect would avoid the error.
async fn explained(error: DataFusionError, state: &SessionState, statement: Option<Statement>) -> DataFusionError {
    let Some(statement) = statement.filter(|_| PinotError::find_in(&error).is_none()) else { return error };
    let mut state = state.clone();
    add_functions(&mut state);
    match Dialect::Pinot.plan(&state, statement).await.and_then(|plan| state.optimize(&plan)) {
        Ok(LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_)) | Err(_) => {
            error
        }
        Ok(plan) if state.create_physical_plan(&plan).await.is_ok() => with_hint(error),
        Ok(_) => error,
    }
}

impl PinotSession {
    /// A session on `context` as it is. [`install`] also adds the optimizer rules and the functions.
    pub fn new(context: SessionContext) -> Self {
        Self { context, dialect: Dialect::default(), prepared: None }
    }

    /// Gives this session's SQL another dialect's meanings. The context's own SQL keeps DataFusion's.
    #[must_use]
    pub fn with_dialect(self, dialect: Dialect) -> Self {
        if dialect == Dialect::Pinot {
            add_functions(&mut self.context.state_ref().write());
        }
        Self { dialect, prepared: None, ..self }
    }

    /// The context, for registering tables and functions.
    pub fn context(&mut self) -> &SessionContext {
        self.prepared = None;
        &self.context
    }

    /// Splits `text` into statements, which are parsed one at a time.
    pub fn parse(&self, text: &str) -> Result<Script> {
        Script::new(text, self.dialect)
    }

    /// A copy of the statement, if a failure to plan it might be for want of the other dialect.
    fn for_hint(&self, statement: &Statement) -> Option<Statement> {
        (self.dialect == Dialect::DataFusion).then(|| statement.clone())
    }

    /// Plans one statement, like [`SessionContext::sql`].
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        let state = self.context.state();
        let statement = match self.dialect {
            Dialect::DataFusion => state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?,
            Dialect::Pinot => self.parse(sql)?.only_statement()?,
        };
        let copy = self.for_hint(&statement);
        match self.dialect.plan(&state, statement).await {
            Ok(plan) => self.context.execute_logical_plan(plan).await,
            Err(error) => Err(Box::pin(explained(error, &state, copy)).await),
        }
    }

    /// Starts one statement, with less overhead than [`sql`](Self::sql) for each of many.
    ///
    /// Changes made to the context other than through this session take effect after [`context`](Self::context).
    pub async fn execute(&mut self, statement: Statement) -> Result<SendableRecordBatchStream> {
        self.prepare(statement, None).await?.execute()
    }

    /// Plans one statement as [`execute`](Self::execute) does, with values for its `$1` or `$name` placeholders.
    ///
    /// A statement that defines or sets something takes effect here.
    pub async fn prepare(&mut self, statement: Statement, parameters: Option<ParamValues>) -> Result<PreparedQuery> {
        let copy = self.for_hint(&statement);
        let planner = self.prepared.get_or_insert_with(|| Planner::new(&self.context));
        planner.state.mark_start_execution();
        if matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::ShowTables { .. })) {
            // DataFusion gives a listing no way to fail, so an unreachable cluster would look empty.
            catalogs(&**planner.state.catalog_list()).try_for_each(|catalog| catalog.table_names().map(drop))?;
        }
        match planner.plan(statement, self.dialect, parameters).await {
            Ok(Planned::Query(query)) => Ok(query),
            Ok(Planned::Definition(logical)) => {
                let plan = self.context().execute_logical_plan(logical).await?.create_physical_plan().await?;
                Ok(PreparedQuery::command(plan, self.context.task_ctx()))
            }
            Err(error) => Err(Box::pin(explained(error, &planner.state, copy)).await),
        }
    }
}

/// The Pinot catalogs among a session's.
pub(crate) fn catalogs(list: &dyn datafusion::catalog::CatalogProviderList) -> impl Iterator<Item = PinotCatalog> {
    let all = list.catalog_names().into_iter().filter_map(|name| list.catalog(&name));
    all.filter_map(|catalog| {
        Some(PinotCatalog::from_discovery(Arc::clone(catalog.downcast_ref::<PinotCatalog>()?.discovery())))
    })
}
