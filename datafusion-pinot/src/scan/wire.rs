//! A scan without its segments, as a message for another machine, and the same scan there over one task's segments.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{PhysicalExprNode, Schema};

use super::{PinotScan, TopRows, pieces};
use crate::filter::Predicate;
use crate::metrics::ScanMetrics;
use crate::snapshot::{TableMessage, TableSegment};

/// Hints are left out: they only save work, and the operators that update them run elsewhere.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ScanMessage {
    #[prost(message, required, tag = "1")]
    table: TableMessage,
    #[prost(message, repeated, tag = "2")]
    filters: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    outputs: Vec<PhysicalExprNode>,
    #[prost(message, required, tag = "4")]
    schema: Schema,
    #[prost(uint64, optional, tag = "5")]
    fetch: Option<u64>,
    #[prost(message, optional, tag = "6")]
    top: Option<TopMessage>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct TopMessage {
    #[prost(uint64, tag = "1")]
    column: u64,
    #[prost(bool, tag = "2")]
    descending: bool,
    #[prost(bool, tag = "3")]
    nulls_first: bool,
    #[prost(uint64, optional, tag = "4")]
    limit: Option<u64>,
}

impl ScanMessage {
    pub(crate) fn of(
        scan: &PinotScan,
        codec: &dyn PhysicalExtensionCodec,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Self> {
        let encode = |exprs: &[PhysicalExprRef]| {
            exprs.iter().map(|expr| converter.physical_expr_to_proto(expr, codec)).collect::<Result<Vec<_>>>()
        };
        Ok(Self {
            table: TableMessage::of(&scan.snapshot)?,
            filters: encode(&scan.filters)?,
            outputs: encode(&scan.outputs)?,
            schema: scan.schema.as_ref().try_into()?,
            fetch: scan.fetch.map(|fetch| fetch as u64),
            top: scan.top.map(|TopRows { column, options: SortOptions { descending, nulls_first }, limit }| {
                TopMessage { column: column as u64, descending, nulls_first, limit: limit.map(|limit| limit as u64) }
            }),
        })
    }

    pub(crate) fn read(
        self,
        context: &PhysicalPlanDecodeContext<'_>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<PinotScan> {
        let table = Arc::new(self.table.read()?);
        let decode = |exprs: &[PhysicalExprNode]| {
            exprs
                .iter()
                .map(|expr| converter.proto_to_physical_expr(expr, &table.schema, context))
                .collect::<Result<Vec<_>>>()
        };
        Ok(PinotScan {
            outputs: decode(&self.outputs)?.into(),
            schema: Arc::new((&self.schema).try_into()?),
            fetch: self.fetch.map(|fetch| fetch as usize),
            top: self.top.map(|TopMessage { column, descending, nulls_first, limit }| TopRows {
                column: column as usize,
                options: SortOptions { descending, nulls_first },
                limit: limit.map(|limit| limit as usize),
            }),
            ..PinotScan::new(Arc::clone(&table), &[], decode(&self.filters)?, 1)?
        })
    }
}

impl PinotScan {
    /// The segments that pruning has left, each once.
    pub(crate) fn segments(&self) -> Vec<&TableSegment> {
        self.pieces().filter(|piece| piece.rows.start == 0).map(|piece| &*piece.segment).collect()
    }

    /// The same scan of other segments, in one partition.
    pub(crate) fn over(&self, segments: Vec<Arc<TableSegment>>, metrics: &ExecutionPlanMetricsSet) -> Result<Self> {
        let snapshot = Arc::new(self.snapshot.with_segments(segments));
        let (predicate, metrics) = (Predicate::new(self.filters.iter(), &snapshot), ScanMetrics::new(metrics.clone()));
        let pieces = pieces::prune(&snapshot, &predicate, &metrics)?;
        let partitions = match &self.top {
            Some(top) => pieces::best_first(pieces, top, &snapshot, 1),
            None => pieces::round_robin(pieces, 1),
        };
        Ok(Self { snapshot, predicate: Arc::new(predicate), metrics: Arc::new(metrics), partitions, ..self.modified() })
    }
}
