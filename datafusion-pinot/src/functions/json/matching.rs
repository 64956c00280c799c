//! `JSON_MATCH`, as Pinot's JSON index answers it with its default settings.
//!
//! The index flattens a document into records: one for each element of an array, and one for each combination of an
//! object's fields. A document matches if one record meets the whole filter. Here a record is only the set of the
//! filter's tests that it passes.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Bound;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use pinot_segment::java_text;

use super::path::{MAX_DEPTH, Step, document, elements, members, string};
use super::plain;
use crate::functions::convert::parse_float;
use crate::functions::patterns::{self, Case, JavaRegex};
use crate::functions::{Fallible, canonical};

/// Pinot cannot index a document with this many records.
const MAX_RECORDS: usize = 100_000;

type Record = u128;

pub(super) struct Literal {
    text: String,
    number: Option<f64>,
}

pub(super) enum Test {
    In(Vec<String>, bool),
    Range(Bound<Literal>, Bound<Literal>),
    Matches(Box<JavaRegex>),
    Exists,
}

pub(super) enum Node {
    Test(usize),
    And(Box<Node>, Box<Node>),
    Or(Box<Node>, Box<Node>),
}

pub(super) struct Filter {
    /// Each with its path, less the `$`.
    pub(super) tests: Vec<(String, Test)>,
    pub(super) root: Node,
    /// Whether it is a lone `IS NULL`, which holds if no record has the path.
    pub(super) is_negated: bool,
    /// The path of a filter that is one test and enters no array, and so needs no records.
    lone_path: Option<Vec<Step>>,
}

/// A number as the index spells it.
fn number_text(json: &str) -> Cow<'_, str> {
    let fraction = json.contains(['.', 'e', 'E']).then(|| json.parse::<f64>().ok()).flatten();
    fraction.map_or(json.into(), |number| java_text(number).into())
}

fn value_text(json: &str) -> Cow<'_, str> {
    string(json).unwrap_or_else(|| number_text(json))
}

fn literal(expr: &Expr) -> Fallible<Literal> {
    let number = |text: String| Literal { number: text.parse().ok(), text: number_text(&text).into_owned() };
    match expr {
        Expr::Value(value) => match &value.value {
            Value::Number(text, _) => Ok(number(text.clone())),
            Value::SingleQuotedString(text) => Ok(Literal { text: text.clone(), number: None }),
            Value::Boolean(value) => Ok(Literal { text: value.to_string(), number: None }),
            _ => Err(format!("{expr} cannot be compared with").into()),
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Ok(number(format!("-{expr}"))),
        _ => Err(format!("{expr} is not a literal").into()),
    }
}

impl Test {
    pub(super) fn passes(&self, value: &str) -> Fallible<bool> {
        let order = |literal: &Literal| match literal.number {
            Some(number) => parse_float::<f64>(value).map(|value| value.total_cmp(&number)),
            None => Ok(value.encode_utf16().cmp(literal.text.encode_utf16())),
        };
        let is_within = |bound: &Bound<Literal>, inside: Ordering| match bound {
            Bound::Included(literal) => order(literal).map(|order| order != inside.reverse()),
            Bound::Excluded(literal) => order(literal).map(|order| order == inside),
            Bound::Unbounded => Ok(true),
        };
        Ok(match self {
            Self::In(texts, negated) => texts.iter().any(|text| text == value) != *negated,
            Self::Range(low, high) => is_within(low, Ordering::Greater)? && is_within(high, Ordering::Less)?,
            Self::Matches(regex) => regex.is_match(value)?,
            Self::Exists => true,
        })
    }
}

impl Node {
    fn holds(&self, record: Record) -> bool {
        match self {
            Self::Test(test) => record >> test & 1 == 1,
            Self::And(left, right) => left.holds(record) && right.holds(record),
            Self::Or(left, right) => left.holds(record) || right.holds(record),
        }
    }
}

impl Filter {
    pub(super) fn new(text: &str) -> Fallible<Self> {
        let mut parser = Parser::new(&GenericDialect).try_with_sql(text)?;
        let mut expr = parser.parse_expr()?;
        parser.expect_token(&Token::EOF)?;
        while let Expr::Nested(inner) = expr {
            expr = *inner;
        }
        let mut filter = Self {
            tests: Vec::new(),
            root: Node::Test(0),
            lone_path: None,
            is_negated: matches!(expr, Expr::IsNull(_)),
        };
        filter.root = match &expr {
            Expr::IsNull(path) => filter.test(path, Test::Exists)?,
            other => filter.node(other, 0)?,
        };
        if let [(path, _)] = filter.tests.as_slice() {
            let fields = path.strip_prefix('.').filter(|path| !path.contains('['));
            filter.lone_path = fields.map(|path| path.split('.').map(|name| Step::Field(name.to_owned())).collect());
        }
        Ok(filter)
    }

    fn test(&mut self, path: &Expr, test: Test) -> Fallible<Node> {
        let name = match path {
            Expr::Identifier(name) => name.value.clone(),
            Expr::CompoundIdentifier(_) => path.to_string(),
            _ => return Err(format!("{path} is not a path in double quotes").into()),
        };
        self.tests.push((name.strip_prefix('$').map_or_else(|| format!(".{name}"), str::to_owned), test));
        Ok(Node::Test(self.tests.len() - 1))
    }

    fn node(&mut self, expr: &Expr, depth: u32) -> Fallible<Node> {
        use BinaryOperator::*;
        if self.tests.len().max(depth as usize) >= Record::BITS as usize {
            return Err(format!("the filter has more than {} conditions", Record::BITS).into());
        }
        let unsupported = || format!("the filter cannot have {expr}").into();
        let whole = |pattern: &str, case| JavaRegex::whole(pattern, case).map(|regex| Test::Matches(Box::new(regex)));
        match expr {
            Expr::Nested(inner) => self.node(inner, depth),
            Expr::BinaryOp { left, op: op @ (And | Or), right } => {
                let (left, right) = (self.node(left, depth + 1)?.into(), self.node(right, depth + 1)?.into());
                Ok(if *op == And { Node::And(left, right) } else { Node::Or(left, right) })
            }
            Expr::BinaryOp { left, op, right } => {
                let value = literal(right)?;
                let test = match op {
                    Eq | NotEq => Test::In(vec![value.text], *op == NotEq),
                    Gt => Test::Range(Bound::Excluded(value), Bound::Unbounded),
                    GtEq => Test::Range(Bound::Included(value), Bound::Unbounded),
                    Lt => Test::Range(Bound::Unbounded, Bound::Excluded(value)),
                    LtEq => Test::Range(Bound::Unbounded, Bound::Included(value)),
                    _ => return Err(unsupported()),
                };
                self.test(left, test)
            }
            Expr::InList { expr, list, negated } => self.test(
                expr,
                Test::In(list.iter().map(|item| Ok(literal(item)?.text)).collect::<Fallible<_>>()?, *negated),
            ),
            Expr::Between { expr, negated: false, low, high } => {
                let low = literal(low)?;
                let mut high = literal(high)?;
                // The lower bound decides whether both are numbers.
                high.number = low.number.map(|_| parse_float(&high.text)).transpose()?;
                self.test(expr, Test::Range(Bound::Included(low), Bound::Included(high)))
            }
            Expr::IsNotNull(path) => self.test(path, Test::Exists),
            Expr::Identifier(_) => self.test(expr, Test::In(vec!["true".into()], false)),
            Expr::Like { negated: false, expr, pattern, .. } => {
                self.test(expr, whole(&patterns::like(&literal(pattern)?.text)?, Case::Ignored)?)
            }
            Expr::Function(call) if canonical(&call.name.to_string()) == "regexplike" => {
                use {FunctionArg::Unnamed, FunctionArgExpr::Expr as Plain};
                let FunctionArguments::List(list) = &call.args else { return Err(unsupported()) };
                let [Unnamed(Plain(path)), Unnamed(Plain(regex))] = list.args.as_slice() else {
                    return Err(unsupported());
                };
                self.test(path, whole(&literal(regex)?.text, Case::Respected)?)
            }
            _ => Err(unsupported()),
        }
    }

    /// The distinct records of `json`. `open` has the tests that can still apply, each with the rest of its path.
    fn records(&self, json: &str, open: &[(usize, &str)], depth: usize) -> Fallible<Vec<Record>> {
        let mut records = vec![0];
        if open.is_empty() || json == "null" {
            return Ok(records);
        }
        if depth > MAX_DEPTH {
            return Err("a document is nested too deeply".into());
        }
        if let Some(elements) = elements(json) {
            for (index, element) in elements.into_iter().enumerate() {
                let inner = open.iter().filter_map(|&(test, path)| {
                    let (wanted, rest) = path.strip_prefix('[')?.split_once(']')?;
                    (wanted == "*" || wanted.parse() == Ok(index)).then_some((test, rest))
                });
                records.extend(self.records(element, &inner.collect::<Vec<_>>(), depth + 1)?);
            }
        } else if json.starts_with('{') {
            let mut fields = Vec::new();
            members(json, |key, value| {
                let inner = open.iter().filter_map(|&(test, path)| {
                    let rest = path.strip_prefix('.')?.strip_prefix(key)?;
                    (rest.is_empty() || rest.starts_with(['.', '['])).then_some((test, rest))
                });
                fields.extend(Some((value, inner.collect::<Vec<_>>())).filter(|(_, inner)| !inner.is_empty()));
            });
            for (value, inner) in fields {
                let own = self.records(value, &inner, depth + 1)?;
                if records.len() * own.len() >= MAX_RECORDS {
                    return Err(format!("a document flattens to {MAX_RECORDS} records or more").into());
                }
                records = records.iter().flat_map(|record| own.iter().map(move |other| record | other)).collect();
            }
        } else {
            let text = value_text(json);
            for &(test, _) in open.iter().filter(|(_, path)| path.is_empty()) {
                records[0] |= Record::from(self.tests[test].1.passes(&text)?) << test;
            }
        }
        records.sort_unstable();
        records.dedup();
        Ok(records)
    }

    pub(super) fn matches(&self, text: &str) -> Fallible<bool> {
        if let Some(found) = self.lone_path.as_ref().and_then(|steps| plain::find(steps, text)) {
            let value = found.filter(|json| *json != "null" && !json.starts_with(['{', '[']));
            return Ok(value.map_or(Ok(false), |json| self.tests[0].1.passes(&value_text(json)))? != self.is_negated);
        }
        let open: Vec<_> = self.tests.iter().map(|(path, _)| path.as_str()).enumerate().collect();
        let records = self.records(document(text).unwrap_or("null"), &open, 0)?;
        Ok(records.into_iter().any(|record| self.root.holds(record)) != self.is_negated)
    }
}
