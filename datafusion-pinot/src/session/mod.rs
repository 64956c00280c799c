//! What needs more than a table provider: the way from text to rows, optimizer rules, and names that ignore case.
//!
//! ```text
//! text ─ parse ─ bind names ─ plan ─ bind tables, parameters ─ analyze, optimize ─ run
//!        script  names        dialect  statement               rules, workarounds   prepared
//! ```
//!
//! Every guard is in the last steps, which `SessionContext::sql` takes too.

mod definitions;
mod install;
mod named;
pub(crate) mod names;
mod planners;
mod prepared;
pub(crate) mod rules;
pub(crate) mod scope;
mod script;
mod simple;
mod sql_setup;
mod standalone;
pub(crate) mod statement;

use std::sync::Arc;

use datafusion::common::{ParamValues, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Statement as PlannedStatement};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
pub use install::install;
#[cfg(feature = "distributed")]
pub(crate) use install::rebuild;
use named::NamedStatements;
use planners::Planners;
pub use prepared::PreparedQuery;
pub use script::Script;
#[cfg(feature = "controller")]
pub(crate) use sql_setup::{PINOT_QUERY, text_arguments};
pub use standalone::SessionSettings;

use crate::{Dialect, PinotCatalog};

/// Runs SQL on a [`SessionContext`], matching unquoted names to Pinot's columns whatever their case. Threads can share one.
///
/// DataFusion lower-cases unquoted names before any extension sees them, so this needs an entry point of its own.
/// Other tables keep that lower-casing.
pub struct PinotSession {
    context: SessionContext,
    dialect: Dialect,
    planners: Planners,
    named: NamedStatements,
}

/// Whether the context itself carries it out.
fn is_definition(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_))
}

impl PinotSession {
    /// A session on `context`, to which it adds Pinot's functions and the rules that keep answers right. [`install`] also
    /// adds the rules that make them fast.
    pub fn new(context: SessionContext) -> Self {
        install::add_guards(&context);
        Self { context, dialect: Dialect::default(), planners: Planners::default(), named: NamedStatements::default() }
    }

    /// Gives this session's SQL another dialect's meanings. The context's own SQL keeps DataFusion's.
    #[must_use]
    pub fn with_dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    /// The context, for registering tables and functions.
    pub fn context(&self) -> &SessionContext {
        self.planners.forget();
        &self.context
    }

    /// Splits `text` into statements, which are parsed one at a time.
    pub fn parse(&self, text: &str) -> Result<Script> {
        Script::new(text, self.dialect, self.context.clone())
    }

    /// Plans one statement, like [`SessionContext::sql`]. It reads the segments that its tables have now.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        let state = self.context.state();
        let statement = self.parse(sql)?.only_statement()?;
        let hint = statement::Hint::new(&statement, self.dialect);
        let plan = hint.add_to(self.plan(&state, statement, None).await, &state).await?;
        if is_definition(&plan) { self.define(plan).await } else { Ok(DataFrame::new(state, plan)) }
    }

    /// Starts one statement, with less overhead than [`sql`](Self::sql) for each of many.
    ///
    /// Changes made to the context other than through this session take effect after [`context`](Self::context).
    pub async fn execute(&self, statement: Statement) -> Result<SendableRecordBatchStream> {
        self.prepare(statement, None).await?.execute()
    }

    /// Plans one statement as [`execute`](Self::execute) does, with values for its `$1` or `$name` placeholders.
    ///
    /// A statement that defines or sets something takes effect here.
    pub async fn prepare(&self, statement: Statement, parameters: Option<ParamValues>) -> Result<PreparedQuery> {
        let planner = self.planners.take(&self.context);
        let hint = statement::Hint::new(&statement, self.dialect);
        let plan = self.plan(&planner.state, statement, parameters).await;
        let prepared = match plan {
            Ok(plan) if is_definition(&plan) => return PreparedQuery::of_definition(self.define(plan).await?).await,
            Ok(plan) => planner.prepare(plan).await,
            Err(error) => Err(error),
        };
        let prepared = hint.add_to(prepared, &planner.state).await;
        self.planners.give_back(planner);
        prepared
    }

    /// `PREPARE` and `DEALLOCATE` take effect here, and `EXECUTE` becomes the statement that it names.
    async fn plan(
        &self,
        state: &SessionState,
        statement: Statement,
        parameters: Option<ParamValues>,
    ) -> Result<LogicalPlan> {
        let source = named::declared_types(&statement).map(|_| statement.clone());
        // The placeholders of a `PREPARE` are for its `EXECUTE`.
        let parameters = parameters.filter(|_| source.is_none());
        let plan = statement::plan(state, statement, self.dialect, parameters).await?;
        let LogicalPlan::Statement(planned) = &plan else { return Ok(plan) };
        match (planned, source) {
            (PlannedStatement::Prepare(prepare), Some(source)) => self.named.add(&prepare.name, source)?,
            (PlannedStatement::Deallocate(deallocate), _) => self.named.remove(&deallocate.name)?,
            (PlannedStatement::Execute(call), _) => {
                return Box::pin(self.named.plan(call.clone(), state, self.dialect)).await;
            }
            _ => {}
        }
        Ok(plan)
    }

    async fn define(&self, plan: LogicalPlan) -> Result<DataFrame> {
        if matches!(plan, LogicalPlan::Statement(PlannedStatement::Prepare(_) | PlannedStatement::Deallocate(_))) {
            return Ok(DataFrame::new(self.context.state(), LogicalPlanBuilder::empty(false).build()?));
        }
        let result = definitions::execute(&self.context, plan).await;
        self.planners.forget();
        result
    }
}

/// The Pinot catalogs among a session's.
pub(crate) fn catalogs(list: &dyn datafusion::catalog::CatalogProviderList) -> impl Iterator<Item = PinotCatalog> {
    let all = list.catalog_names().into_iter().filter_map(|name| list.catalog(&name));
    all.filter_map(|catalog| {
        Some(PinotCatalog::from_discovery(Arc::clone(catalog.downcast_ref::<PinotCatalog>()?.discovery())))
    })
}
