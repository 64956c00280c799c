use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableSource};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use futures::lock::Mutex;

use crate::discovery::{Discovery, TableName};
use crate::expr::is_subquery;
use crate::scan::PinotScan;
use crate::snapshot::Snapshot;
use crate::threads::unblock;
use crate::{Nulls, PinotCatalog, PinotError};

/// One Pinot table, for [`SessionContext::register_table`](datafusion::prelude::SessionContext::register_table).
///
/// Its columns are fixed when it is opened. Each query reads the segments that exist when the query starts.
#[derive(Debug, Clone)]
pub struct PinotTable {
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) name: TableName,
    pub(crate) snapshot: Arc<Snapshot>,
    /// When the snapshot was known to be current.
    as_of: SystemTime,
    /// What null rows show, if a query has overruled the catalog.
    nulls: Option<Nulls>,
    /// The table as a later query found it, for that query's other scans.
    latest: Arc<Mutex<Option<Self>>>,
}

tokio::task_local! {
    /// The tables that the statement being planned has opened.
    static OPENED: RefCell<Vec<PinotTable>>;
}

impl PinotTable {
    /// Opens the table in `location`: a folder such as `baseballStats_OFFLINE`, a segment, or an archive.
    ///
    /// For other settings, use [`PinotCatalog::builder`] and [`PinotCatalog::only_table`].
    pub fn open_table(location: impl AsRef<Path>) -> Result<Self, PinotError> {
        PinotCatalog::new(location)?.only_table()
    }

    fn new(discovery: &Arc<Discovery>, name: TableName, snapshot: Arc<Snapshot>) -> Self {
        Self {
            discovery: Arc::clone(discovery),
            name,
            snapshot,
            as_of: SystemTime::now(),
            nulls: None,
            latest: Arc::default(),
        }
    }

    pub(crate) fn find(discovery: &Arc<Discovery>, name: TableName) -> Result<Option<Self>, PinotError> {
        Ok(discovery.snapshot(&name)?.map(|snapshot| Self::new(discovery, name, snapshot)))
    }

    pub(crate) async fn find_async(discovery: &Arc<Discovery>, name: TableName) -> Result<Option<Self>, PinotError> {
        let is_it = |table: &&Self| Arc::ptr_eq(&table.discovery, discovery) && table.name == name;
        if let Ok(Some(table)) = OPENED.try_with(|opened| opened.borrow().iter().find(is_it).cloned()) {
            return Ok(Some(table));
        }
        let found = match discovery.snapshot_if_current(&name) {
            Some(snapshot) => Some(Self::new(discovery, name, snapshot)),
            None => {
                let discovery = Arc::clone(discovery);
                unblock(move || Self::find(&discovery, name)).await?
            }
        };
        let _ = OPENED.try_with(|opened| opened.borrow_mut().extend(found.clone()));
        Ok(found)
    }

    /// Runs `planning`, which asks for each table several times, with one look at each. A look can list a store or fetch
    /// a broker's rows.
    pub(crate) async fn opened_once<T>(planning: impl Future<Output = T>) -> T {
        OPENED.scope(RefCell::default(), planning).await
    }

    /// It is `None` for a table inside a view whose own query has settled this.
    pub(crate) fn showing(&self, nulls: Nulls) -> Option<Self> {
        self.nulls.is_none().then(|| Self {
            snapshot: self.snapshot.showing(nulls),
            nulls: Some(nulls),
            ..self.clone()
        })
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        &self.snapshot.name
    }

    /// The number of segments that it had when it was opened.
    pub fn num_segments(&self) -> usize {
        self.snapshot.segments.len()
    }

    /// The number of rows that it had when it was opened.
    pub fn num_rows(&self) -> usize {
        self.snapshot.rows
    }

    /// Whether the table was opened after the session's statement began.
    fn is_current(&self, session: &dyn Session) -> bool {
        session.execution_props().query_execution_start_time.is_some_and(|start| SystemTime::from(start) <= self.as_of)
    }

    async fn look_again(&self) -> Result<Self, PinotError> {
        let found = Self::find_async(&self.discovery, self.name.clone()).await?;
        found.ok_or_else(|| PinotError::Invalid(format!("the table {} no longer exists", self.name)))
    }

    /// Looks now at the tables of `plan` that were opened earlier, as those of a view were. Inside
    /// [`opened_once`](Self::opened_once), all the uses of one table then see the same rows.
    pub(crate) async fn bind(plan: &LogicalPlan, session: &dyn Session) -> Result<()> {
        let stale = |source: &Arc<dyn TableSource>| {
            source_as_provider(source).ok()?.downcast_ref::<Self>().filter(|table| !table.is_current(session)).cloned()
        };
        let mut tables = Vec::new();
        plan.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::TableScan(scan) => tables.extend(stale(&scan.source)),
                LogicalPlan::Dml(insert) => tables.extend(stale(&insert.target)),
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        for table in tables {
            *table.latest.lock().await = Some(table.look_again().await?);
        }
        Ok(())
    }

    /// A table that was opened for this very query is not looked at again, so all its scans see the same rows.
    async fn snapshot_for(&self, session: &dyn Session) -> Result<Arc<Snapshot>, PinotError> {
        if self.is_current(session) {
            return Ok(Arc::clone(&self.snapshot));
        }
        let mut latest = self.latest.lock().await;
        let found = match latest.take().filter(|table| table.is_current(session)) {
            Some(table) => table,
            None => self.look_again().await?,
        };
        let table = latest.insert(found);
        Ok(self.nulls.map_or(Arc::clone(&table.snapshot), |nulls| table.snapshot.showing(nulls)))
    }

    /// The place in `snapshot` of one of this table's columns.
    fn locate(&self, column: usize, snapshot: &Arc<Snapshot>) -> Result<usize, PinotError> {
        if Arc::ptr_eq(snapshot, &self.snapshot) {
            return Ok(column);
        }
        let field = self.snapshot.schema.field(column);
        let found =
            snapshot.schema.column_with_name(field.name()).filter(|(_, now)| now.data_type() == field.data_type());
        found.map(|(index, _)| index).ok_or_else(|| {
            PinotError::Invalid(format!(
                "the column {:?} of {} has changed its type or is gone: open the table again",
                field.name(),
                self.name
            ))
        })
    }
}

#[async_trait]
impl TableProvider for PinotTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.snapshot.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let needs_an_operator = |expr: &Expr| {
            Ok(match expr {
                Expr::ScalarFunction(call) => call.func.as_async().is_some(),
                Expr::HigherOrderFunction(_) | Expr::OuterReferenceColumn(..) => true,
                _ => is_subquery(expr),
            })
        };
        let support = |filter: &&Expr| {
            Ok(if filter.exists(needs_an_operator)? {
                TableProviderFilterPushDown::Unsupported
            } else {
                TableProviderFilterPushDown::Exact
            })
        };
        filters.iter().map(support).collect()
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // By now DataFusion has cast the values, so only a rule that ran before can have kept them whole.
        if !session.as_any().downcast_ref().is_some_and(crate::write::guards_inserts) {
            let reason = "INSERT needs a context on which `datafusion_pinot::install` has been called";
            return Err(PinotError::refused(self.name(), reason).into());
        }
        crate::write::insert_into(self, self.snapshot_for(session).await?, input, operation).await
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshot = self.snapshot_for(session).await?;
        let all = || (0..self.snapshot.columns.len()).collect();
        let columns = projection
            .cloned()
            .unwrap_or_else(all)
            .into_iter()
            .map(|column| self.locate(column, &snapshot))
            .collect::<Result<Vec<_>, _>>()?;
        let mut predicates = Vec::with_capacity(filters.len());
        if !filters.is_empty() {
            let schema = DFSchema::try_from(Arc::clone(&snapshot.schema))?;
            for filter in filters {
                let filter = unnormalize_col(filter.clone());
                predicates.push(match session.as_any().downcast_ref::<SessionState>() {
                    Some(state) => state.create_physical_expr(filter, &schema)?,
                    // A session in another library would give expressions that the scan cannot look into.
                    None => create_physical_expr(&filter, &schema, session.execution_props(), &Default::default())?,
                });
            }
        }
        let threads = session.config().target_partitions();
        let mut scan = PinotScan::new(snapshot, &columns, predicates, threads)?;
        if matches!(session.runtime_env().memory_pool.memory_limit(), MemoryLimit::Finite(_)) {
            // The operators above reserve memory for each partition.
            scan = scan.in_partitions(threads);
        }
        Ok(DataSourceExec::from_data_source(scan.with_limit(limit)))
    }
}
