use std::path::PathBuf;

use clap::Args;
use datafusion_pinot::PinotCatalog;

use crate::Result;
use crate::output::Output;
use crate::source::Cluster;

#[derive(Args)]
#[command(mut_arg("controller", |controller| controller.required(true)))]
pub struct Snapshot {
    #[command(flatten)]
    cluster: Cluster,

    /// Save only this table; repeatable
    #[arg(long)]
    table: Vec<String>,

    /// The file to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Snapshot {
    pub fn run(self) -> Result<()> {
        let mut output = Output::for_lines(self.output.as_deref())?;
        let tables: Vec<&str> = self.table.iter().map(String::as_str).collect();
        output.line(format_args!("{}", self.cluster.apply(PinotCatalog::builder())?.snapshot(&tables)?))?;
        output.finish()
    }
}
