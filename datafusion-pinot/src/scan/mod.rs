//! The scan of a table: DataFusion's [`DataSource`] over the segments that pruning leaves.
//!
//! | File | Job |
//! |---|---|
//! | `pieces` | Prunes segments and deals them to partitions |
//! | `stream` | Runs one partition: selects rows, then decodes the output for them |
//! | `hints` | Follows the dynamic filters of joins and sorts |
//! | `top` | Keeps the rows that can be among the first of an `ORDER BY … LIMIT` |
//! | `statistics` | Row counts and bounds for the optimizer |
//! | `wire` | Sends a scan to another machine, and runs it there on some segments |

mod hints;
mod pieces;
mod statistics;
mod stream;
mod top;
#[cfg(feature = "distributed")]
mod wire;

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::DataSource;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::{ProjectionExprs, ProjectionMapping};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, Partitioning, SortOrderPushdownResult};
pub(crate) use hints::{Hint, Hints};
pub(crate) use pieces::Piece;
pub(crate) use top::TopRows;
#[cfg(feature = "distributed")]
pub(crate) use wire::ScanMessage;

use crate::expr::{Program, as_column, is_movable, substitute, unwrap_cast, without_needless_checks};
use crate::filter::Predicate;
use crate::metrics::ScanMetrics;
use crate::snapshot::Snapshot;
use crate::workarounds::without_added_zero;

/// All expressions in a scan are over the table's whole schema.
#[derive(Debug, Clone)]
pub(crate) struct PinotScan {
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) filters: Arc<[PhysicalExprRef]>,
    pub(crate) predicate: Arc<Predicate>,
    pub(crate) hints: Vec<Hint>,
    pub(crate) metrics: Arc<ScanMetrics>,
    outputs: Arc<[PhysicalExprRef]>,
    schema: SchemaRef,
    partitions: Arc<[Vec<Piece>]>,
    fetch: Option<usize>,
    /// Rows are wanted in roughly this order.
    top: Option<TopRows>,
    must_keep_order: bool,
    program: Arc<OnceLock<Arc<Program>>>,
    statistics: OnceLock<Arc<Statistics>>,
}

impl PinotScan {
    /// Scans `columns` of the rows that pass every filter.
    pub(crate) fn new(
        snapshot: Arc<Snapshot>,
        columns: &[usize],
        filters: Vec<PhysicalExprRef>,
        threads: usize,
    ) -> Result<Self> {
        let filters = filters.into_iter().map(|filter| without_needless_checks(filter, &snapshot));
        let filters = filters.collect::<Result<Vec<_>>>()?;
        let (predicate, metrics) = (Predicate::new(&filters, &snapshot), ScanMetrics::default());
        let pieces = pieces::prune(&snapshot, &predicate, &metrics)?;
        let output = |&column: &usize| Arc::new(Column::new(snapshot.schema.field(column).name(), column)) as _;
        Ok(Self {
            filters: filters.into(),
            predicate: Arc::new(predicate),
            hints: Vec::new(),
            metrics: Arc::new(metrics),
            outputs: columns.iter().map(output).collect(),
            schema: Arc::new(snapshot.schema.project(columns)?),
            partitions: pieces::deal(pieces, &snapshot, threads),
            fetch: None,
            top: None,
            must_keep_order: false,
            program: Arc::default(),
            statistics: OnceLock::new(),
            snapshot,
        })
    }

    /// A copy to change, without what was derived from the original.
    fn modified(&self) -> Self {
        Self { program: Arc::default(), statistics: OnceLock::new(), ..self.clone() }
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.partitions.iter().flatten()
    }

    /// Reads every partition in turn, on this thread.
    #[cfg(feature = "export")]
    pub(crate) fn read_blocking(&self) -> impl Iterator<Item = Result<datafusion::arrow::array::RecordBatch>> {
        use futures::{StreamExt, TryStreamExt};
        let partitions = futures::stream::iter(0..self.partitions.len()).map(|partition| stream::open(self, partition));
        futures::executor::block_on_stream(partitions.try_flatten())
    }

    pub(crate) fn with_limit(self, fetch: Option<usize>) -> Self {
        Self { fetch, statistics: OnceLock::new(), ..self }
    }

    /// Rewrites an expression over this scan's output into one over the table, if the scan may evaluate it.
    pub(crate) fn over_table(&self, expr: &PhysicalExprRef) -> Option<PhysicalExprRef> {
        if !is_movable(expr) {
            return None;
        }
        let expr = substitute(expr, |index| Arc::clone(&self.outputs[index])).ok()?;
        without_needless_checks(expr, &self.snapshot).ok()
    }

    /// The scan with one output swapped for another expression over the table.
    pub(crate) fn with_output(&self, at: usize, output: PhysicalExprRef, schema: SchemaRef) -> Self {
        let mut outputs = self.outputs.to_vec();
        outputs[at] = output;
        Self { outputs: outputs.into(), schema, ..self.modified() }
    }

    pub(crate) fn projected(&self, projection: &ProjectionExprs) -> Result<Option<Self>> {
        let Some(outputs) = projection.iter().map(|output| self.over_table(&output.expr)).collect() else {
            return Ok(None);
        };
        let schema = Arc::new(projection.project_schema(&self.schema)?);
        Ok(Some(Self { outputs, schema, ..self.modified() }))
    }

    /// Reads the segments most likely to hold the first rows of an order first, and with `limit`, drops rows that
    /// cannot be among them. The rows stay unsorted.
    pub(crate) fn with_top(&self, order: &PhysicalSortExpr, limit: Option<usize>, partitions: usize) -> Option<Self> {
        let key = without_added_zero(&order.expr).unwrap_or(&order.expr);
        let column = as_column(without_zone(&self.over_table(key)?, &self.snapshot.schema))?;
        if self.fetch.is_some() || self.must_keep_order || self.top.is_some() {
            return None;
        }
        let top = TopRows { column, options: order.options, limit };
        let partitions = pieces::best_first(self.pieces().cloned().collect(), &top, &self.snapshot, partitions);
        Some(Self { top: Some(top), partitions, ..self.modified() })
    }

    /// Takes filters that change as the query runs, and that may drop rows but need not. Fixed filters arrive through the
    /// table provider.
    pub(crate) fn with_dynamic_filters(&self, filters: Vec<PhysicalExprRef>) -> Self {
        self.with_hints(filters, self.outputs.iter().cloned().map(Some).collect())
    }

    /// The same for filters of other columns. `columns` says what each is in terms of the table.
    pub(crate) fn with_hints(&self, filters: Vec<PhysicalExprRef>, columns: Arc<[Option<PhysicalExprRef>]>) -> Self {
        let mut scan = self.clone();
        if self.fetch.is_none() {
            scan.hints.extend(filters.into_iter().map(|filter| Hint { filter, columns: Arc::clone(&columns) }));
        }
        scan
    }

    /// Whether it gives every row that passes its filters.
    pub(crate) fn is_whole(&self) -> bool {
        self.fetch.is_none() && self.top.is_none()
    }

    /// The same rows in few partitions and with no hints, for a consumer that is short of memory.
    pub(crate) fn for_few_threads(&self) -> Self {
        Self { hints: Vec::new(), ..self.in_partitions(2) }
    }

    pub(crate) fn in_partitions(&self, most: usize) -> Self {
        let most = if self.snapshot.options.strict_partitions { usize::MAX } else { most };
        Self { partitions: pieces::round_robin(self.pieces().cloned().collect(), most), ..self.modified() }
    }

    fn program(&self) -> Result<&Arc<Program>> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let program = Arc::new(Program::new(self.outputs.iter(), &self.snapshot.schema)?);
        Ok(self.program.get_or_init(|| program))
    }

    /// The part of `EXPLAIN` that an aggregate over this scan shares.
    pub(crate) fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments = self.pieces().filter(|piece| piece.rows.start == 0).count();
        write!(f, "table={}, segments={segments}/{}", self.snapshot.name, self.snapshot.segments.len())?;
        write_list(f, "filters", self.filters.iter())?;
        write_list(f, "hints", self.hints.iter().map(|hint| &hint.filter))
    }
}

/// The operand of a cast that only puts an instant in another zone, and so keeps its order. Otherwise `expr` itself.
fn without_zone<'a>(expr: &'a PhysicalExprRef, schema: &Schema) -> &'a PhysicalExprRef {
    let operand = unwrap_cast(expr);
    match (operand.data_type(schema), expr.data_type(schema)) {
        (Ok(DataType::Timestamp(from, Some(_))), Ok(DataType::Timestamp(to, Some(_)))) if from == to => operand,
        _ => expr,
    }
}

pub(crate) fn write_list<T: fmt::Display>(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    items: impl Iterator<Item = T>,
) -> fmt::Result {
    let items: Vec<String> = items.map(|item| item.to_string()).collect();
    if items.is_empty() { Ok(()) } else { write!(f, ", {name}=[{}]", items.join(", ")) }
}

impl DataSource for PinotScan {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        stream::open(self, partition)
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("pinot ")?;
        self.describe(f)?;
        write!(f, ", partitions={}", self.partitions.len())?;
        write_list(f, "projection", self.outputs.iter())?;
        write_list(f, "top", self.top.iter().map(|top| top.describe(&self.snapshot.schema)))?;
        self.fetch.map_or(Ok(()), |fetch| write!(f, ", limit={fetch}"))
    }

    fn repartitioned(&self, target: usize, _: usize, _: Option<LexOrdering>) -> Result<Option<Arc<dyn DataSource>>> {
        if self.snapshot.options.strict_partitions || self.fetch.is_some() || self.must_keep_order {
            return Ok(None);
        }
        Ok(pieces::split(&self.partitions, &self.snapshot, target)
            .map(|partitions| Arc::new(Self { partitions, ..self.modified() }) as _))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        let plain = || EquivalenceProperties::new(Arc::clone(&self.schema));
        let mut columns = foldhash::HashSet::default();
        if self.outputs.iter().all(|output| as_column(output).is_some_and(|column| columns.insert(column))) {
            return plain();
        }
        // A sort above may have left out a key that a projection, which is now here, made constant or equal to another.
        let outputs = self.outputs.iter().cloned().zip(self.schema.fields().iter().map(|field| field.name().clone()));
        let table = EquivalenceProperties::new(Arc::clone(&self.snapshot.schema));
        ProjectionMapping::try_new(outputs, &self.snapshot.schema)
            .map_or_else(|_| plain(), |mapping| table.project(&mapping, Arc::clone(&self.schema)))
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(match partition.and_then(|partition| self.partitions.get(partition)) {
            Some(pieces) => Arc::new(statistics::of(self, std::slice::from_ref(pieces))),
            None => Arc::clone(self.statistics.get_or_init(|| Arc::new(statistics::of(self, &self.partitions)))),
        })
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(self.clone().with_limit(fetch)))
    }

    fn fetch(&self) -> Option<usize> {
        self.fetch
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.metrics.set.clone()
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(self.projected(projection)?.map(|scan| Arc::new(scan) as _))
    }

    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Arc<dyn DataSource>>> {
        Ok(match order.first().and_then(|first| self.with_top(first, None, self.partitions.len())) {
            Some(scan) => SortOrderPushdownResult::Inexact { inner: Arc::new(scan) },
            None => SortOrderPushdownResult::Unsupported,
        })
    }

    fn with_preserve_order(&self, must_keep_order: bool) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(Self { must_keep_order, ..self.clone() }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        for expr in self.filters.iter().chain(self.outputs.iter()).chain(self.hints.iter().map(|hint| &hint.filter)) {
            if visit(expr)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }
}

impl TopRows {
    pub(crate) fn describe(&self, schema: &Schema) -> String {
        let limit = self.limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default();
        format!("{} {}{limit}", schema.field(self.column).name(), self.options)
    }
}
