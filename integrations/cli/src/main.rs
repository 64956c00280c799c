//! The `datafusion-pinot` command.

mod encode;
mod output;
mod progress;
mod query;
mod snapshot;
mod source;
mod verify;

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

/// SQL over Apache Pinot's segment files, with no cluster and no JVM.
#[derive(Parser)]
#[command(name = "datafusion-pinot", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run SQL on the tables in a location
    Query(Box<query::Query>),
    /// Decode every segment, check its indexes against its values, and recompute its checksum
    Verify(verify::Verify),
    /// Save what the controller knows, so that --config gives the same committed rows with no cluster
    Snapshot(snapshot::Snapshot),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Query(query) => query.run(),
        Command::Verify(verify) => verify.run(),
        Command::Snapshot(snapshot) => snapshot.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {}", describe(&*error)));
            ExitCode::FAILURE
        }
    }
}

/// The message without DataFusion's wrapping, which says nothing to a user.
fn describe(error: &(dyn Error + 'static)) -> String {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.find(|cause| cause.is::<datafusion_pinot::PinotError>()).unwrap_or(error).to_string()
}
