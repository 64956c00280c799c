//! Counts the rows of each table that a controller lists, reading the segments from a local directory:
//!
//! ```sh
//! PINOT_CONTROLLER_URL=http://localhost:9000 PINOT_SEGMENT_DIR=/data/PinotServerDataDir0 \
//!     cargo run --features controller --example query_controller
//! ```

use std::env;
use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_pinot::PinotCatalog;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = env::var("PINOT_CONTROLLER_URL").map_err(|_| "set PINOT_CONTROLLER_URL to the controller's address")?;
    let builder = PinotCatalog::builder().controller(url);
    let catalog = env::var_os("PINOT_SEGMENT_DIR")
        .into_iter()
        .fold(builder, |builder, directory| builder.with_segment_dir(directory))
        .build()?;

    let context = SessionContext::new();
    for name in catalog.table_names()? {
        match catalog.table(&name) {
            Ok(table) => println!("{name}: {} rows", context.read_table(Arc::new(table))?.count().await?),
            Err(error) => println!("{name}: {error}"),
        }
    }
    Ok(())
}
