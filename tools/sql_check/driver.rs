//! Answers the queries of `tools/sql_check` by each of the library's entry points, and reports their panics.
//!
//! `sql_driver LOCATION [CONFIG]…` reads one JSON request from each line of standard input. Its reply is a line such as
//! `rows 512`, `error 40` or `panic 80`, and then that many bytes: an Arrow IPC stream, or a message.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;

use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_pinot::{PinotCatalog, PinotCatalogBuilder, PinotSession, SessionSettings};
use futures::TryStreamExt;
use serde::Deserialize;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As the command line has.
const STACK_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Route {
    Sql,
    Execute,
    Context,
    NoRules,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
struct Settings {
    route: Route,
    partitions: usize,
    memory_limit: Option<u64>,
    small_thresholds: bool,
}

#[derive(Deserialize)]
struct Request {
    settings: Settings,
    sql: String,
}

struct Driver {
    builder: PinotCatalogBuilder,
    sessions: HashMap<Settings, PinotSession>,
}

impl Driver {
    async fn session(&mut self, settings: Settings) -> Result<&mut PinotSession> {
        let vacant = match self.sessions.entry(settings) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let mut standalone = SessionSettings::default();
        standalone.memory_limit = settings.memory_limit;
        standalone.no_rules = settings.route == Route::NoRules;
        let mut builder = self.builder.clone();
        if settings.small_thresholds {
            builder = builder.with_small_thresholds();
        }
        let session = vacant.insert(PinotSession::standalone(&builder.build()?, &standalone)?);
        let set = format!("SET datafusion.execution.target_partitions = {}", settings.partitions);
        let statement = session.parse(&set)?.only_statement()?;
        session.execute(statement).await?;
        Ok(session)
    }

    async fn start(&mut self, request: &Request) -> Result<SendableRecordBatchStream> {
        let session = self.session(request.settings).await?;
        match request.settings.route {
            Route::Sql => session.sql(&request.sql).await?.execute_stream().await,
            Route::Context => session.context().sql(&request.sql).await?.execute_stream().await,
            Route::Execute | Route::NoRules => {
                let statement = session.parse(&request.sql)?.only_statement()?;
                session.execute(statement).await
            }
        }
    }

    async fn answer(&mut self, request: &Request) -> Result<Vec<u8>> {
        let mut batches = self.start(request).await?;
        let mut writer = StreamWriter::try_new(Vec::new(), &batches.schema())?;
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch)?;
        }
        Ok(writer.into_inner()?)
    }
}

fn reply(kind: &str, body: &[u8]) -> io::Result<()> {
    let mut output = io::stdout().lock();
    writeln!(output, "{kind} {}", body.len())?;
    output.write_all(body)?;
    output.flush()
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let location = arguments.next().ok_or("usage: sql_driver LOCATION [CONFIG]…")?;
    let mut builder = PinotCatalog::builder().filesystem(location);
    for config in arguments {
        builder = builder.with_config(config);
    }
    let mut driver = Driver { builder, sessions: HashMap::new() };
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;

    // The hook also hears of a panic in a task, which DataFusion may turn into an error.
    let (sender, panics) = mpsc::channel();
    panic::set_hook(Box::new(move |panic| drop(sender.send(panic.to_string()))));

    for line in io::stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let answer = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(driver.answer(&request))));
        if let Ok(message) = panics.try_recv() {
            // Other tasks of the query may still panic, so the next query needs a new process.
            reply("panic", message.as_bytes())?;
            std::process::exit(1);
        }
        match answer {
            Ok(Ok(rows)) => reply("rows", &rows)?,
            Ok(Err(error)) => reply("error", error.to_string().as_bytes())?,
            Err(_) => reply("panic", b"a panic with no message")?,
        }
    }
    Ok(())
}
