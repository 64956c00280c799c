//! Spreads work over threads and tasks, with or without an async runtime.

use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::DataFusionError;
use datafusion::common::runtime::JoinSet;

use crate::PinotError;

/// Expressions are walked recursively, and a generated condition can have thousands of terms. Only the pages that are
/// used take memory.
const STACK_BYTES: usize = 64 << 20;

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(STACK_BYTES)
}

/// Runs up to `count` of the futures that `work` makes at once: one here, and the others as tasks if there is a runtime.
pub(crate) async fn run_tasks<T, F>(count: usize, work: impl Fn() -> F) -> Result<Vec<T>, DataFusionError>
where
    T: Send + 'static,
    F: Future<Output = Result<T, DataFusionError>> + Send + 'static,
{
    let mut helpers = JoinSet::new();
    if count > 1 && tokio::runtime::Handle::try_current().is_ok() {
        (1..count).for_each(|_| _ = helpers.spawn(work()));
        // The task spawned last waits for this thread, where no other can take it, until this task yields.
        tokio::task::yield_now().await;
    }
    let mut results = vec![work().await];
    while let Some(joined) = helpers.join_next().await {
        results.push(joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?);
    }
    results.into_iter().collect()
}

/// Runs `work` on a thread of its own.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, PinotError> + Send + 'static,
) -> Result<T, PinotError> {
    let (sender, receiver) = futures::channel::oneshot::channel();
    thread()
        .name("pinot-io".into())
        .spawn(move || sender.send(work()).is_ok())
        .map_err(PinotError::io("a new thread"))?;
    receiver.await.unwrap_or_else(|_| Err(PinotError::Invalid("a thread that was reading segments panicked".into())))
}

/// Runs `work` on a thread that is inside no executor, and waits for it.
#[cfg(feature = "export")]
pub(crate) fn apart<T: Send>(work: impl FnOnce() -> Result<T, PinotError> + Send) -> Result<T, PinotError> {
    std::thread::scope(|scope| {
        let started = thread().spawn_scoped(scope, work).map_err(PinotError::io("a new thread"))?;
        started.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Maps `items` in order on up to `threads` threads, stopping at a failure.
pub(crate) fn try_map<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    map: impl Fn(&T) -> Result<U, PinotError> + Sync,
) -> Result<Vec<U>, PinotError> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return done };
            let result = map(item);
            if result.is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
            done.push((index, result));
        }
    };
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads.min(items.len())).filter_map(|_| thread().spawn_scoped(scope, work).ok()).collect();
        let own = work();
        helpers
            .into_iter()
            .flat_map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .chain(own)
            .collect::<Vec<_>>()
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

pub(crate) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
