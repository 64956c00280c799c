//! Runs work off the interpreter's thread, which waits without the GIL and hears Ctrl-C.

use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::errors::UsageError;

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Planning recurses once for each term of a long condition. Only the pages that are used take memory.
const STACK_BYTES: usize = 256 << 20;

pub fn runtime() -> PyResult<&'static Runtime> {
    static RUNTIME: OnceLock<(u32, std::io::Result<Runtime>)> = OnceLock::new();
    match RUNTIME.get_or_init(|| {
        (std::process::id(), Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build())
    }) {
        // The child of a fork has none of the runtime's threads, and would wait for them for ever.
        (owner, _) if *owner != std::process::id() => Err(UsageError::new_err(
            "this process was forked after datafusion_pinot was used: start workers with multiprocessing's 'spawn'",
        )),
        (_, runtime) => runtime.as_ref().map_err(|error| PyRuntimeError::new_err(error.to_string())),
    }
}

/// Waits for `work`. On a signal it calls `stop` and raises the handler's exception.
pub fn wait_or<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = T> + Send + 'static,
    stop: impl FnOnce(&JoinHandle<()>) + Send,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    let task = runtime()?.spawn(async move { drop(sender.send(work.await)) });
    py.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_CHECK_INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Disconnected) => return Err(PyRuntimeError::new_err("the query panicked")),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Err(signal) = Python::attach(|py| py.check_signals()) {
                stop(&task);
                return Err(signal);
            }
        }
    })
}

pub fn wait<T: Send + 'static, E: Into<datafusion_pinot::PinotError> + Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Result<T, E>> + Send + 'static,
) -> PyResult<T> {
    wait_or(py, work, JoinHandle::abort)?.map_err(crate::errors::raise)
}

/// As a future, for work that blocks.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
}
