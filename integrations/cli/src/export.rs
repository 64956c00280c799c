use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use datafusion_pinot::{FileFormat, parse_size};
use indicatif::{HumanBytes, HumanCount};

use crate::Result;
use crate::output::note;
use crate::source::Tables;

/// The flags of `export`.
#[derive(Args)]
#[group(skip)]
pub struct Export {
    #[command(flatten)]
    tables: Tables,

    /// The table to export
    table: String,

    /// The folder to fill: a path or an object-store URL
    #[arg(value_name = "DEST_DIR")]
    destination: PathBuf,

    /// The format of the files. Parquet is compressed with Zstandard, and arrow is an IPC stream
    #[arg(long, default_value = "parquet")]
    #[arg(value_parser = PossibleValuesParser::new(["parquet", "csv", "ndjson", "arrow"]).try_map(|name| name.parse::<FileFormat>()))]
    format: FileFormat,

    /// Export only these columns, separated by commas
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    columns: Vec<String>,

    /// Export only the rows that meet this SQL condition
    #[arg(long = "where", value_name = "CONDITION")]
    filter: Option<String>,

    /// Make key=value folders for a column, or for an expression such as "CAST(ts AS DATE) AS day"; repeatable
    #[arg(long, value_name = "EXPRESSION")]
    partition_by: Vec<String>,

    /// Start a new file at about this size [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    file_size: Option<u64>,
}

impl Export {
    /// Runs what `adjust` makes of the export.
    pub fn run(self, adjust: impl FnOnce(datafusion_pinot::Export) -> datafusion_pinot::Export) -> Result<()> {
        use datafusion_pinot::Export;
        let (started, table) = (Instant::now(), self.tables.catalog()?.table(&self.table)?);
        let export =
            Export::default().with_format(self.format).with_columns(self.columns.iter().map(|name| name.trim()));
        let export = self.filter.iter().fold(export, Export::with_filter);
        let export = self.partition_by.iter().fold(export, Export::with_partition_by);
        let (export, bar) = (self.file_size.into_iter().fold(export, Export::with_file_size), crate::progress::rows());
        let shown = bar.clone();
        let result = adjust(export)
            .with_listener(move |progress| {
                shown.set_length(progress.rows_to_read);
                shown.set_position(progress.rows_read);
                ControlFlow::Continue(())
            })
            .run(&table, &self.destination);
        bar.finish_and_clear();
        let summary = result?;
        note(format_args!(
            "{} rows in {} files ({}): {} rows written and {} old files removed in {:.1} s; {}",
            HumanCount(summary.rows),
            summary.files,
            HumanBytes(summary.bytes),
            HumanCount(summary.rows_written),
            summary.files_removed,
            started.elapsed().as_secs_f64(),
            match summary.checked_against {
                "files" => "only the files were seen".to_owned(),
                witness => format!("checked against the {witness}"),
            }
        ));
        Ok(())
    }
}
