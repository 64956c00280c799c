use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::Dialect;
use crate::dialect::{Options, with_hint};

/// The statements of some SQL text. Each is parsed when it is asked for, so those before a bad one still run.
///
/// The `?` placeholders of each statement become `$1`, `$2` and so on. In Pinot's dialect, a `SET` is part of the query
/// that follows it, or else of the last one.
#[derive(Debug)]
pub struct Script {
    tokens: std::vec::IntoIter<TokenWithSpan>,
    dialect: Dialect,
}

impl Script {
    pub(super) fn new(text: &str, dialect: Dialect) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, text.trim_start_matches('\u{FEFF}')).tokenize_with_location();
        Ok(Self { tokens: tokens.map_err(ParserError::from)?.into_iter(), dialect })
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

fn parse(mut tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let unnamed = tokens.iter_mut().filter(|token| matches!(&token.token, Token::Placeholder(text) if text == "?"));
    unnamed.zip(1..).for_each(|(token, number)| token.token = Token::Placeholder(format!("${number}")));
    let mut parser = DFParserBuilder::new(tokens).build()?;
    let statement = parser.parse_statement()?;
    match parser.parser.peek_token() {
        end if end.token == Token::EOF => Ok(statement),
        other => Ok(parser.parser.expected("the end of the statement", other)?),
    }
}

impl Iterator for Script {
    type Item = Result<Statement>;

    fn next(&mut self) -> Option<Self::Item> {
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
                        parse(given).map_err(|error| if options.is_empty() { error } else { with_hint(error) }),
                    );
                }
                None if tokens.is_empty() => {}
                None => {
                    self.take_trailing(&mut options);
                    return Some(parse(tokens).and_then(|statement| options.attach(statement)));
                }
            }
        }
        (!options.is_empty()).then(|| plan_err!("SET holds for one query, which must be in the same input"))
    }
}
