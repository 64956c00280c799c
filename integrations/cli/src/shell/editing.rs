//! Completion, and knowing when a statement has ended.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::completion::Completer;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Highlighter, Hinter};
use tokio::runtime::Handle;

/// Opening a remote table to learn its columns must not freeze the prompt.
const COLUMN_LOOKUP_LIMIT: Duration = Duration::from_secs(2);

const KEYWORDS: [&str; 22] = [
    "SELECT", "FROM", "WHERE", "GROUP", "ORDER", "HAVING", "LIMIT", "JOIN", "LEFT", "DISTINCT", "BETWEEN", "LIKE",
    "UNION", "WITH", "SHOW", "TABLES", "DESCRIBE", "EXPLAIN", "ANALYZE", "COPY", "CREATE", "INSERT",
];

#[derive(rustyline::Helper, Highlighter, Hinter)]
pub struct Helper {
    context: SessionContext,
    runtime: Handle,
}

pub fn is_command(input: &str) -> bool {
    input.starts_with('\\') || ["quit", "exit", "help"].contains(&input)
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn as_typed(name: String) -> String {
    let is_plain = name.chars().all(is_in_word) && !name.starts_with(|c: char| c.is_ascii_digit() || c == '$');
    if is_plain { name } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

impl Helper {
    pub fn new(context: SessionContext, runtime: Handle) -> Self {
        Self { context, runtime }
    }

    /// The tables, and unless only those are wanted, the columns of the ones that `line` names, or of the only one.
    fn names(&self, line: &str, only_tables: bool) -> Vec<String> {
        let Some(schema) = self.context.catalog("pinot").and_then(|catalog| catalog.schema("default")) else {
            return Vec::new();
        };
        let (tables, mut names) = (schema.table_names(), Vec::new());
        let is_named = |table: &&String| {
            tables.len() == 1 || line.split(|c| !is_in_word(c)).any(|word| word.eq_ignore_ascii_case(table))
        };
        for table in tables.iter().filter(|_| !only_tables).filter(is_named) {
            let found =
                self.runtime.block_on(async { tokio::time::timeout(COLUMN_LOOKUP_LIMIT, schema.table(table)).await });
            if let Ok(Ok(Some(table))) = found {
                names.extend(table.schema().fields().iter().map(|field| field.name().clone()));
            }
        }
        // The editor would send a name's control characters to the terminal.
        names.into_iter().chain(tables).filter(|name| !name.contains(char::is_control)).collect()
    }

    fn candidates(&self, line: &str, before: &str, prefix: &str) -> BTreeSet<String> {
        let previous = before.split_whitespace().next_back().unwrap_or_default().to_uppercase();
        let only_tables = ["FROM", "JOIN", "DESCRIBE", "INTO"].contains(&previous.as_str());
        let is_match = |name: &String| name.to_lowercase().starts_with(&prefix.to_lowercase());
        let names: BTreeSet<String> =
            self.names(line, only_tables || previous.is_empty()).into_iter().filter(is_match).map(as_typed).collect();
        if only_tables || !names.is_empty() && !previous.is_empty() {
            return names;
        }
        let state = self.context.state();
        let functions = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        let functions =
            functions.filter(|name| !previous.is_empty() && !name.starts_with("pinot_")).map(|name| format!("{name}("));
        KEYWORDS.map(str::to_owned).into_iter().chain(functions).filter(is_match).collect()
    }
}

impl Completer for Helper {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..cursor].trim_end_matches(is_in_word);
        Ok((before.len(), self.candidates(line, before, &line[before.len()..cursor]).into_iter().collect()))
    }
}

/// Pinot's `SET key = value;` waits for the query that it belongs to.
fn is_whole(mut tokens: Vec<Token>) -> bool {
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let Some((Token::SemiColon, statements)) = tokens.split_last() else { return tokens.is_empty() };
    let last = statements.rsplit(|token| *token == Token::SemiColon).next();
    !matches!(last, Some([Token::Word(set), Token::Word(_), Token::Eq, ..]) if set.value.eq_ignore_ascii_case("SET"))
}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let input = context.input().trim();
        let is_complete = is_command(input)
            || match Tokenizer::new(&GenericDialect, input).tokenize() {
                Ok(tokens) => is_whole(tokens),
                // Only an open quote or comment can be mended by typing on.
                Err(error) => !["Unterminated", "EOF"].iter().any(|sign| error.message.contains(sign)),
            };
        Ok(if is_complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}
