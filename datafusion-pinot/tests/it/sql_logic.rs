//! Runs the files in `slt/` on the baseball tables, with the optimizer rules and without.

use async_trait::async_trait;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::DataFusionError;
use datafusion_pinot::{PinotCatalog, PinotSession};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{batches, session, testdata};

struct Database(PinotSession);

#[async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        let (options, mut rows) = (FormatOptions::new().with_null("NULL"), Vec::new());
        for batch in batches(&self.0, sql).await? {
            let columns = batch
                .columns()
                .iter()
                .map(|column| ArrayFormatter::try_new(column, &options))
                .collect::<Result<Vec<_>, _>>()?;
            rows.extend(
                (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
            );
        }
        Ok(DBOutput::Rows { types: Vec::new(), rows })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test]
async fn files_give_the_same_rows_with_and_without_the_rules() {
    for file in ["queries", "names"] {
        for with_rules in [true, false] {
            let connect =
                || async { Ok(Database(session(PinotCatalog::builder().filesystem(testdata()), with_rules))) };
            let path = format!("{}/tests/it/slt/{file}.slt", env!("CARGO_MANIFEST_DIR"));
            Runner::new(connect)
                .run_file_async(path)
                .await
                .unwrap_or_else(|error| panic!("with rules: {with_rules}: {error}"));
        }
    }
}
