use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use clap::{Args, CommandFactory};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Token;
use datafusion_pinot::{PinotCatalog, PinotSession};

use crate::Result;
use crate::output::{Format, Output, note};
use crate::source::{Cluster, Semantics, Source, parse_size};

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    source: Source,

    /// One or more statements [default: standard input]
    sql: Option<String>,

    /// Read the statements from a file
    #[arg(long, conflicts_with = "sql")]
    file: Option<PathBuf>,

    /// The format of the results [default: by the extension of --output, or else table]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Write the results to a file, which appears only once they are complete
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Print each statement's time to standard error
    #[arg(long)]
    timing: bool,

    /// Leave aggregates and sorts to DataFusion, as registering the catalog alone does
    #[arg(long)]
    no_rules: bool,

    /// Make sorts, joins and aggregates spill to disk above this size, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    semantics: Semantics,
}

impl Query {
    pub fn run(self) -> Result<()> {
        let script = self.script()?;
        let catalog = Arc::new(self.semantics.apply(self.cluster.apply(self.source.builder())?).build()?);
        let mut session = self.session(Arc::clone(&catalog))?;
        let mut output = Output::new(self.output.as_deref(), self.format)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        // Tokenizing is part of parsing, so the first statement's time includes it.
        let mut started = Instant::now();
        let mut parser = DFParserBuilder::new(script.trim_start_matches('\u{FEFF}')).build()?;
        loop {
            while parser.parser.consume_token(&Token::SemiColon) {}
            if parser.parser.peek_token_ref().token == Token::EOF {
                break;
            }
            let statement = parser.parse_statement()?;
            if parser.parser.peek_token_ref().token != Token::EOF {
                parser.parser.expect_token(&Token::SemiColon)?;
            }
            // DataFusion gives a listing no way to fail, so an unreachable cluster would look empty.
            if matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::ShowTables { .. }))
            {
                catalog.table_names()?;
            }
            runtime.block_on(async { output.write(session.execute(statement).await?).await })?;
            if self.timing {
                note(format_args!("Time: {:.3} ms", started.elapsed().as_secs_f64() * 1000.0));
            }
            started = Instant::now();
        }
        // The process is about to end, and unmapping every segment first would only delay that.
        std::mem::forget((session, catalog, runtime));
        output.finish()
    }

    fn script(&self) -> Result<String> {
        match (&self.sql, &self.file) {
            (Some(sql), _) => Ok(sql.clone()),
            (None, Some(file)) => {
                Ok(std::fs::read_to_string(file).map_err(|error| format!("{}: {error}", file.display()))?)
            }
            (None, None) if std::io::stdin().is_terminal() => crate::Cli::command()
                .error(
                    clap::error::ErrorKind::MissingRequiredArgument,
                    "give the SQL as an argument, with --file, or on standard input",
                )
                .exit(),
            (None, None) => {
                let mut script = String::new();
                std::io::stdin().read_to_string(&mut script).map_err(|error| format!("standard input: {error}"))?;
                Ok(script)
            }
        }
    }

    fn session(&self, catalog: Arc<PinotCatalog>) -> Result<PinotSession> {
        let config = SessionConfig::new()
            .with_default_catalog_and_schema("pinot", "default")
            .with_create_default_catalog_and_schema(false)
            .with_information_schema(true);
        let pool = self.memory_limit.map(|bytes| Arc::new(FairSpillPool::new(bytes as usize)) as _);
        let runtime = pool.into_iter().fold(RuntimeEnvBuilder::new(), RuntimeEnvBuilder::with_memory_pool);
        let context = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
        context.register_catalog("pinot", catalog);
        Ok(if self.no_rules { PinotSession::new(context) } else { datafusion_pinot::install(&context) })
    }
}
