//! The `datafusion-pinot` command, and the parts of it that `datafusion-pinot-ballista` shares.

mod export;
mod import;
mod inspect;
mod output;
mod progress;
mod query;
mod shell;
mod signals;
mod sink;
mod snapshot;
mod source;
mod table;
mod terminal;
mod upload;
mod verify;

use std::error::Error;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
pub use export::Export;
pub use output::note;
pub use query::Query;
pub use signals::{CtrlC, clean_up_on_signals};
pub use source::{Cache, Cluster};

/// How a command ends.
pub type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

/// SQL over Apache Pinot's segment files, with no cluster and no JVM.
#[derive(Parser)]
#[command(name = "datafusion-pinot", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run SQL on the tables in a location, or open a shell
    Query(Box<query::Query>),
    /// Copy a table to files. A later run resumes, and redoes only what has changed
    Export(Box<export::Export>),
    /// Show what tables, segments and columns hold, and what they cost
    Inspect(Box<inspect::Inspect>),
    /// Build segments from Parquet, CSV or NDJSON files
    Import(Box<import::Import>),
    /// Send segments to a cluster, or swap them for others
    Upload(Box<upload::Upload>),
    /// Decode every segment, check its indexes against its values, and recompute its checksum
    Verify(verify::Verify),
    /// Save what the controller knows, so that --config gives the same committed rows with no cluster
    Snapshot(snapshot::Snapshot),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process was started with.
pub fn run() -> Result<()> {
    let command = Cli::parse().command;
    clean_up_on_signals(if let Command::Query(query) = &command { query.ctrl_c() } else { CtrlC::EndsProcess })?;
    match command {
        Command::Query(query) => query.run(|_| {}),
        Command::Export(export) => export.run(|export| export),
        Command::Inspect(inspect) => inspect.run(),
        Command::Import(import) => import.run(),
        Command::Upload(upload) => upload.run(),
        Command::Completions { shell } => completions(shell),
        Command::Verify(verify) => verify.run(),
        Command::Snapshot(snapshot) => snapshot.run(),
    }
}

/// Removes the temporary files that are left, and reports a failure on standard error. The process must then end.
pub fn exit_code(result: Result<()>) -> ExitCode {
    // If a signal has come first, this waits for its handler to end the process.
    signals::clean_up();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {}", describe(&*error)));
            ExitCode::FAILURE
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "datafusion-pinot", &mut script);
    output::Output::new(None, None)?.line(format_args!("{}", String::from_utf8(script)?))
}

/// The message without DataFusion's wrapping, which says nothing to a user.
fn describe(error: &(dyn Error + 'static)) -> String {
    if let Some(own) = datafusion_pinot::PinotError::find_in(error) {
        return own.to_string();
    }
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    match causes.find(|cause| is_out_of_room(*cause)) {
        // Our own errors name their files, and DataFusion's about its spills do not.
        Some(cause) => format!("{cause}. Queries spill to {}, which TMPDIR sets", std::env::temp_dir().display()),
        None => error.to_string(),
    }
}

fn is_out_of_room(error: &(dyn Error + 'static)) -> bool {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge))
}
