//! The `datafusion-pinot-ballista` command.

mod serve;

use std::process::ExitCode;

use clap::{Args, Parser};
use datafusion_pinot_ballista::Ballista;
use datafusion_pinot_cli::{CtrlC, Export, Query, Result, clean_up_on_signals, exit_code};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// SQL over Apache Pinot's segment files, on a Ballista cluster.
#[derive(Parser)]
#[command(name = "datafusion-pinot-ballista", version)]
enum Command {
    /// Run the scheduler
    Scheduler(serve::Scheduler),
    /// Run an executor. It reads stores and the controller with its own credentials
    Executor(Box<serve::Executor>),
    /// Run SQL on the cluster, or open a shell
    Query {
        #[command(flatten)]
        client: Client,
        #[command(flatten)]
        query: Box<Query>,
    },
    /// Have the executors copy a table to files. A later run resumes, and redoes only what has changed
    Export {
        #[command(flatten)]
        client: Client,
        #[command(flatten)]
        export: Box<Export>,
    },
}

#[derive(Args)]
struct Client {
    /// The scheduler, as http://host:port
    #[arg(long, value_name = "URL", env = "DATAFUSION_PINOT_SCHEDULER", hide_env_values = true)]
    scheduler: String,

    /// The cores of all executors together, which sets the number of tasks [default: 16]
    #[arg(long, value_name = "N")]
    cluster_cores: Option<usize>,
}

impl Client {
    fn cluster(&self) -> Result<Ballista> {
        Ok(self.cluster_cores.into_iter().fold(Ballista::new(&self.scheduler)?, Ballista::with_cores))
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Scheduler(scheduler) => serve::run(scheduler.serve()),
        // Ballista has its own handlers, which let an executor's tasks end first.
        Command::Executor(executor) => serve::run(executor.serve()),
        Command::Query { client, query } => {
            clean_up_on_signals(query.ctrl_c())?;
            let cluster = client.cluster()?;
            query.run(|context| cluster.attach(context))
        }
        Command::Export { client, export } => {
            clean_up_on_signals(CtrlC::EndsProcess)?;
            let cluster = client.cluster()?;
            export.run(|export| cluster.export(export))
        }
    }
}

fn main() -> ExitCode {
    exit_code(run(Command::parse()))
}
