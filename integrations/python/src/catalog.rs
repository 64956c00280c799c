//! The catalog, for the `datafusion` package's own sessions.

use std::sync::Arc;

use datafusion_ffi::catalog_provider::FFI_CatalogProvider;
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_pinot::PinotCatalog;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::VersionError;
use crate::runtime::runtime;

/// The structs that cross the boundary change their layout with each major version, so this comes before any is read.
fn check_version(py: Python<'_>) -> PyResult<()> {
    let found: String = py.import("datafusion")?.getattr("__version__")?.extract()?;
    let needed = datafusion::DATAFUSION_VERSION.split('.').next().unwrap_or_default();
    match found.split('.').next() == Some(needed) {
        true => Ok(()),
        false => Err(VersionError::new_err(format!(
            "datafusion_pinot needs version {needed} of the datafusion package, and {found} is installed"
        ))),
    }
}

#[allow(unsafe_code)]
pub fn export<'py>(catalog: &Arc<PinotCatalog>, session: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
    let py = session.py();
    check_version(py)?;
    let capsule = match session.cast::<PyCapsule>() {
        Ok(capsule) => capsule.clone(),
        Err(_) => session.call_method0("__datafusion_logical_extension_codec__")?.cast_into()?,
    };
    let codec = capsule.pointer_checked(Some(c"datafusion_logical_extension_codec"))?;
    // SAFETY: a capsule of this name holds this struct, the versions agree, and `capsule` outlives the borrow.
    let codec = unsafe { codec.cast::<FFI_LogicalExtensionCodec>().as_ref() }.clone();
    let provider =
        FFI_CatalogProvider::new_with_ffi_codec(Arc::clone(catalog) as _, Some(runtime()?.handle().clone()), codec);
    PyCapsule::new_with_value(py, provider, c"datafusion_catalog_provider")
}
