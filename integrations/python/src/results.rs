//! Results, handed over through Arrow's C stream interface with no copy.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_pinot::PreparedQuery;
use futures::TryStreamExt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::{UsageError, raise};
use crate::runtime::{runtime, wait};

/// Rows in memory.
#[pyclass(frozen)]
pub struct Batches {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

#[pymethods]
impl Batches {
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer ignore the request.
        drop(requested_schema);
        let reader = RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), Arc::clone(&self.schema));
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }
}

/// A planned statement, which runs once.
#[pyclass(frozen)]
pub struct Query {
    schema: SchemaRef,
    #[pyo3(get)]
    is_command: bool,
    prepared: Mutex<Option<PreparedQuery>>,
}

impl From<PreparedQuery> for Query {
    fn from(prepared: PreparedQuery) -> Self {
        Self { schema: prepared.schema(), is_command: prepared.is_command(), prepared: Mutex::new(Some(prepared)) }
    }
}

#[pymethods]
impl Query {
    fn no_rows(&self) -> Batches {
        Batches { schema: Arc::clone(&self.schema), batches: Vec::new() }
    }

    fn start(&self) -> PyResult<Stream> {
        let prepared = self.prepared.lock().unwrap_or_else(PoisonError::into_inner).take();
        let _in_runtime = runtime()?.enter();
        let batches =
            prepared.ok_or_else(|| UsageError::new_err("the query has already run"))?.execute().map_err(raise)?;
        Ok(Stream { schema: Arc::clone(&self.schema), rest: Some(Rest { next: None, batches }).into() })
    }
}

struct Rest {
    /// What the last read left of a batch.
    next: Option<RecordBatch>,
    batches: SendableRecordBatchStream,
}

impl Rest {
    async fn read(&mut self, mut rows: usize) -> Result<Vec<RecordBatch>> {
        let mut read = Vec::new();
        while rows > 0 {
            let batch = match self.next.take() {
                Some(batch) => Some(batch),
                None => self.batches.try_next().await?,
            };
            let Some(batch) = batch else { break };
            let taken = rows.min(batch.num_rows());
            self.next = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            read.extend((taken > 0).then(|| batch.slice(0, taken)));
            rows -= taken;
        }
        Ok(read)
    }
}

/// A running statement. Dropping it cancels the statement.
#[pyclass(frozen)]
pub struct Stream {
    schema: SchemaRef,
    /// `None` during a read, and after one that failed.
    rest: Mutex<Option<Rest>>,
}

#[pymethods]
impl Stream {
    /// The next `rows` rows as one batch, or with `None` all the rest as they come. It gives no batch at the end.
    fn read(&self, py: Python<'_>, rows: Option<usize>) -> PyResult<Batches> {
        let slot = || self.rest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rest = slot().take().ok_or_else(|| UsageError::new_err("the stream has failed or is being read"))?;
        let schema = Arc::clone(&self.schema);
        let (rest, batches) = wait(py, async move {
            let mut batches = rest.read(rows.unwrap_or(usize::MAX)).await?;
            if rows.is_some() && batches.len() > 1 {
                batches = vec![concat_batches(&schema, &batches)?];
            }
            Result::<_>::Ok((rest, batches))
        })?;
        *slot() = Some(rest);
        Ok(Batches { schema: Arc::clone(&self.schema), batches })
    }
}
