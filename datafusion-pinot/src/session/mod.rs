//! What needs more than a table provider: optimizer rules, SQL set-up, and names that ignore case.

mod copy;
pub(crate) mod names;
pub(crate) mod rules;
mod scope;
mod script;
mod simple;
mod sql_setup;
mod standalone;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, ParamValues, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use copy::Replacement;
use rules::{KeepDistinctCounts, PinotPushdown, YieldInJoins};
pub use script::Script;
use simple::{SimplePlanner, is_simple};
#[cfg(feature = "controller")]
pub(crate) use sql_setup::{PINOT_QUERY, text_arguments};
pub use standalone::SessionSettings;

use crate::dialect::with_hint;
use crate::functions::{self, ExpandFunctions};
use crate::{Dialect, PinotCatalog, PinotError};

/// Installs aggregate and top-rows pushdown, Pinot's functions, `STORED AS PINOT` and the table functions on `context`, and returns a session
/// whose SQL also ignores the case of Pinot's column names.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_pinot::PinotCatalog;
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// # let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata");
/// let context = SessionContext::new();
/// context.register_catalog("pinot", Arc::new(PinotCatalog::new(directory)?));
/// let session = datafusion_pinot::install(&context);
/// session.sql("SELECT teamID, SUM(hits) FROM pinot.default.baseballStats GROUP BY teamID").await?.show().await?;
/// # Ok(()) }
/// ```
pub fn install(context: &SessionContext) -> PinotSession {
    let shared = context.state_ref();
    let mut state = shared.write();
    if !is_installed(&state) {
        let mut physical = state.physical_optimizers().to_vec();
        let before_exchanges = physical.iter().position(|rule| rule.name() == "EnsureRequirements").unwrap_or(0);
        physical.insert(before_exchanges, Arc::new(PinotPushdown { moves_aggregates: true }));
        physical.push(Arc::new(YieldInJoins));
        let logical = state.optimizers().iter().cloned().map(|rule| match rule.name() {
            "single_distinct_aggregation_to_group_by" => Arc::new(KeepDistinctCounts(rule)),
            _ => rule,
        });
        let builder =
            SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().to_owned());
        *state = builder.with_optimizer_rules(logical.collect()).with_physical_optimizer_rules(physical).build();
        state.table_factories_mut().insert("PINOT".into(), Arc::new(sql_setup::PinotTableFactory));
        state.register_udtf(sql_setup::READ_PINOT, Arc::new(sql_setup::ReadPinot::default()));
        #[cfg(feature = "controller")]
        state.register_udtf(PINOT_QUERY, Arc::new(crate::remote::BrokerQuery::default()));
        crate::inspect::register_functions(&mut state);
        add_functions(&mut state);
    }
    PinotSession::new(context.clone())
}

fn add_functions(state: &mut SessionState) {
    let mut rules = state.analyzer().rules.clone();
    if !rules.iter().any(|rule| rule.name() == ExpandFunctions::NAME) {
        rules.insert(
            rules.iter().position(|rule| rule.name() == "type_coercion").unwrap_or(0),
            Arc::new(ExpandFunctions),
        );
        let mut builder =
            SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().to_owned());
        functions::register(state, &mut builder);
        *state = builder.with_analyzer_rules(rules).build();
    }
}

fn is_installed(state: &SessionState) -> bool {
    state.physical_optimizers().iter().any(|rule| rule.name() == rules::PUSHDOWN_NAME)
}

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

struct Planner {
    state: SessionState,
    task: Arc<TaskContext>,
    simple: Option<SimplePlanner>,
}

enum Planned {
    /// A statement that the context itself carries out.
    Definition(LogicalPlan),
    Query(PreparedQuery),
}

impl Planner {
    async fn plan(&self, statement: Statement, dialect: Dialect, parameters: Option<ParamValues>) -> Result<Planned> {
        let mut logical = dialect.plan(&self.state, statement).await?;
        if let Some(parameters) = parameters {
            logical = logical.with_param_values(parameters)?;
        }
        let is_command = matches!(logical, LogicalPlan::Dml(_) | LogicalPlan::Copy(_));
        let replacement = Replacement::redirect(&mut logical)?;
        let plan = match (logical, &self.simple) {
            (logical @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)), _) => {
                return Ok(Planned::Definition(logical));
            }
            (logical, Some(simple)) if is_simple(&logical) => simple.plan(logical, &self.state).await?,
            (logical, _) => self.state.create_physical_plan(&logical).await?,
        };
        Ok(Planned::Query(PreparedQuery { plan, task: Arc::clone(&self.task), is_command, replacement }))
    }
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
        let planner = self.prepared.get_or_insert_with(|| {
            let state = self.context.state();
            Planner {
                simple: is_installed(&state).then(|| SimplePlanner::new(&state)),
                task: self.context.task_ctx(),
                state,
            }
        });
        planner.state.mark_start_execution();
        if matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::ShowTables { .. })) {
            // DataFusion gives a listing no way to fail, so an unreachable cluster would look empty.
            catalogs(&**planner.state.catalog_list()).try_for_each(|catalog| catalog.table_names().map(drop))?;
        }
        match planner.plan(statement, self.dialect, parameters).await {
            Ok(Planned::Query(query)) => Ok(query),
            Ok(Planned::Definition(logical)) => {
                let plan = self.context().execute_logical_plan(logical).await?.create_physical_plan().await?;
                Ok(PreparedQuery { plan, task: self.context.task_ctx(), is_command: true, replacement: None })
            }
            Err(error) => Err(Box::pin(explained(error, &planner.state, copy)).await),
        }
    }
}

/// A statement that is ready to run, on the segments that its tables had when it was planned.
#[derive(Debug)]
pub struct PreparedQuery {
    plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    is_command: bool,
    replacement: Option<Replacement>,
}

impl PreparedQuery {
    /// The columns of its result.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// Whether it changes something, as `COPY` and `CREATE VIEW` do, so that it should run exactly once.
    pub fn is_command(&self) -> bool {
        self.is_command
    }

    /// Starts it. Dropping the stream cancels it.
    pub fn execute(self) -> Result<SendableRecordBatchStream> {
        let rows = execute_stream(self.plan, self.task)?;
        Ok(match self.replacement {
            Some(replacement) => replacement.after(rows),
            None => rows,
        })
    }
}

/// The Pinot catalogs among a session's.
pub(crate) fn catalogs(list: &dyn datafusion::catalog::CatalogProviderList) -> impl Iterator<Item = PinotCatalog> {
    let all = list.catalog_names().into_iter().filter_map(|name| list.catalog(&name));
    all.filter_map(|catalog| {
        Some(PinotCatalog::from_discovery(Arc::clone(catalog.downcast_ref::<PinotCatalog>()?.discovery())))
    })
}
