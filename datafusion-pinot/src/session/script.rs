use std::fmt;

use datafusion::common::{Result, config, plan_datafusion_err, plan_err};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect as ParserDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::Dialect;
use crate::dialect::{Options, with_hint};

/// The statements of some SQL text. Each is parsed when it is asked for, so those before a bad one still run.
///
/// The `?` placeholders of each statement become `$1`, `$2` and so on. In Pinot's dialect, a `SET` is part of the query
/// that follows it, or else of the last one.
pub struct Script {
    text: String,
    tokens: std::vec::IntoIter<TokenWithSpan>,
    /// The syntax that `tokens` were read in.
    syntax: Syntax,
    dialect: Dialect,
    context: SessionContext,
}

/// The text can hold credentials.
impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Script").field("dialect", &self.dialect).finish_non_exhaustive()
    }
}

/// DataFusion's settings for its parser, which a `SET` can change between statements.
#[derive(Clone, Copy, PartialEq)]
struct Syntax {
    dialect: config::Dialect,
    recursion_limit: usize,
}

impl Syntax {
    fn of(context: &SessionContext) -> Self {
        let state = context.state_ref();
        let state = state.read();
        let options = &state.config_options().sql_parser;
        Self { dialect: options.dialect, recursion_limit: options.recursion_limit.get() }
    }

    fn parser_dialect(self) -> Result<Box<dyn ParserDialect>> {
        dialect_from_str(self.dialect).ok_or_else(|| plan_datafusion_err!("the parser has no dialect {}", self.dialect))
    }

    fn tokenize(self, text: &str) -> Result<Vec<TokenWithSpan>> {
        Ok(Tokenizer::new(&*self.parser_dialect()?, text).tokenize_with_location().map_err(ParserError::from)?)
    }
}

impl Script {
    pub(super) fn new(text: &str, dialect: Dialect, context: SessionContext) -> Result<Self> {
        let text = text.trim_start_matches('\u{FEFF}').to_owned();
        let syntax = Syntax::of(&context);
        Ok(Self { tokens: syntax.tokenize(&text)?.into_iter(), text, syntax, dialect, context })
    }

    /// Reads the rest of the text again if the last statement has changed the syntax.
    fn follow_settings(&mut self) -> Result<()> {
        let syntax = Syntax::of(&self.context);
        if syntax == self.syntax {
            return Ok(());
        }
        self.syntax = syntax;
        let Some(next) = std::mem::take(&mut self.tokens).next() else { return Ok(()) };
        let mut tokens = syntax.tokenize(&self.text)?;
        tokens.retain(|token| token.span.start >= next.span.start);
        self.tokens = tokens.into_iter();
        Ok(())
    }

    /// Its one statement.
    pub fn only_statement(mut self) -> Result<Statement> {
        match (self.next().transpose()?, self.next()) {
            (Some(statement), None) => Ok(statement),
            _ => plan_err!("give exactly one statement"),
        }
    }

    /// Takes the rest of the text if it only sets options.
    fn take_trailing(&mut self, options: &mut Options) {
        if Options::are_all(self.tokens.as_slice()) {
            while let Some(mut tokens) = self.next_tokens() {
                options.take_from(&mut tokens);
            }
        }
    }

    fn next_tokens(&mut self) -> Option<Vec<TokenWithSpan>> {
        let first = self.tokens.find(|token| !matches!(token.token, Token::SemiColon | Token::Whitespace(_)))?;
        Some(
            std::iter::once(first)
                .chain(self.tokens.by_ref().take_while(|token| token.token != Token::SemiColon))
                .collect(),
        )
    }
}

fn parse(mut tokens: Vec<TokenWithSpan>, syntax: Syntax) -> Result<Statement> {
    let unnamed = tokens.iter_mut().filter(|token| matches!(&token.token, Token::Placeholder(text) if text == "?"));
    unnamed.zip(1..).for_each(|(token, number)| token.token = Token::Placeholder(format!("${number}")));
    let dialect = syntax.parser_dialect()?;
    let mut parser =
        DFParserBuilder::new(tokens).with_dialect(&*dialect).with_recursion_limit(syntax.recursion_limit).build()?;
    let statement = parser.parse_statement()?;
    match parser.parser.peek_token() {
        end if end.token == Token::EOF => Ok(statement),
        other => Ok(parser.parser.expected("the end of the statement", other)?),
    }
}

impl Iterator for Script {
    type Item = Result<Statement>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Err(error) = self.follow_settings() {
            return Some(Err(error));
        }
        let mut options = Options::default();
        while let Some(mut tokens) = self.next_tokens() {
            let given = (self.dialect == Dialect::DataFusion).then(|| tokens.clone());
            options.take_from(&mut tokens);
            match given {
                Some(_) if tokens.is_empty() => {
                    return Some(plan_err!("DataFusion's settings have a dot in their names").map_err(with_hint));
                }
                Some(given) => {
                    return Some(
                        parse(given, self.syntax)
                            .map_err(|error| if options.is_empty() { error } else { with_hint(error) }),
                    );
                }
                None if tokens.is_empty() => {}
                None => {
                    self.take_trailing(&mut options);
                    return Some(parse(tokens, self.syntax).and_then(|statement| options.attach(statement)));
                }
            }
        }
        (!options.is_empty()).then(|| plan_err!("SET holds for one query, which must be in the same input"))
    }
}
