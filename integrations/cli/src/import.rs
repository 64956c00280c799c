use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use datafusion_pinot::{InputFormat, PinotCatalog};

use crate::Result;
use crate::output::{counted, note};
use crate::source::Cluster;

#[derive(Args)]
#[command(mut_arg("controller", |controller| controller.conflicts_with("config").help("Take the schema and the table config from the cluster")))]
pub struct Import {
    /// Parquet, CSV or NDJSON files. The last two may be gzipped
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The table's name
    #[arg(long, value_name = "NAME")]
    table: String,

    /// The directory in which NAME_OFFLINE gets the segments
    #[arg(long, value_name = "SERVER_DIR")]
    output: PathBuf,

    /// Pinot's own schema or table config JSON; repeatable. What is not given is inferred, and saved in SERVER_DIR
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// The format of the files [default: by their extensions]
    #[arg(long, value_parser = PossibleValuesParser::new(["parquet", "csv", "ndjson"]).try_map(|name| name.parse::<InputFormat>()))]
    format: Option<InputFormat>,

    /// The character between CSV fields, or \t [default: a comma, or a tab in a .tsv file]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,

    /// The most rows in a segment [default: 5000000]
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..))]
    segment_rows: Option<u32>,

    /// Import a file even if an earlier import has some of its rows
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    cluster: Cluster,
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        br"\t" => Ok(b'\t'),
        [byte] => Ok(*byte),
        _ => Err("expected one ASCII character"),
    }
}

impl Import {
    pub fn run(self) -> Result<()> {
        use datafusion_pinot::Import;
        let started = Instant::now();
        let mut import = self.config.iter().fold(Import::new(self.table, self.files), Import::with_config);
        import = self
            .delimiter
            .into_iter()
            .fold(self.format.into_iter().fold(import, Import::with_format), Import::with_delimiter);
        import = self.segment_rows.into_iter().fold(import, |import, rows| import.with_segment_rows(rows as usize));
        if self.cluster.has_controller() {
            import = import.with_configs_from(&self.cluster.apply(PinotCatalog::builder())?.build()?)?;
        }
        let summary = import.with_force(self.force).run(&self.output)?;
        summary.notices.iter().for_each(|notice| note(format_args!("notice: {notice}")));
        let (rows, segments) = (counted(summary.rows as u64, "row"), counted(summary.segments.len() as u64, "segment"));
        note(format_args!("{rows} in {segments}, in {:.1} s", started.elapsed().as_secs_f64()));
        Ok(())
    }
}
