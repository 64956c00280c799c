//! Apache Pinot's controller and broker over HTTP. It works with Pinot 0.11 and later.
//!
//! [`Controller`] lists tables, configs and live segments, and downloads and uploads segments. [`Broker`] runs SQL, and
//! gives Arrow batches.
//! Both take a [`Connection`], whose credentials never appear in errors or in `Debug` output.

mod broker;
mod connection;
mod controller;
mod error;
mod lineage;
mod retry;
mod segments;
mod upload;

pub use broker::{Broker, Parameter, Query, QueryResult, QueryRows, Statement, Statistics};
pub use connection::{Connection, Download};
pub use controller::Controller;
pub use error::{Error, Result};
pub use lineage::{LineageEntry, LineageState};
pub use segments::SegmentRecord;
pub use upload::Archive;
