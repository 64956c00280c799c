//! Repeats an operation that meets passing failures, and reports on it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tracing::Instrument;

use crate::error::{Error, Result};

/// `attempt` is given the number of those before it. Only what is safe to repeat may have `retries`.
pub(crate) async fn with_retries<T, F>(operation: &'static str, retries: u32, attempt: impl Fn(u32) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(70))
        .with_max_delay(Duration::from_secs(5))
        .with_max_times(retries as usize)
        .with_jitter();
    let attempts = AtomicU32::new(0);
    let result = (|| attempt(attempts.fetch_add(1, Ordering::Relaxed)))
        .retry(pauses)
        .when(Error::is_passing)
        .notify(|_, _| metrics::counter!("pinot_client_retries_total", "operation" => operation).increment(1))
        .instrument(tracing::info_span!("pinot.operation", operation))
        .await;
    let outcome = if result.is_ok() { "success" } else { "failure" };
    metrics::counter!("pinot_client_operations_total", "operation" => operation, "outcome" => outcome).increment(1);
    result
}
