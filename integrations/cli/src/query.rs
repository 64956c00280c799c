use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion_pinot::{Dialect, PinotSession, SessionSettings, local_path, parse_size};

use crate::output::{Format, Output, note};
use crate::source::Tables;
use crate::{CtrlC, Result};

/// Expressions are walked recursively, and a generated condition can have thousands of terms.
const STACK_BYTES: usize = 64 << 20;

/// The flags of `query`.
#[derive(Args)]
#[group(skip)]
pub struct Query {
    #[command(flatten)]
    tables: Tables,

    /// One or more statements [default: a shell on a terminal, or else standard input]
    sql: Option<String>,

    /// Read the statements from a file
    #[arg(long, conflicts_with = "sql")]
    file: Option<PathBuf>,

    /// The format of the results [default: by the extension of --output, or else table]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Write the results to a local file, which appears only once they are complete. .gz and .zst compress it
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Whose meanings the SQL has
    #[arg(long, default_value = "datafusion")]
    #[arg(value_parser = PossibleValuesParser::new(["datafusion", "pinot"]).try_map(|name| name.parse::<Dialect>()))]
    dialect: Dialect,

    /// Print each statement's time to standard error
    #[arg(long)]
    timing: bool,

    /// Leave aggregates and sorts to DataFusion
    #[arg(long)]
    no_rules: bool,

    /// Make sorts, joins and aggregates spill to disk above this size, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,

    #[command(flatten)]
    write: crate::upload::WriteFlags,
}

pub fn note_time(started: Instant) {
    note(format_args!("Time: {:.3} ms", started.elapsed().as_secs_f64() * 1000.0));
}

impl Query {
    fn opens_shell(&self) -> bool {
        self.sql.is_none() && self.file.is_none() && self.output.is_none() && std::io::stdin().is_terminal()
    }

    /// What Ctrl-C is to do while it runs.
    pub fn ctrl_c(&self) -> CtrlC {
        if self.opens_shell() { CtrlC::CancelsStatement } else { CtrlC::EndsProcess }
    }

    /// Runs the statements, once `set_up` has had the session's context.
    pub fn run(self, set_up: impl FnOnce(&SessionContext)) -> Result<()> {
        let script = self.script()?;
        let catalog = self.tables.builder()?.with_write_options(self.write.options(false)).build()?;
        let mut settings = SessionSettings::default();
        (settings.memory_limit, settings.no_rules, settings.dialect) = (self.memory_limit, self.no_rules, self.dialect);
        let session = PinotSession::standalone(&catalog, &settings)?;
        set_up(session.context());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
        runtime.block_on(self.write.check_script(script.as_deref(), &session))?;
        let result = match script {
            Some(script) => runtime.block_on(self.run_script(&script, &session)),
            None => crate::shell::run(&session, &runtime, self.format),
        };
        // The process is about to end, and unmapping every segment first would only delay that.
        if result.is_ok() {
            std::mem::forget((session, catalog, runtime));
        }
        result
    }

    async fn run_script(&self, script: &str, session: &PinotSession) -> Result<()> {
        let mut output = Output::new(self.output.as_deref(), self.format)?;
        // Tokenizing is part of parsing, so the first statement's time includes it.
        let mut started = Instant::now();
        for statement in session.parse(script)? {
            let statement = statement?;
            self.check_is_not_output(&statement)?;
            output.write(session.execute(statement).await?).await?;
            if self.timing {
                note_time(started);
            }
            started = Instant::now();
        }
        output.finish()
    }

    /// The output is committed last, and would take the place of the rows with their count.
    fn check_is_not_output(&self, statement: &Statement) -> Result<()> {
        let (Statement::CopyTo(copy), Some(output)) = (statement, &self.output) else { return Ok(()) };
        let resolved = |path: &Path| {
            let path = std::path::absolute(local_path(path, "").ok()?).ok()?;
            path.canonicalize().ok().or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
        };
        if resolved(output).is_some_and(|output| Some(output) == resolved(Path::new(&copy.target))) {
            return Err(format!("{}: both COPY and --output would write this file", output.display()).into());
        }
        Ok(())
    }

    /// `None` if the statements are to be typed.
    fn script(&self) -> Result<Option<String>> {
        Ok(Some(match (&self.sql, &self.file) {
            (Some(sql), _) => sql.clone(),
            (None, Some(file)) => std::fs::read_to_string(local_path(file, "--file")?)
                .map_err(|error| format!("{}: {error}", file.display()))?,
            (None, None) if self.opens_shell() => return Ok(None),
            (None, None) => {
                let mut script = String::new();
                std::io::stdin().read_to_string(&mut script).map_err(|error| format!("standard input: {error}"))?;
                script
            }
        }))
    }
}
