use std::path::PathBuf;

use clap::Args;
use datafusion_pinot::{PinotCatalog, PinotCatalogBuilder, Replace};

use crate::Result;
use crate::output::note;
use crate::source::Cluster;

#[derive(Args)]
#[command(mut_arg("controller", |controller| controller.required(true).help("The cluster. For Basic credentials, put user:password@ in the URL")))]
pub struct Upload {
    /// A segment's folder, a table's, or a server's directory
    #[arg(required = true, value_name = "LOCATION")]
    locations: Vec<PathBuf>,

    /// The table whose OFFLINE half gets the segments
    #[arg(long, value_name = "NAME")]
    table: String,

    /// Swap this live segment for the new ones, all at one moment; repeatable
    #[arg(long, value_name = "SEGMENT")]
    replace: Vec<String>,

    /// Swap every live OFFLINE segment for the new ones, all at one moment
    #[arg(long, conflicts_with = "replace")]
    replace_all: bool,

    #[command(flatten)]
    cluster: Cluster,
}

impl Upload {
    pub fn run(self) -> Result<()> {
        let builder = self.locations.iter().fold(PinotCatalog::builder(), PinotCatalogBuilder::filesystem);
        let replace = match (self.replace_all, self.replace.is_empty()) {
            (true, _) => Replace::All,
            (_, true) => Replace::Nothing,
            (_, false) => Replace::Segments(self.replace),
        };
        let uploaded = self.cluster.apply(builder)?.build()?.upload(&self.table, replace)?;
        note(format_args!("{} segments uploaded", uploaded.len()));
        Ok(())
    }
}
