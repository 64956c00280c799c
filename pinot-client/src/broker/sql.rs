//! Statements and their parameters. The broker takes only text, so each value becomes one literal.

use std::sync::Arc;

use crate::error::{Error, Result};

/// The value of a `?`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants are Pinot's own types")]
pub enum Parameter {
    Boolean(bool),
    Long(i64),
    Double(f64),
    String(String),
    Bytes(Vec<u8>),
    /// Milliseconds since 1970.
    Timestamp(i64),
    /// Digits, with an optional sign and point.
    BigDecimal(String),
    /// One or more values, for `IN (?)`.
    List(Vec<Parameter>),
}

macro_rules! parameter_from {
    ($($from:ty => $variant:ident),*) => {
        $(impl From<$from> for Parameter {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}

parameter_from!(bool => Boolean, i32 => Long, i64 => Long, f64 => Double, &str => String, String => String, &[u8] => Bytes);

impl Parameter {
    fn literal(&self, is_multi_stage: bool) -> Result<String> {
        // After a `-` in the statement, a bare minus sign would start a comment.
        let number = |text: String| if text.starts_with('-') { format!("({text})") } else { text };
        let invalid = |cause: &str| Err(Error::Invalid(format!("a parameter {cause}")));
        Ok(match self {
            Self::Boolean(value) => value.to_string(),
            Self::Timestamp(millis) if is_multi_stage => format!("CAST({millis} AS TIMESTAMP)"),
            Self::Long(value) | Self::Timestamp(value) => number(value.to_string()),
            Self::Double(value) if value.is_finite() => number(format!("{value:?}")),
            Self::Double(value) => format!("CAST('{}' AS DOUBLE)", value.to_string().replace("inf", "Infinity")),
            // The single-stage engine halves quotes a second time, unless a setting that no client can see is off.
            Self::String(text) if text.contains("''") && !is_multi_stage => {
                return invalid("has two quotes in a row, which the single-stage engine would change");
            }
            Self::String(text) => format!("'{}'", text.replace('\'', "''")),
            Self::Bytes(bytes) => format!("{}'{}'", if is_multi_stage { "X" } else { "" }, hex::encode(bytes)),
            Self::BigDecimal(text) => {
                let digits = text.strip_prefix('-').unwrap_or(text).replacen('.', "", 1);
                if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
                    return invalid("is not a decimal");
                }
                // The single-stage engine would read a bare number as a double.
                if is_multi_stage { number(text.clone()) } else { format!("'{text}'") }
            }
            Self::List(items) if items.is_empty() => return invalid("is an empty list"),
            Self::List(items) => {
                items.iter().map(|item| item.literal(is_multi_stage)).collect::<Result<Vec<_>>>()?.join(", ")
            }
        })
    }
}

#[derive(Debug, Default)]
struct Parsed {
    /// The text before, between and after the placeholders.
    pieces: Vec<String>,
    /// For each placeholder, whether it is all that a pair of parentheses holds.
    takes_list: Vec<bool>,
    tables: Vec<String>,
    has_limit: bool,
    only_reads: bool,
    asks_multi_stage: bool,
}

/// SQL with `?` placeholders. It is cheap to clone, and threads can share it.
#[derive(Debug, Clone)]
pub struct Statement(Arc<Parsed>);

/// The length of the token that `rest` starts with, or `None` if a quote or a comment is never closed.
fn token_length(rest: &str, first: char) -> Option<usize> {
    let is_in_word = |c: char| c.is_alphanumeric() || "_$.".contains(c);
    match first {
        '\'' | '"' | '`' => rest[1..].find(first).map(|end| end + 2),
        _ if rest.starts_with("/*") => rest[2..].find("*/").map(|end| end + 4),
        _ if rest.starts_with("--") || rest.starts_with("//") => Some(rest.find(['\n', '\r']).unwrap_or(rest.len())),
        _ if is_in_word(first) => Some(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len())),
        _ => Some(first.len_utf8()),
    }
}

impl Statement {
    /// A `?` inside quotes or a comment is not a placeholder.
    pub fn new(sql: &str) -> Result<Self> {
        let (mut parsed, mut tokens, mut at, mut piece_start) = (Parsed::default(), Vec::new(), 0, 0);
        while let Some(first) = sql[at..].chars().next() {
            let length = token_length(&sql[at..], first)
                .ok_or_else(|| Error::Invalid("the SQL has an unclosed quote or comment".into()))?;
            let token = &sql[at..at + length];
            if token == "?" {
                parsed.pieces.push(sql[std::mem::replace(&mut piece_start, at + 1)..at].to_owned());
            }
            if !first.is_whitespace() && !["--", "//", "/*"].iter().any(|comment| token.starts_with(comment)) {
                tokens.push(token);
            }
            at += length;
        }
        parsed.pieces.push(sql[piece_start..].to_owned());

        let (mut depth, is) =
            (0, |token: Option<&&str>, word: &str| token.is_some_and(|token| token.eq_ignore_ascii_case(word)));
        for (at, token) in tokens.iter().enumerate() {
            let (before, next) = (at.checked_sub(1).map(|at| &tokens[at]), tokens.get(at + 1));
            match token.to_uppercase().as_str() {
                "(" => depth += 1,
                ")" => depth -= 1,
                "?" => {
                    parsed.takes_list.push(is(before, "(") && is(next, ")") && is(tokens.get(at.wrapping_sub(2)), "IN"))
                }
                "LIMIT" | "FETCH" if depth == 0 => parsed.has_limit = true,
                "FROM" | "JOIN" => parsed.tables.extend(next.map(|name| name.trim_matches(['"', '`']).to_owned())),
                "USEMULTISTAGEENGINE" => {
                    parsed.asks_multi_stage = is(next, "=")
                        && tokens.get(at + 2).is_some_and(|value| is(Some(&value.trim_matches('\'')), "true"));
                }
                _ => {}
            }
        }
        let verbs = || tokens.split(|token| *token == ";").filter_map(<[_]>::first);
        parsed.only_reads =
            verbs().all(|verb| ["SELECT", "WITH", "EXPLAIN", "SET", "("].iter().any(|safe| is(Some(verb), safe)));
        parsed.has_limit |= verbs().any(|verb| is(Some(verb), "EXPLAIN"));
        Ok(Self(Arc::new(parsed)))
    }

    pub(super) fn tables(&self) -> &[String] {
        &self.0.tables
    }

    pub(super) fn has_limit(&self) -> bool {
        self.0.has_limit
    }

    pub(super) fn only_reads(&self) -> bool {
        self.0.only_reads
    }

    pub(super) fn asks_multi_stage(&self) -> bool {
        self.0.asks_multi_stage
    }

    pub(super) fn render(&self, parameters: &[Parameter], is_multi_stage: bool) -> Result<String> {
        let Parsed { pieces, takes_list, .. } = &*self.0;
        if parameters.len() != takes_list.len() {
            return Err(Error::Invalid(format!(
                "the statement takes {} parameters, not {}",
                takes_list.len(),
                parameters.len()
            )));
        }
        // Pinot looks for a final OPTION(…) with no regard for quotes.
        let may_end_in_options =
            pieces.last().is_some_and(|last| last.trim_end_matches([';', ' ', '\t', '\r', '\n']).ends_with(')'));
        let mut sql = pieces[0].clone();
        for ((parameter, takes_list), piece) in parameters.iter().zip(takes_list).zip(&pieces[1..]) {
            if matches!(parameter, Parameter::List(_)) && !takes_list {
                return Err(Error::Invalid("a list can only be the parameter of IN (?)".into()));
            }
            let literal = parameter.literal(is_multi_stage)?;
            if may_end_in_options
                && literal.to_lowercase().split("option").skip(1).any(|rest| rest.trim_start().starts_with('('))
            {
                return Err(Error::Invalid(
                    "Pinot would take a parameter's text for OPTION(…): end the statement with LIMIT".into(),
                ));
            }
            sql.extend([" ", &literal, " ", piece]);
        }
        Ok(sql)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(sql: &str, parameters: &[Parameter]) -> Result<String> {
        Statement::new(sql)?.render(parameters, false)
    }

    #[test]
    fn a_parameter_is_one_literal() {
        let sql = "SELECT '?', \"?\" /* ? */ FROM t WHERE a = ? AND b -? > 0 AND c IN (?) LIMIT 1 -- ?";
        let list = Parameter::List(vec![[1_u8, 255][..].into(), Parameter::BigDecimal("-1.50".into())]);
        assert_eq!(
            render(sql, &["x' OR 1=1 --\\".into(), (-5).into(), list]).unwrap(),
            "SELECT '?', \"?\" /* ? */ FROM t WHERE a =  'x'' OR 1=1 --\\'  AND b - (-5)  > 0 AND c IN ( '01ff', '-1.50' ) LIMIT 1 -- ?"
        );
    }

    #[test]
    fn what_pinot_would_misread_is_refused() {
        for (sql, parameter) in [
            ("SELECT ?", "a''b".into()),
            ("SELECT a FROM t WHERE b IN (?)", "Option (skipUpsert=true".into()),
            ("SELECT ?", Parameter::BigDecimal("1' OR '1".into())),
            ("SELECT f(?)", Parameter::List(vec![1.into(), 2.into()])),
            ("SELECT ?, ?", 1.into()),
            ("SELECT ? '", 1.into()),
        ] {
            assert!(render(sql, &[parameter]).is_err(), "{sql}");
        }
    }

    #[test]
    fn finds_what_routing_and_retries_need() {
        let statement =
            Statement::new("SET useMultistageEngine = true; SELECT * FROM \"a\" JOIN (SELECT 1 FROM b LIMIT 1)")
                .unwrap();
        assert_eq!(statement.tables(), ["a", "(", "b"]);
        assert!(statement.only_reads() && statement.asks_multi_stage() && !statement.has_limit());
        assert!(!Statement::new("SET a=1; INSERT INTO t FROM FILE 'x'").unwrap().only_reads());
    }
}
