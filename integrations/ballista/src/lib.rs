//! SQL over Apache Pinot's segment files, on [Apache DataFusion Ballista](https://datafusion.apache.org/ballista/).
//!
//! | On | Use |
//! |---|---|
//! | The client | [`Ballista::attach`] for queries, and [`Ballista::export`] for exports |
//! | The scheduler | [`scheduler_config`] |
//! | Each executor | [`executor_config`] |
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use datafusion::prelude::SessionContext;
//! use datafusion_pinot::PinotCatalog;
//! use datafusion_pinot_ballista::Ballista;
//!
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! let context = SessionContext::new();
//! context.register_catalog("pinot", Arc::new(PinotCatalog::new("/mnt/deep-store")?));
//! let session = datafusion_pinot::install(&context);
//! Ballista::new("localhost:50050")?.with_cores(64).attach(&context);
//! session.sql("SELECT country, COUNT(*) FROM pinot.default.orders GROUP BY country").await?.show().await
//! # }
//! ```

mod client;
mod job;
mod leaves;
mod portable;
mod remote;
mod servers;

pub use client::Ballista;
pub use servers::{codec, executor_config, scheduler_config};
