//! Query options: `SET key = value;` beside a query, and `OPTION(key = value, …)` after it.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Setting, Value, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::session::names;

/// These change the rows in ways that are not reproduced here, unless they are false.
const UNSUPPORTED: [&str; 7] = [
    "skipUpsert",
    "useMultistageEngine",
    "autoRewriteAggregationType",
    "filteredAggregationsSkipEmptyGroups",
    "dropResults",
    "sampler",
    "explainAskingServers",
];

/// The options that wait for their query. They travel in its `SETTINGS` clause.
#[derive(Debug, Default, Clone)]
pub(crate) struct Options(Vec<(String, String)>);

fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// The key and the value of a `SET`, from its tokens other than whitespace.
fn as_set<'a>(tokens: &'a [&'a Token]) -> Option<(&'a str, &'a [&'a Token])> {
    match tokens {
        [set, Token::Word(key), Token::Eq, value @ ..]
            if is_word(set, "SET") && !crate::times::is_zone_setting(&key.value) =>
        {
            Some((&key.value, value))
        }
        _ => None,
    }
}

/// Calls a function with the outermost query.
struct Outermost<F>(F);

impl<F: FnMut(&mut Query)> VisitorMut for Outermost<F> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.0(query);
        ControlFlow::Break(())
    }
}

impl Options {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the statements in `tokens`, if any, all set options.
    pub(crate) fn are_all(tokens: &[TokenWithSpan]) -> bool {
        tokens.split(|token| token.token == Token::SemiColon).all(|statement| {
            let tokens = statement.iter().map(|token| &token.token);
            let plain: Vec<&Token> = tokens.filter(|token| !matches!(token, Token::Whitespace(_))).collect();
            plain.is_empty() || as_set(&plain).is_some()
        })
    }

    /// Takes the options out of a statement's tokens, which leaves none of a `SET`.
    pub(crate) fn take_from(&mut self, tokens: &mut Vec<TokenWithSpan>) {
        let all = tokens.iter().map(|token| &token.token).enumerate();
        let (positions, plain): (Vec<usize>, Vec<&Token>) =
            all.filter(|(_, token)| !matches!(token, Token::Whitespace(_))).unzip();
        let text = |tokens: &[&Token]| tokens.iter().map(ToString::to_string).collect::<String>();
        if let Some((key, value)) = as_set(&plain) {
            self.0.push((key.to_owned(), text(value).trim_matches('\'').to_owned()));
            return tokens.clear();
        }
        let start = plain.windows(2).rposition(|pair| is_word(pair[0], "OPTION") && *pair[1] == Token::LParen);
        if let Some((start, [_, _, inside @ .., Token::RParen])) = start.map(|start| (start, &plain[start..]))
            && inside.contains(&&Token::Eq)
        {
            let pairs = text(inside);
            let pairs = pairs
                .split(',')
                .filter_map(|pair| pair.split_once('='))
                .map(|(key, value)| (key.to_owned(), value.to_owned()));
            // The last of a key holds, and SET overrules OPTION.
            self.0.splice(..0, pairs);
            tokens.truncate(positions[start]);
        }
    }

    pub(crate) fn attach(&mut self, mut statement: Statement) -> Result<Statement> {
        let setting = |(key, value)| Setting {
            key: Ident::new::<String>(key),
            value: Expr::value(Value::SingleQuotedString(value)),
        };
        let mut settings = (!self.is_empty()).then(|| self.0.drain(..).map(setting).collect());
        let _ = names::visit(&mut statement, &mut Outermost(|query: &mut Query| query.settings = settings.take()));
        if settings.is_some() { plan_err!("query options need a query") } else { Ok(statement) }
    }
}

/// Takes a statement's options, and says whether they turn null handling on.
pub(super) fn handles_nulls(statement: &mut Statement) -> Result<bool> {
    let (mut settings, mut handles_nulls) = (None, false);
    let _ = names::visit(statement, &mut Outermost(|query: &mut Query| settings = query.settings.take()));
    for Setting { key, value } in settings.into_iter().flatten() {
        let is = |text: &str| value.to_string().eq_ignore_ascii_case(&format!("'{text}'"));
        if key.value.eq_ignore_ascii_case("enableNullHandling") {
            handles_nulls = is("true");
        } else if crate::times::is_zone_setting(&key.value) {
            return plan_err!("Pinot has no query option {key}: give each function its time zone");
        } else if UNSUPPORTED.iter().any(|name| key.value.eq_ignore_ascii_case(name)) && !is("false") {
            let hint = if key.value.eq_ignore_ascii_case("skipUpsert") {
                ": --as-stored gives every version of each row"
            } else {
                ""
            };
            return plan_err!("the query option {key} is not supported{hint}");
        }
    }
    Ok(handles_nulls)
}
