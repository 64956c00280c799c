use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::TableType;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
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
        if let Some(snapshot) = discovery.snapshot_if_current(&name) {
            return Ok(Some(Self::new(discovery, name, snapshot)));
        }
        let is_it = |table: &&Self| Arc::ptr_eq(&table.discovery, discovery) && table.name == name;
        if let Ok(Some(table)) = OPENED.try_with(|opened| opened.borrow().iter().find(is_it).cloned()) {
            return Ok(Some(table));
        }
        let discovery = Arc::clone(discovery);
        let found = unblock(move || Self::find(&discovery, name)).await?;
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

    /// A table that was opened for this very query is not looked at again, so all its scans see the same rows.
    async fn snapshot_for(&self, session: &dyn Session) -> Result<Arc<Snapshot>, PinotError> {
        let start = session.execution_props().query_execution_start_time.map(SystemTime::from);
        let is_current = |table: &Self| start.is_some_and(|start| start <= table.as_of);
        if is_current(self) {
            return Ok(Arc::clone(&self.snapshot));
        }
        let mut latest = self.latest.lock().await;
        let found = match latest.take().filter(is_current) {
            Some(table) => Some(table),
            None => Self::find_async(&self.discovery, self.name.clone()).await?,
        };
        let table = latest
            .insert(found.ok_or_else(|| PinotError::Invalid(format!("the table {} no longer exists", self.name)))?);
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
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        crate::write::insert_into(self, input, operation).await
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
