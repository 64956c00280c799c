use std::path::PathBuf;

use clap::Args;
use datafusion::datasource::listing::ListingTable;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast;
use datafusion_pinot::{PinotCatalog, PinotSession, Replace, WriteOptions, WriteSummary};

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

    /// State that the real-time table whose segments these are has no upserts
    #[arg(long)]
    append_only: bool,

    /// Send every segment found, even if some may have replaced others
    #[arg(long)]
    as_stored: bool,

    #[command(flatten)]
    write: WriteFlags,

    #[command(flatten)]
    cluster: Cluster,
}

/// The flags that `upload` and `INSERT` share.
#[derive(Args)]
pub struct WriteFlags {
    /// Let an upload or an INSERT change a table's time ranges or its time boundary, or ignore its partitions
    #[arg(long)]
    force: bool,

    /// Check an upload or an INSERT and show what it would change, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl WriteFlags {
    /// Only an `INSERT` into a Pinot table knows of dry runs, and any other statement might write a file. `None` stands
    /// for a shell.
    pub async fn check_script(&self, script: Option<&str>, session: &PinotSession) -> Result<()> {
        const ONLY_INSERTS: &str = "--dry-run takes INSERT statements only, into Pinot tables, and opens no shell";
        if !self.dry_run {
            return Ok(());
        }
        for statement in session.parse(script.ok_or(ONLY_INSERTS)?)? {
            let Statement::Statement(statement) = statement? else { return Err(ONLY_INSERTS.into()) };
            let ast::Statement::Insert(ast::Insert { table: ast::TableObject::TableName(name), .. }) = *statement
            else {
                return Err(ONLY_INSERTS.into());
            };
            // If there is no such table, the statement will say so.
            let table = session.context().table_provider(object_name_to_table_reference(name, true)?).await;
            if table.is_ok_and(|table| table.is::<ListingTable>()) {
                return Err(ONLY_INSERTS.into());
            }
        }
        Ok(())
    }

    /// `is_verbose` is false if a plain addition needs no summary.
    pub fn options(&self, is_verbose: bool) -> WriteOptions {
        let dry_run = self.dry_run;
        let show = move |summary: &WriteSummary| {
            for notice in &summary.notices {
                note(format_args!("notice: {notice}"));
            }
            if is_verbose || dry_run || summary.old.segments > 0 {
                note(format_args!("old: {}", summary.old));
                note(format_args!("new: {}", summary.new));
            }
            if dry_run {
                note(format_args!("dry run: nothing was changed"));
            }
        };
        WriteOptions::default().with_force(self.force).with_dry_run(dry_run).with_listener(show)
    }
}

impl Upload {
    pub fn run(self) -> Result<()> {
        let mut builder = PinotCatalog::builder()
            .with_append_only(self.append_only)
            .with_as_stored(self.as_stored)
            .with_write_options(self.write.options(true));
        for location in &self.locations {
            // The builder would take it for the controller.
            if location.to_str().is_some_and(|text| text.starts_with("pinot+") && text.contains("://")) {
                return Err("only local folders can be uploaded, not a cluster's segments".into());
            }
            builder = builder.filesystem(location);
        }
        let replace = match (self.replace_all, self.replace.is_empty()) {
            (true, _) => Replace::All,
            (_, true) => Replace::Nothing,
            (_, false) => Replace::Segments(self.replace),
        };
        let live = self.cluster.apply(builder)?.build()?.upload(&self.table, replace)?;
        if !self.write.dry_run {
            for name in live {
                note(format_args!("live: {name}"));
            }
        }
        Ok(())
    }
}
