//! SQL over [Apache Pinot](https://pinot.apache.org)'s segment files, on Apache DataFusion, with no cluster and no JVM.
//!
//! | To | Use |
//! |---|---|
//! | Query the tables in a folder | [`PinotCatalog`] |
//! | Query one table | [`PinotTable`] |
//! | Add configs, a controller or other settings | [`PinotCatalogBuilder`] |
//! | Run aggregates on dictionary ids, and ignore the case of names | [`install`] |
//!
//! A query gives the rows that Pinot would return, or a [`PinotError`] that says why it cannot.

mod aggregate;
mod builder;
mod catalog;
mod config;
mod discovery;
mod error;
mod expr;
mod filter;
mod keys;
mod options;
#[cfg(any(feature = "controller", feature = "object-store"))]
mod remote;
mod scan;
mod semantics;
mod session;
mod snapshot;
mod table;
mod threads;
mod verify;
mod words;

pub use builder::PinotCatalogBuilder;
pub use catalog::PinotCatalog;
pub use error::PinotError;
pub use options::Nulls;
use options::Progress;
pub use pinot_segment;
pub use session::{PinotSession, install};
pub use table::PinotTable;
pub use verify::SegmentReport;
