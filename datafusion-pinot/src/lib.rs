//! SQL over [Apache Pinot](https://pinot.apache.org)'s segment files, on Apache DataFusion, with no cluster and no JVM.
//!
//! | To | Use |
//! |---|---|
//! | Query the tables in a folder | [`PinotCatalog`] |
//! | Query one table | [`PinotTable`] |
//! | Add configs, a controller or other settings | [`PinotCatalogBuilder`] |
//! | Run aggregates on dictionary ids, and ignore the case of names | [`install`] |
//! | Run SQL that was written for Pinot | [`Dialect`] |
//! | Copy a table to files, again and again | `Export`, with the feature `export` |
//! | Write segments | `INSERT INTO`, [`TableLayout`], or `Import` with the feature `import` |
//! | Run on many machines | `distributed`, with that feature, or the crate `datafusion-pinot-ballista` |
//! | See what segments hold, and what they cost | [`PinotCatalog::inspect`] |
//!
//! A query gives the rows that Pinot would return, or a [`PinotError`] that says why it cannot.

mod aggregate;
mod block;
mod builder;
mod catalog;
mod compression;
mod config;
mod dialect;
mod discovery;
#[cfg(feature = "distributed")]
pub mod distributed;
mod error;
#[cfg(feature = "export")]
mod export;
mod expr;
mod filter;
mod functions;
mod inspect;
mod keys;
mod metrics;
mod options;
mod paths;
mod printable;
#[cfg(any(feature = "controller", feature = "object-store"))]
mod remote;
mod scan;
mod semantics;
mod session;
mod snapshot;
pub mod staging;
mod table;
mod threads;
mod thresholds;
mod times;
mod verify;
mod words;
mod workarounds;
mod write;

pub use builder::PinotCatalogBuilder;
pub use catalog::PinotCatalog;
pub use compression::{Compression, Compressor};
pub use dialect::Dialect;
pub use error::PinotError;
#[cfg(feature = "export")]
pub use export::{BatchWriter, Expired, Export, ExportProgress, ExportSummary, FileFormat};
pub use inspect::{ColumnFacts, SegmentFacts, TableReport};
use options::Progress;
pub use options::{Nulls, parse_decimal_type, parse_size};
pub use paths::{Extensions, local_path};
#[cfg(feature = "controller")]
pub use pinot_client;
pub use pinot_segment;
pub use printable::{printable, printable_lines};
pub use session::{PinotSession, PreparedQuery, Script, SessionSettings, install};
pub use table::PinotTable;
pub use verify::SegmentReport;
#[cfg(feature = "controller")]
pub use write::Replace;
#[cfg(feature = "import")]
pub use write::{Import, ImportSummary, InputFormat};
pub use write::{SegmentTotals, TableLayout, WriteOptions, WriteSummary};
