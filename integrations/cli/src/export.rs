use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use datafusion_pinot::{Expired, ExportSummary, FileFormat, parse_size};
use indicatif::{HumanBytes, HumanCount};

use crate::Result;
use crate::output::{Output, counted, note};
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

    /// Keep the rows of segments that have gone, so that the export outlives Pinot's retention
    #[arg(long, group = "expired")]
    keep_expired: bool,

    /// Delete the rows of segments that have gone. With files alone, only of those older than all that remain
    #[arg(long, group = "expired")]
    mirror: bool,

    /// Let --mirror delete the rows of any missing segment, and --keep-expired forget a missing file
    #[arg(long, requires = "expired")]
    allow_missing: bool,

    /// Let --keep-expired take a new segment that has the times of one which has gone, and keep both
    #[arg(long, requires = "keep_expired", conflicts_with = "mirror")]
    allow_overlap: bool,

    /// Vouch that other segments have taken over the rows of these, separated by commas
    #[arg(long, value_delimiter = ',', value_name = "SEGMENTS")]
    replaced: Vec<String>,

    /// Rely on the controller's list of segments, and ask no broker to count the rows
    #[arg(long)]
    skip_broker_check: bool,

    /// Show the rows and files that a run would add and remove, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Print the summary as JSON on standard output
    #[arg(long)]
    json: bool,
}

impl Export {
    /// Runs what `adjust` makes of the export.
    pub fn run(self, adjust: impl FnOnce(datafusion_pinot::Export) -> datafusion_pinot::Export) -> Result<()> {
        let (started, table) = (Instant::now(), self.tables.catalog()?.table(&self.table)?);
        let bar = crate::progress::rows();
        let shown = bar.clone();
        let result = adjust(self.settings())
            .with_listener(move |progress| {
                shown.set_length(progress.rows_to_read);
                shown.set_position(progress.rows_read);
                ControlFlow::Continue(())
            })
            .run(&table, &self.destination);
        bar.finish_and_clear();
        let summary = result?;
        if self.json {
            return Output::new(None, None)?.line(format_args!("{}", serde_json::to_string(&summary)?));
        }
        report(&summary, started);
        Ok(())
    }

    fn settings(&self) -> datafusion_pinot::Export {
        use datafusion_pinot::Export;
        let expired = match (self.keep_expired, self.mirror) {
            (true, _) => Expired::Keep,
            (_, true) => Expired::Mirror,
            _ => Expired::Refuse,
        };
        let export = Export::default()
            .with_format(self.format)
            .with_columns(self.columns.iter().map(|name| name.trim()))
            .with_expired(expired)
            .with_allow_missing(self.allow_missing)
            .with_allow_overlap(self.allow_overlap)
            .with_replaced(&self.replaced)
            .with_skip_broker_check(self.skip_broker_check)
            .with_dry_run(self.dry_run);
        let export = self.filter.iter().fold(export, Export::with_filter);
        let export = self.partition_by.iter().fold(export, Export::with_partition_by);
        self.file_size.into_iter().fold(export, Export::with_file_size)
    }
}

fn rows_in_files(rows: u64, files: usize) -> String {
    format!("{} in {}", counted(rows, "row"), counted(files as u64, "file"))
}

fn report(summary: &ExportSummary, started: Instant) {
    let all = rows_in_files(summary.rows, summary.files);
    let mut ending = match summary.checked_against {
        "files" => "only the files were seen".to_owned(),
        witness => format!("checked against the {witness}"),
    };
    if summary.rows_expired > 0 {
        ending += &format!("; rows kept for expired segments: {}", HumanCount(summary.rows_expired));
    }
    if summary.is_dry_run {
        summary.paths_removed.iter().for_each(|path| note(format_args!("would remove {path}")));
        let written = rows_in_files(summary.rows_written, summary.files_written);
        let removed = rows_in_files(summary.rows_removed, summary.files_removed);
        note(format_args!("a run would write {written} and remove {removed}, which leaves {all}; {ending}"));
    } else {
        note(format_args!(
            "{all} ({}): {} written and {} removed in {:.1} s; {ending}",
            HumanBytes(summary.bytes),
            counted(summary.rows_written, "row"),
            counted(summary.files_removed as u64, "old file"),
            started.elapsed().as_secs_f64(),
        ));
    }
}
