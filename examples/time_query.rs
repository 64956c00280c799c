//! Prints the milliseconds that a program takes to open a folder and run one query, with no allocator of its own:
//! `cargo run --release --example time_query DIR SQL`.

use std::sync::Arc;
use std::time::Instant;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pinot::PinotCatalog;
use futures::TryStreamExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, directory, sql] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: time_query DIR SQL".into());
    };
    let started = Instant::now();
    let context =
        SessionContext::new_with_config(SessionConfig::new().with_default_catalog_and_schema("pinot", "default"));
    context.register_catalog("pinot", Arc::new(PinotCatalog::new(directory)?));
    let batches = datafusion_pinot::install(&context).sql(sql).await?.execute_stream().await?;
    let rows = batches.try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) }).await?;
    println!("{:.3} ms, {rows} rows", started.elapsed().as_secs_f64() * 1000.0);
    Ok(())
}
