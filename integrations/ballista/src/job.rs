//! One plan's run on the cluster. Ballista's own client hides the job's id, which cancelling and metrics need.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::client::BallistaClient;
use ballista_core::extension::{SessionConfigExt, SessionConfigHelperExt};
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobMetricsParams, OperatorMetricsSet, PartitionLocation,
};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_connection};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::transport::Channel;

use crate::portable::{REFUSAL, portable, with_fixed_partitions};
use crate::servers::MAX_MESSAGE_BYTES;
use crate::{Ballista, codec};

/// How long a cluster that is starting may take to have an executor.
const READY_WITHIN: Duration = Duration::from_secs(10);

/// Cancels the job, or deletes its files, once nobody wants its rows.
struct Job {
    scheduler: SchedulerGrpcClient<Channel>,
    id: Option<String>,
    is_running: bool,
}

impl Job {
    /// Adds the metrics of its scans to `metrics`. The rows are right without them.
    async fn report(&mut self, metrics: &ExecutionPlanMetricsSet) -> Option<()> {
        let reply = self.scheduler.get_job_metrics(GetJobMetricsParams { job_id: self.id.clone()? }).await.ok()?;
        let nodes = reply.into_inner().stages.into_iter().flat_map(|stage| stage.operators);
        for scan in nodes.filter(|node| node.operator_type == "PinotTaskExec") {
            let own: MetricsSet = OperatorMetricsSet { metrics: scan.metrics }.try_into().ok()?;
            own.iter().for_each(|metric| {
                MetricBuilder::new(metrics).with_type(MetricType::Summary).build(metric.value().clone())
            });
        }
        Some(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (Some(job_id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) else { return };
        let (mut scheduler, is_running) = (self.scheduler.clone(), self.is_running);
        runtime.spawn(async move {
            match is_running {
                true => scheduler.cancel_job(CancelJobParams { job_id }).await.is_ok(),
                false => {
                    scheduler.clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() }).await.is_ok()
                }
            }
        });
    }
}

fn scheduler_error(cluster: &Ballista, cause: impl Display) -> DataFusionError {
    exec_datafusion_err!("the scheduler at {}: {cause}", cluster.url())
}

/// A job that finds no executor would wait for ever.
async fn wait_for_executor(cluster: &Ballista) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(READY_WITHIN).build();
    let (client, started) = (client.map_err(|error| scheduler_error(cluster, error))?, Instant::now());
    loop {
        match client.get(format!("{}/readyz", cluster.url())).send().await {
            Ok(reply) if reply.status().is_success() => return Ok(()),
            Ok(reply) if reply.status() != reqwest::StatusCode::SERVICE_UNAVAILABLE => {
                return Err(scheduler_error(
                    cluster,
                    format_args!("this is not a scheduler: it answers {}", reply.status()),
                ));
            }
            Ok(_) if started.elapsed() < READY_WITHIN => tokio::time::sleep(Duration::from_millis(100)).await,
            Ok(_) => return Err(scheduler_error(cluster, "it has no executors")),
            Err(error) => {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                return Err(scheduler_error(cluster, causes.last().unwrap_or(&error)));
            }
        }
    }
}

/// The text of the error that failed a job, which Ballista gives only in its debug form.
fn plain(failure: &str) -> String {
    let quoted = failure.split_once("Execution(").map(|(_, rest)| rest);
    let text = quoted.and_then(|rest| serde_json::Deserializer::from_str(rest).into_iter().next()?.ok());
    text.unwrap_or_else(|| failure.trim().to_owned())
}

/// Waits for the whole job, and then streams its rows. `metrics` takes those of its scans.
pub(crate) async fn run(
    cluster: &Ballista,
    plan: Arc<dyn ExecutionPlan>,
    config: &SessionConfig,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<SendableRecordBatchStream> {
    let (schema, settings) = (plan.schema(), GrpcClientConfig::from(&config.ballista_config()));
    let encoded = physical_plan_to_bytes_with_extension_codec(portable(plan)?, &*codec(None));
    let encoded = encoded.map_err(|error| {
        // The message goes on to print the whole plan.
        let cause: String = error.message().chars().take(200).collect();
        plan_datafusion_err!("{REFUSAL}: {cause}")
    })?;
    if encoded.len() > MAX_MESSAGE_BYTES {
        return plan_err!(
            "the plan takes {} bytes, and the limit is {MAX_MESSAGE_BYTES}: read fewer segments at a time",
            encoded.len()
        );
    }
    wait_for_executor(cluster).await?;
    let failed = |status: tonic::Status| scheduler_error(cluster, status.message());
    let channel = create_grpc_client_connection(cluster.url(), &settings)
        .await
        .map_err(|error| scheduler_error(cluster, error))?;
    let scheduler = SchedulerGrpcClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut job = Job { scheduler, id: None, is_running: true };

    let id = uuid::Uuid::new_v4().to_string();
    let mut request = tonic::Request::new(ExecuteQueryParams {
        query: Some(Query::PhysicalPlan(encoded.into())),
        settings: with_fixed_partitions(config).to_key_value_pairs(),
        session_id: id.clone(),
        operation_id: id,
    });
    ballista_core::version::insert_version_header(request.metadata_mut());
    let mut updates = job.scheduler.execute_query_push(request).await.map_err(failed)?.into_inner();
    let results = loop {
        let update = updates.message().await.map_err(failed)?;
        let Some(update) = update.ok_or_else(|| scheduler_error(cluster, "it dropped the job"))?.status else {
            continue;
        };
        job.id = Some(update.job_id);
        match update.status {
            Some(Status::Successful(done)) => break done.partition_location,
            Some(Status::Failed(failure)) => return exec_err!("{}", plain(&failure.error)),
            _ => {}
        }
    };
    job.is_running = false;
    job.report(metrics).await;
    if results.iter().filter_map(|result| result.partition_id.as_ref()).any(|id| id.partition_id != 0) {
        return exec_err!("{REFUSAL}: the scheduler split a stage that must be whole");
    }
    // If the last task ran again, the earlier entries are its lost results.
    let rows = stream::iter(results.into_iter().next_back()).then(fetch).try_flatten();
    let rows = rows.inspect(move |_| _ = &job);
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
}

async fn fetch(
    result: PartitionLocation,
) -> Result<impl futures::Stream<Item = Result<datafusion::arrow::array::RecordBatch>>> {
    let layout = result.layout();
    let (Some(executor), Some(partition)) = (result.executor_meta, result.partition_id) else {
        return exec_err!("the scheduler does not say where the result is");
    };
    let address = format!("{}:{}", executor.host, executor.port);
    let lost = move |cause: &dyn Display| {
        exec_datafusion_err!("the result cannot be fetched from the executor at {address}: {cause}")
    };
    let client =
        BallistaClient::try_new(&executor.host, executor.port as u16, MAX_MESSAGE_BYTES, false, None, 3, 500, 0, 0);
    let mut client = client.await.map_err(|error| lost(&error))?;
    let rows = client.fetch_partition(&executor.id, &partition.into(), result.file_id, layout, true).await;
    Ok(rows.map_err(|error| lost(&error))?.map_err(move |error| lost(&error)))
}
