//! Seven queries on `baseballStats`, and the same rows in Parquet to compare with.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion::sql::parser::DFParser;
use datafusion_pinot::{PinotSession, PinotTable};
use futures::TryStreamExt;
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub const QUERIES: [(&str, &str); 7] = [
    ("count", "SELECT COUNT(*) FROM stats"),
    ("scan of dictionary columns", r#"SELECT "playerName", hits, "homeRuns" FROM stats"#),
    ("scan with a raw column", r#"SELECT "playerID", hits, "homeRuns" FROM stats"#),
    ("aggregates", r#"SELECT SUM(hits), AVG("homeRuns"), MAX(strikeouts) FROM stats"#),
    ("top teams", r#"SELECT "teamID", SUM(hits) AS total FROM stats GROUP BY 1 ORDER BY total DESC LIMIT 10"#),
    ("top players", r#"SELECT "playerID", AVG("homeRuns") AS mean FROM stats GROUP BY 1 ORDER BY mean DESC LIMIT 10"#),
    ("limit", "SELECT * FROM stats LIMIT 10"),
];

/// Both engines run through a [`PinotSession`], so neither pays for copying the session's state.
pub struct Engines {
    pub sessions: [(&'static str, PinotSession); 2],
    _parquet: TempDir,
}

impl Engines {
    pub async fn new() -> Result<Self> {
        let (pinot, parquet, folder) = (SessionContext::new(), SessionContext::new(), TempDir::new()?);
        let table = PinotTable::open_table(concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/baseballStats_OFFLINE"))?;
        pinot.register_table("stats", Arc::new(table))?;
        let file = folder.path().join("stats.parquet").display().to_string();
        // Snappy decodes faster than DataFusion's default, Zstandard.
        pinot.sql("SET datafusion.execution.parquet.compression = 'snappy'").await?;
        pinot.table("stats").await?.write_parquet(&file, Default::default(), None).await?;
        parquet.register_parquet("stats", &file, ParquetReadOptions::default()).await?;
        Ok(Self {
            sessions: [("pinot", datafusion_pinot::install(&pinot)), ("parquet", PinotSession::new(parquet))],
            _parquet: folder,
        })
    }
}

/// Parses, plans and runs `sql`, and gives the number of rows.
pub async fn run(session: &PinotSession, sql: &str) -> Result<usize> {
    let mut rows = 0;
    for statement in DFParser::parse_sql(sql)? {
        rows = session
            .execute(statement)
            .await?
            .try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) })
            .await?;
    }
    Ok(rows)
}
