use datafusion::common::Result;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

/// The statements of some SQL text. Each is parsed when it is asked for, so those before a bad one still run.
///
/// The `?` placeholders of each statement become `$1`, `$2` and so on.
#[derive(Debug)]
pub struct Script {
    tokens: std::vec::IntoIter<TokenWithSpan>,
}

impl Script {
    pub(super) fn new(text: &str) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, text.trim_start_matches('\u{FEFF}')).tokenize_with_location();
        Ok(Self { tokens: tokens.map_err(ParserError::from)?.into_iter() })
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
        let first = self.tokens.find(|token| !matches!(token.token, Token::SemiColon | Token::Whitespace(_)))?;
        let rest = self.tokens.by_ref().take_while(|token| token.token != Token::SemiColon);
        Some(parse(std::iter::once(first).chain(rest).collect()))
    }
}
