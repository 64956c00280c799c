use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, plan_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalPlanNode;
use prost::Message;

use super::{TaskExec, Work, Worker};
use crate::export::ExportTask;
use crate::scan::{PinotScan, ScanMessage};
use crate::session::rules::source;

/// Messages are not kept, so they can change with any release.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, PartialEq, Message)]
struct NodeMessage {
    #[prost(string, tag = "1")]
    release: String,
    #[prost(oneof = "Node", tags = "2, 3, 4")]
    node: Option<Node>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Node {
    #[prost(bytes, tag = "2")]
    Other(Vec<u8>),
    #[prost(message, tag = "3")]
    Query(Box<QueryMessage>),
    #[prost(message, tag = "4")]
    Export(Box<ExportTask>),
}

#[derive(Clone, PartialEq, Message)]
struct QueryMessage {
    #[prost(message, required, tag = "1")]
    fragment: PhysicalPlanNode,
    #[prost(uint64, optional, tag = "2")]
    rows: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    bytes: Option<u64>,
}

/// Encodes tasks, and leaves other nodes to an engine's own codec. Functions are found by name, so every machine needs
/// those that [`install`](crate::install) adds.
#[derive(Debug)]
pub struct TaskCodec {
    other: Arc<dyn PhysicalExtensionCodec>,
    worker: Option<Worker>,
}

impl TaskCodec {
    /// A machine that runs tasks needs a `worker`. One that only plans or passes them on does not.
    pub fn new(other: Arc<dyn PhysicalExtensionCodec>, worker: Option<Worker>) -> Self {
        Self { other, worker }
    }
}

impl PhysicalExtensionCodec for TaskCodec {
    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = match (plan.downcast_ref::<TaskExec>().map(|task| &task.work), source::<PinotScan>(&plan)) {
            (Some(&Work::Query { ref fragment, rows, bytes }), _) => {
                let fragment = converter.execution_plan_to_proto(fragment, &FragmentCodec)?;
                Node::Query(Box::new(QueryMessage { fragment, rows, bytes }))
            }
            (Some(Work::Export(task)), _) => Node::Export(Box::new(ExportTask::clone(task))),
            // Its segments would not be sent, so it would give no rows.
            (None, Some(_)) => return plan_err!("a Pinot scan must be split into tasks before it is sent"),
            (None, None) => {
                let mut other = Vec::new();
                self.other.try_encode(plan, &mut other, converter)?;
                Node::Other(other)
            }
        };
        bytes.extend(NodeMessage { release: RELEASE.into(), node: Some(node) }.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let NodeMessage { release, node } = decode(bytes)?;
        let work = match node.filter(|_| release == RELEASE) {
            None => return plan_err!("the plan is from datafusion-pinot {release}, and this is {RELEASE}"),
            Some(Node::Other(bytes)) => return self.other.try_decode(&bytes, inputs, context, converter),
            Some(Node::Query(query)) => {
                let context = PhysicalPlanDecodeContext::new(context, &FragmentCodec);
                let fragment = converter.proto_to_execution_plan(&query.fragment, &context)?;
                Work::Query { fragment, rows: query.rows, bytes: query.bytes }
            }
            Some(Node::Export(task)) => Work::Export(task.into()),
        };
        TaskExec::over(work, inputs, self.worker.clone())
    }
}

fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T> {
    T::decode(bytes).map_err(|error| internal_datafusion_err!("the plan is not one of datafusion-pinot's: {error}"))
}

/// For the scan inside a task.
#[derive(Debug)]
struct FragmentCodec;

impl PhysicalExtensionCodec for FragmentCodec {
    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let scan =
            source::<PinotScan>(&plan).ok_or_else(|| internal_datafusion_err!("a task cannot hold {}", plan.name()))?;
        bytes.extend(ScanMessage::of(scan, self, converter)?.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = decode::<ScanMessage>(bytes)?.read(&PhysicalPlanDecodeContext::new(context, self), converter)?;
        Ok(DataSourceExec::from_data_source(scan))
    }
}
