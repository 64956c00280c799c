//! Runs a few reports on the baseball tables: `cargo run --example query_local [DIRECTORY]`.
//!
//! The directory is `testdata/` unless you name another, such as a Pinot QuickStart's `PinotServerDataDir0`.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_pinot::PinotCatalog;

const TESTDATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata");

const REPORTS: [(&str, &str); 4] = [
    ("Rows in baseballStats", "SELECT COUNT(*) AS rows FROM pinot.default.baseballStats"),
    (
        "Most career home runs",
        "SELECT playerName, SUM(homeRuns) AS total FROM pinot.default.baseballStats
         GROUP BY playerID, playerName ORDER BY total DESC LIMIT 5",
    ),
    (
        "Batting average by decade",
        "SELECT yearID / 10 * 10 AS decade, ROUND(SUM(hits) / CAST(SUM(AtBatting) AS DOUBLE), 3) AS average
           FROM pinot.default.baseballStats WHERE yearID >= 1960 GROUP BY decade ORDER BY decade",
    ),
    (
        "Most hits by team, joined with dimBaseballTeams",
        "SELECT teamName, SUM(hits) AS total
         FROM pinot.default.baseballStats JOIN pinot.default.dimBaseballTeams USING (teamID)
         GROUP BY teamName ORDER BY total DESC LIMIT 5",
    ),
];

#[tokio::main]
async fn main() -> datafusion::error::Result<()> {
    let directory = std::env::args_os().nth(1).unwrap_or(TESTDATA.into());
    let context = SessionContext::new();
    context.register_catalog("pinot", Arc::new(PinotCatalog::new(directory)?));
    let session = datafusion_pinot::install(&context);
    for (title, sql) in REPORTS {
        let report = session.sql(sql).await?.to_string().await?;
        println!("{title}\n{report}\n");
    }
    Ok(())
}
