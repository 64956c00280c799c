//! What Ballista's scheduler and executors need to run our plans.

use std::sync::Arc;

use ballista_core::execution_plans::ShuffleWriterExec;
use ballista_core::extension::SessionConfigExt;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pinot::distributed::{TaskCodec, Worker, with_compact_text};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::leaves::sliceable;
use crate::portable::check_stage;

/// The largest plan, and the largest batch between two machines. Ballista's own 16 MiB is too little for the bitmaps of
/// an upsert table.
pub(crate) const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// Adds Ballista's settings, as every machine must have them.
pub(crate) fn for_ballista(config: SessionConfig) -> SessionConfig {
    // Ballista prefers sorted joins, which can spill but are never broadcast. The session has made that choice already.
    let prefers_hash_join = config.options().optimizer.prefer_hash_join;
    config
        .upgrade_for_ballista()
        .with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES)
        .with_ballista_adaptive_query_planner(false)
        // With more, the first executor would take all the tasks that it has cores for.
        .set_usize("ballista.scheduler.max_partitions_per_task", 1)
        // Only the scheduler may choose to broadcast: it would undo that choice unsafely.
        .set_usize("datafusion.optimizer.hash_join_single_partition_threshold", 0)
        .set_usize("datafusion.optimizer.hash_join_single_partition_threshold_rows", 0)
        .set_bool("datafusion.optimizer.prefer_hash_join", prefers_hash_join)
}

/// A server only looks functions up in it, since plans arrive optimized.
fn state_with_functions(config: SessionConfig) -> SessionState {
    let context = SessionContext::new_with_config(config);
    datafusion_pinot::install(&context);
    context.state()
}

/// The codec for physical plans. An executor's has its `worker`.
pub fn codec(worker: Option<Worker>) -> Arc<dyn PhysicalExtensionCodec> {
    let ballista = BallistaPhysicalExtensionCodec::default();
    Arc::new(TaskCodec::new(if worker.is_some() { Arc::new(StageCodec(ballista)) } else { Arc::new(ballista) }, worker))
}

/// Mends each stage as an executor decodes it.
#[derive(Debug)]
struct StageCodec(BallistaPhysicalExtensionCodec);

impl PhysicalExtensionCodec for StageCodec {
    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        self.0.try_encode(plan, bytes, converter)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        inputs.iter().try_for_each(check_stage)?;
        // The scheduler's own optimizer can add leaves.
        let inputs = inputs.iter().cloned().map(sliceable).collect::<Result<Vec<_>>>()?;
        let plan = self.0.try_decode(bytes, &inputs, context, converter)?;
        // Only the hash shuffle drops the text that a batch does not use.
        match plan.is::<ShuffleWriterExec>() {
            true => replace_children_if_necessary(plan, inputs.into_iter().map(with_compact_text).collect()),
            false => Ok(plan),
        }
    }
}

/// The settings of a scheduler, to which the caller adds its address.
pub fn scheduler_config() -> SchedulerConfig {
    SchedulerConfig {
        task_distribution: TaskDistributionPolicy::RoundRobin,
        // Ballista would take over three minutes to notice a dead executor.
        executor_timeout_seconds: 20,
        expire_dead_executor_interval_seconds: 1,
        no_executors_grace_period_seconds: 20,
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        override_config_producer: Some(Arc::new(|| for_ballista(SessionConfig::new()))),
        override_session_builder: Some(Arc::new(|config| Ok(state_with_functions(config)))),
        override_physical_codec: Some(codec(None)),
        ..SchedulerConfig::default()
    }
}

/// The settings of an executor that keeps its shuffles and spills in `work_dir`. The caller adds the addresses.
pub fn executor_config(worker: Worker, work_dir: &str) -> ExecutorProcessConfig {
    let (stores, spills) = (worker.object_stores(), work_dir.to_owned());
    let runtime = move |_: &SessionConfig| {
        RuntimeEnvBuilder::new()
            .with_temp_file_path(&spills)
            .with_object_store_registry(Arc::clone(&stores))
            .build_arc()
    };
    let functions = BallistaFunctionRegistry::from(&state_with_functions(SessionConfig::new()));
    ExecutorProcessConfig {
        work_dir: Some(work_dir.to_owned()),
        executor_heartbeat_interval_seconds: 2,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        override_config_producer: Some(Arc::new(|| for_ballista(SessionConfig::new()))),
        override_runtime_producer: Some(Arc::new(runtime)),
        override_function_registry: Some(Arc::new(functions)),
        override_physical_codec: Some(codec(Some(worker))),
        ..ExecutorProcessConfig::default()
    }
}
