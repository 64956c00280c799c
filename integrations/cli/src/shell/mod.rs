//! The interactive shell.

mod editing;

use std::path::PathBuf;
use std::time::Instant;

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::execution::SendableRecordBatchStream;
use datafusion_pinot::{PinotSession, printable};
use editing::Helper;
use futures::TryStreamExt;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Runtime;

use crate::Result;
use crate::output::{Format, Output, counted, note};
use crate::terminal::{self, Column};

const HELP: &str = "\
End a statement with a semicolon. Tab completes names, and Ctrl-C cancels a query.
  SHOW TABLES;  DESCRIBE t;  SELECT * FROM 'file.parquet';  COPY (SELECT …) TO 'out.csv';
  \\rows N   show up to N rows, in place of one screen     \\x   show each row as a list     \\q   quit";

/// The lines of a screen that are not rows: the prompts, the header and the footer.
const MARGIN_LINES: usize = 6;
const HISTORY_ENTRIES: usize = 5000;

struct Shell<'a> {
    session: &'a PinotSession,
    format: Option<Format>,
    max_rows: Option<usize>,
    is_expanded: bool,
}

fn history_file() -> Option<PathBuf> {
    let folder = dirs::data_local_dir()?.join("datafusion-pinot");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}

/// Whether a statement could hold a credential, as the options of `read_pinot` can.
fn may_hold_secret(input: &str) -> bool {
    let input = input.to_lowercase();
    let has_options = ["options", "read_pinot", "pinot_query"].iter().any(|word| input.contains(word));
    let is_secret_url = |word: &str| word.contains("://") && word.contains(['@', '?']);
    input.split_whitespace().any(is_secret_url)
        || has_options && ["token", "header", "secret", "key", "account"].iter().any(|word| input.contains(word))
}

pub fn run(session: &PinotSession, runtime: &Runtime, format: Option<Format>) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_ENTRIES)?;
    let (mut editor, history) = (Editor::<Helper, FileHistory>::with_config(config.build())?, history_file());
    editor.set_helper(Some(Helper::new(session.context().clone(), runtime.handle().clone())));
    // The shell works without a history.
    let _ = history.as_ref().map(|file| editor.load_history(file));
    note(format_args!("datafusion-pinot {}. \\? gives help, and \\q quits.", env!("CARGO_PKG_VERSION")));
    let mut shell = Shell { session, format, max_rows: None, is_expanded: false };
    loop {
        let input = match editor.readline("pinot> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            input => input?,
        };
        if !input.trim().is_empty() && !may_hold_secret(&input) {
            editor.add_history_entry(&input)?;
            let _ = history.as_ref().map(|file| editor.append_history(file));
        }
        let result = match input.trim().trim_end_matches(';').split_whitespace().collect::<Vec<_>>().as_slice() {
            ["\\q" | "quit" | "exit"] => return Ok(()),
            ["\\x"] => {
                shell.is_expanded = !shell.is_expanded;
                Ok(())
            }
            ["\\rows", rows] => rows.parse().map(|rows| shell.max_rows = Some(rows)).map_err(Into::into),
            [command, ..] if editing::is_command(command) => {
                note(format_args!("{HELP}"));
                Ok(())
            }
            _ => runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = tokio::signal::ctrl_c() => Err("cancelled".into()),
                    result = shell.run(&input) => result,
                }
            }),
        };
        if let Err(error) = result {
            note(format_args!("error: {}", crate::describe(&*error)));
        }
    }
}

impl Shell<'_> {
    async fn run(&mut self, input: &str) -> Result<()> {
        for statement in self.session.parse(input)? {
            let started = Instant::now();
            let batches = self.session.execute(statement?).await?;
            match (self.format, terminal::size()) {
                (None, Some(size)) if !batches.schema().fields().is_empty() => self.show(batches, size).await?,
                _ => Output::new(None, self.format)?.write(batches).await?,
            }
            crate::query::note_time(started);
        }
        Ok(())
    }

    /// Shows the first rows, and counts the rest.
    async fn show(&self, mut batches: SendableRecordBatchStream, (height, width): (usize, usize)) -> Result<()> {
        let schema = batches.schema();
        let column = |name: &str, is_number| Column { name: name.to_owned(), is_number, cells: Vec::new() };
        let mut columns: Vec<_> =
            schema.fields().iter().map(|field| column(field.name(), field.data_type().is_numeric())).collect();
        // A plan has many lines in one cell, and a list of tables or columns is of little use in part.
        let is_plan = schema.fields().iter().map(|field| field.name()).eq(["plan_type", "plan"]);
        let is_listing = ["table_catalog", "column_name"].contains(&schema.field(0).name().as_str());
        let lines_per_row = if self.is_expanded { columns.len() + 1 } else { 1 };
        let screen = (height.saturating_sub(MARGIN_LINES) / lines_per_row).max(1);
        let (max_rows, mut rows) = (self.max_rows.unwrap_or(if is_plan || is_listing { 2000 } else { screen }), 0);
        let options = FormatOptions::new().with_null("NULL");
        while let Some(batch) = batches.try_next().await? {
            for (column, values) in columns.iter_mut().zip(batch.columns()).filter(|_| rows < max_rows) {
                let formatter = ArrayFormatter::try_new(values, &options)?;
                column
                    .cells
                    .extend((0..batch.num_rows().min(max_rows - rows)).map(|row| formatter.value(row).to_string()));
            }
            rows += batch.num_rows();
            tokio::task::coop::consume_budget().await;
        }

        let (shown, fields) = (rows.min(max_rows), columns.len());
        let (text, hidden) = match columns.as_slice() {
            [_, plans] if is_plan => (
                plans
                    .cells
                    .iter()
                    .flat_map(|plan| plan.lines().chain([""]))
                    .map(printable)
                    .collect::<Vec<_>>()
                    .join("\n"),
                0,
            ),
            _ if self.is_expanded => {
                let (mut names, mut values) = (column("column", false), column("value", false));
                for row in 0..shown {
                    names.cells.extend(columns.iter().map(|column| column.name.clone()).chain([String::new()]));
                    values.cells.extend(columns.iter().map(|column| column.cells[row].clone()).chain([String::new()]));
                }
                terminal::render(vec![names, values], width)
            }
            _ => terminal::render(columns, width),
        };
        let mut footer = counted(rows as u64, "row");
        footer.extend((shown < rows).then(|| format!(", {shown} shown (\\rows N)")));
        footer.extend((hidden > 0).then(|| format!("; {fields} columns, {} shown (\\x)", fields - hidden)));
        Output::new(None, None)?.line(format_args!("{text}\n{footer}"))
    }
}

#[cfg(test)]
mod tests {
    use super::may_hold_secret;

    #[test]
    fn credentials_stay_out_of_the_history() {
        assert!(may_hold_secret("SELECT * FROM read_pinot('pinot+http://me:pw@host')"));
        assert!(may_hold_secret("CREATE EXTERNAL TABLE t STORED AS PINOT OPTIONS ('AWS_SECRET_ACCESS_KEY' 'x')"));
        assert!(!may_hold_secret("SELECT token, key FROM 's3://bucket/a.parquet'"));
    }
}
