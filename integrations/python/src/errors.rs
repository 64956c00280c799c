//! Rust's errors as the exceptions of `datafusion_pinot.errors`.

use datafusion::error::DataFusionError;
use datafusion_pinot::pinot_segment::ErrorKind;
use datafusion_pinot::{PinotError, printable_lines};
use pyo3::{PyErr, import_exception};

import_exception!(datafusion_pinot.errors, ClusterError);
import_exception!(datafusion_pinot.errors, QueryError);
import_exception!(datafusion_pinot.errors, RefusedError);
import_exception!(datafusion_pinot.errors, SegmentError);
import_exception!(datafusion_pinot.errors, StorageError);
import_exception!(datafusion_pinot.errors, UsageError);
import_exception!(datafusion_pinot.errors, VersionError);

pub fn from_pinot(error: &PinotError) -> PyErr {
    // A message can quote a value, and a traceback goes to a terminal.
    let message = printable_lines(&error.to_string());
    match error {
        PinotError::Segment(cause) if cause.kind() == ErrorKind::Io => StorageError::new_err(message),
        PinotError::Segment(_) | PinotError::DecimalDoesNotFit(_) | PinotError::Column { .. } => {
            SegmentError::new_err(message)
        }
        PinotError::Io { .. } => StorageError::new_err(message),
        PinotError::Refused { .. } => RefusedError::new_err(message),
        PinotError::Cluster(_) => ClusterError::new_err(message),
        PinotError::DataFusion(cause) => from_query(cause),
        _ => UsageError::new_err(message),
    }
}

fn from_query(error: &DataFusionError) -> PyErr {
    let message = printable_lines(&error.to_string());
    match (PinotError::find_in(error), error.find_root()) {
        (Some(own), _) => from_pinot(own),
        (_, DataFusionError::IoError(_) | DataFusionError::ObjectStore(_)) => StorageError::new_err(message),
        _ => QueryError::new_err(message),
    }
}

pub fn raise(error: impl Into<PinotError>) -> PyErr {
    from_pinot(&error.into())
}
