//! The native half of the Python package. `python/datafusion_pinot` has the documented interface.

mod catalog;
mod database;
mod errors;
mod export;
mod results;
mod runtime;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<database::Database>()?;
    module.add_class::<results::Query>()?;
    module.add_class::<results::Stream>()?;
    module.add_class::<results::Batches>()
}
