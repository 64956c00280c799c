use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use datafusion::common::{ParamValues, ScalarValue};
use datafusion_pinot::{PinotCatalog, PinotError, PinotSession, SessionSettings, parse_size};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::{UsageError, raise};
use crate::export::ExportFlags;
use crate::results::Query;
use crate::runtime::{blocking, wait, wait_or};

#[pyclass(frozen)]
pub struct Database {
    catalog: Arc<PinotCatalog>,
    session: Arc<PinotSession>,
}

/// The values of a one-row Arrow table, by column name.
#[allow(unsafe_code)]
fn parameters(table: &Bound<'_, PyAny>) -> PyResult<HashMap<String, ScalarValue>> {
    let capsule = table.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?.cast::<FFI_ArrowArrayStream>();
    // SAFETY: a capsule of this name holds this struct, which the call moves out and leaves released.
    let reader = unsafe { ArrowArrayStreamReader::from_raw(stream.as_ptr()) }.map_err(raise)?;
    let mut values = HashMap::new();
    for batch in reader {
        let batch = batch.map_err(raise)?;
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            values.insert(field.name().clone(), ScalarValue::try_from_array(column, 0).map_err(raise)?);
        }
    }
    Ok(values)
}

fn to_json(value: serde_json::Result<String>) -> PyResult<String> {
    value.map_err(|error| UsageError::new_err(error.to_string()))
}

#[pymethods]
impl Database {
    #[new]
    fn new(py: Python<'_>, locations: Vec<PathBuf>, options: Vec<(String, String)>) -> PyResult<Self> {
        let open = move || {
            let mut builder = locations.iter().fold(PinotCatalog::builder(), |builder, path| builder.filesystem(path));
            let mut settings = SessionSettings::default();
            for (name, value) in &options {
                match name.as_str() {
                    "memory_limit" => settings.memory_limit = Some(parse_size(value)?),
                    "dialect" => settings.dialect = value.parse()?,
                    _ => builder = builder.with_option(name, value)?,
                }
            }
            let catalog = builder.build()?;
            let session = Arc::new(PinotSession::standalone(&catalog, &settings)?);
            Ok::<_, PinotError>(Self { catalog: Arc::new(catalog), session })
        };
        wait(py, blocking(open))
    }

    fn tables(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let catalog = Arc::clone(&self.catalog);
        wait(py, blocking(move || catalog.table_names()))
    }

    /// The report as JSON.
    fn inspect(&self, py: Python<'_>, table: String) -> PyResult<String> {
        let catalog = Arc::clone(&self.catalog);
        to_json(serde_json::to_string(&wait(py, blocking(move || catalog.inspect(&table)))?))
    }

    fn prepare(&self, py: Python<'_>, sql: String, values: Option<Bound<'_, PyAny>>) -> PyResult<Query> {
        let (session, values) = (Arc::clone(&self.session), values.as_ref().map(parameters).transpose()?);
        wait(py, async move {
            let statement = session.parse(&sql)?.only_statement()?;
            session.prepare(statement, Some(ParamValues::from(values.unwrap_or_default()))).await.map(Query::from)
        })
    }

    /// The summary as JSON.
    fn export(&self, py: Python<'_>, table: String, destination: PathBuf, flags: ExportFlags) -> PyResult<String> {
        let export = flags.into_export().map_err(raise)?;
        let (catalog, is_stopped) = (Arc::clone(&self.catalog), Arc::new(AtomicBool::new(false)));
        let seen = Arc::clone(&is_stopped);
        let export = export.with_listener(move |_| {
            if seen.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let run = blocking(move || export.run(&catalog.table(&table)?, destination));
        let summary = wait_or(py, run, |task| {
            is_stopped.store(true, Ordering::Relaxed);
            // The caller may run it again at once, and would find the folder locked.
            while !task.is_finished() {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        })?;
        to_json(serde_json::to_string(&summary.map_err(raise)?))
    }

    fn catalog_capsule<'py>(&self, session: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
        crate::catalog::export(&self.catalog, session)
    }
}
