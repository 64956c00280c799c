//! Finds the shape of a predicate, once for a query.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_nested::array_has::ArrayHas;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NotExpr};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, conjunction, split_conjunction};
use pinot_segment::{Key, ValueSet};

use super::pattern::TextPattern;
use crate::expr::{Program, as_column, as_literal, can_fail, only_column, unwrap_cast};
use crate::functions::is_call_of;
use crate::snapshot::Snapshot;

/// Selects the rows for which an expression is true. NULL and false are alike here, so NOT stays inside the leaves.
#[derive(Debug)]
pub(crate) enum Predicate {
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    Leaf(Arc<Leaf>),
}

#[derive(Debug)]
pub(crate) struct Leaf {
    pub(super) expr: PhysicalExprRef,
    /// The column that the expression reads, if there is exactly one.
    pub(super) column: Option<usize>,
    pub(super) shape: Option<Shape>,
    pub(super) listing: Option<Listing>,
    pub(super) can_fail: bool,
    program: OnceLock<Arc<Program>>,
}

/// The number of values that pass a test, or that fail it, if they are few enough to list.
#[derive(Debug, Clone, Copy)]
pub(super) enum Listing {
    Only(usize),
    AllBut(usize),
}

impl Listing {
    fn of(shape: &Shape) -> Option<Self> {
        let Test::In(set) = &shape.test else { return None };
        let only = set.points().map(|points| Self::Only(points.len()));
        only.or_else(|| set.clone().complement().points().map(|points| Self::AllBut(points.len())))
    }
}

/// A test of one column that runs on stored ids or bytes.
#[derive(Debug)]
pub(super) struct Shape {
    pub(super) test: Test,
    /// Whether the rows that pass are those that fail `test`.
    pub(super) negated: bool,
    /// The result for a null row.
    pub(super) on_null: Option<bool>,
}

#[derive(Debug)]
pub(super) enum Test {
    /// The value, or any element of a list, is in the set. Only a test of a list is ever negated.
    In(ValueSet),
    /// The row is null. No stored value passes.
    IsNull,
    Matches(Box<TextPattern>),
}

impl Leaf {
    pub(super) fn program(&self, schema: &Schema) -> Result<&Arc<Program>> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let program = Arc::new(Program::new([&self.expr], schema)?);
        Ok(self.program.get_or_init(|| program))
    }
}

impl Predicate {
    /// The conjunction of `exprs`, which are over the table's schema.
    pub(crate) fn new<'a>(exprs: impl IntoIterator<Item = &'a PhysicalExprRef>, snapshot: &Snapshot) -> Self {
        let mut conjuncts: Vec<Self> = Vec::new();
        for expr in exprs.into_iter().flat_map(split_conjunction).filter(|expr| as_literal(expr) != Some(&true.into()))
        {
            let conjunct = Self::of(expr, snapshot);
            // Two bounds on one column become one interval.
            let partner = conjunct
                .set_column(snapshot)
                .and_then(|column| conjuncts.iter_mut().find(|other| other.set_column(snapshot) == Some(column)));
            match (partner, &conjunct) {
                (Some(Self::Leaf(earlier)), Self::Leaf(leaf)) => {
                    *earlier = leaf_of(&conjunction([Arc::clone(&earlier.expr), Arc::clone(&leaf.expr)]), snapshot);
                }
                _ => conjuncts.push(conjunct),
            }
        }
        Self::And(conjuncts)
    }

    fn of(expr: &PhysicalExprRef, snapshot: &Snapshot) -> Self {
        let leaf = leaf_of(expr, snapshot);
        match expr.downcast_ref::<BinaryExpr>().filter(|_| leaf.shape.is_none()) {
            Some(both) if *both.op() == Operator::And => Self::new([expr], snapshot),
            Some(either) if *either.op() == Operator::Or => {
                let parts = [either.left(), either.right()].map(|part| Self::of(part, snapshot));
                Self::Or(
                    parts
                        .into_iter()
                        .flat_map(|part| if let Self::Or(parts) = part { parts } else { vec![part] })
                        .collect(),
                )
            }
            _ => Self::Leaf(leaf),
        }
    }

    /// Adds, for each OR whose every branch tests one column against a set, the test of their union.
    ///
    /// A sort's hint is `a > 1 OR (a = 1 AND b > 2) OR …`. With `a >= 1` beside it, few rows reach the OR.
    pub(crate) fn with_implied_sets(self, snapshot: &Snapshot) -> Self {
        let Self::And(mut conjuncts) = self else { return self };
        let test_of = |branch: &Self, column: Option<usize>| {
            branch.conjuncts().iter().find_map(|part| match part {
                Self::Leaf(leaf) if leaf.shape.is_some() && (column.is_none() || leaf.column == column) => {
                    Some(Arc::clone(leaf))
                }
                _ => None,
            })
        };
        let implied = conjuncts.iter().filter_map(|conjunct| {
            let Self::Or(branches) = conjunct else { return None };
            let column = test_of(branches.first()?, None)?.column;
            let tests = branches
                .iter()
                .map(|branch| Some(Arc::clone(&test_of(branch, column)?.expr)))
                .collect::<Option<Vec<_>>>()?;
            let union = tests.into_iter().reduce(|left, right| Arc::new(BinaryExpr::new(left, Operator::Or, right)))?;
            Some(leaf_of(&union, snapshot)).filter(|leaf| leaf.shape.is_some()).map(Self::Leaf)
        });
        conjuncts.extend(implied.collect::<Vec<_>>());
        Self::And(conjuncts)
    }

    fn set_column(&self, snapshot: &Snapshot) -> Option<usize> {
        let Self::Leaf(leaf) = self else { return None };
        leaf.column.filter(|&column| {
            matches!(leaf.shape, Some(Shape { test: Test::In(_), .. })) && snapshot.columns[column].is_single_value
        })
    }

    /// The predicates that a row must all pass.
    pub(crate) fn conjuncts(&self) -> &[Self] {
        match self {
            Self::And(conjuncts) => conjuncts,
            other => std::slice::from_ref(other),
        }
    }

    /// The column and the values that pass, if this tests one single-value column against a set.
    pub(crate) fn as_set(&self) -> Option<(usize, &ValueSet)> {
        match self {
            Self::Leaf(leaf) => match &leaf.shape {
                Some(Shape { test: Test::In(set), negated: false, .. }) => Some((leaf.column?, set)),
                _ => None,
            },
            _ => None,
        }
    }
}

fn leaf_of(expr: &PhysicalExprRef, snapshot: &Snapshot) -> Arc<Leaf> {
    let column = only_column(expr);
    let shape = column.and_then(|column| {
        let data_type = snapshot.schema.field(column).data_type();
        Shaper { data_type, has_keys: snapshot.columns[column].data_type.has_keys() }.shape(expr)
    });
    let can_fail = shape.is_none() && can_fail(expr, &snapshot.schema);
    let listing = shape.as_ref().and_then(Listing::of);
    Arc::new(Leaf { expr: Arc::clone(expr), column, shape, listing, can_fail, program: OnceLock::new() })
}

/// Recognises the tests of one column.
struct Shaper<'a> {
    data_type: &'a DataType,
    has_keys: bool,
}

impl Shape {
    fn of(test: Test) -> Self {
        Self { test, negated: false, on_null: None }
    }
}

impl Shaper<'_> {
    fn shape(&self, expr: &PhysicalExprRef) -> Option<Shape> {
        if as_column(expr).is_some() {
            return Some(Shape::of(Test::In(ValueSet::of([Key::from(1)]))));
        }
        if let Some(not) = expr.downcast_ref::<NotExpr>() {
            return Some(self.negate(self.shape(not.arg())?, true));
        }
        let null_test = |argument, is_null| {
            as_column(argument)
                .map(|_| self.negate(Shape { test: Test::IsNull, negated: false, on_null: Some(true) }, is_null))
        };
        if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            return null_test(test.arg(), false);
        }
        if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            return null_test(test.arg(), true);
        }
        if let Some(list) = expr.downcast_ref::<InListExpr>() {
            as_column(list.expr())?;
            let keys = list.list().iter().map(|item| self.key(item, self.data_type)).collect::<Option<Vec<_>>>()?;
            return Some(self.negate(Shape::of(Test::In(ValueSet::of(keys))), list.negated()));
        }
        if let Some(like) = expr.downcast_ref::<LikeExpr>().filter(|like| !like.case_insensitive()) {
            let pattern = self.pattern(like.expr(), like.pattern())?;
            let test = match pattern.strip_suffix('%').filter(|prefix| !prefix.contains(['%', '_', '\\'])) {
                Some(prefix) => Test::In(ValueSet::with_prefix(prefix)),
                None => Test::Matches(Box::new(TextPattern::like(pattern)?)),
            };
            return Some(self.negate(Shape::of(test), like.negated()));
        }
        if let Some(call) = ScalarFunctionExpr::try_downcast_func::<ArrayHas>(expr.as_ref()) {
            let ([list, needle], DataType::List(element)) = (call.args(), self.data_type) else { return None };
            as_column(list)?;
            return Some(Shape::of(Test::In(ValueSet::of([self.key(needle, element.data_type())?]))));
        }
        if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            return self.any_between(call).map(|set| Shape::of(Test::In(set)));
        }
        self.binary(expr.downcast_ref::<BinaryExpr>()?)
    }

    fn any_between(&self, call: &ScalarFunctionExpr) -> Option<ValueSet> {
        let ([list, low, has_low, high, has_high], DataType::List(element)) = (call.args(), self.data_type) else {
            return None;
        };
        as_column(list).filter(|_| self.has_keys && is_call_of(call, "anybetween"))?;
        let from = |bound, starts_at_it: bool| {
            let key = self.key(bound, element.data_type())?;
            Some(ValueSet::at_least(if starts_at_it { key } else { key.successor() }))
        };
        let (is_open, is_true) = (
            |bound| as_literal(bound).is_some_and(ScalarValue::is_null),
            |flag| as_literal(flag) == Some(&true.into()),
        );
        let above = if is_open(low) { ValueSet::empty().complement() } else { from(low, is_true(has_low))? };
        let beyond = if is_open(high) { ValueSet::empty() } else { from(high, !is_true(has_high))? };
        Some(above.intersection(&beyond.complement()))
    }

    fn binary(&self, binary: &BinaryExpr) -> Option<Shape> {
        let (left, right) = (binary.left(), binary.right());
        let operator = match *binary.op() {
            operator @ (Operator::And | Operator::Or) => {
                return self.combine(self.shape(left)?, self.shape(right)?, operator == Operator::Or);
            }
            operator @ (Operator::RegexMatch | Operator::RegexNotMatch) => {
                let test = Test::Matches(Box::new(TextPattern::regex(self.pattern(left, right)?)?));
                return Some(self.negate(Shape::of(test), operator == Operator::RegexNotMatch));
            }
            operator => operator,
        };
        let (key, operator) = match (as_column(left), as_column(right)) {
            (Some(_), None) => (self.key(right, self.data_type)?, operator),
            (None, Some(_)) => (self.key(left, self.data_type)?, operator.swap()?),
            _ => return None,
        };
        let set = match operator {
            Operator::Eq => ValueSet::of([key]),
            Operator::NotEq => ValueSet::of([key]).complement(),
            Operator::GtEq => ValueSet::at_least(key),
            Operator::Lt => ValueSet::at_least(key).complement(),
            Operator::Gt => ValueSet::at_least(key.successor()),
            Operator::LtEq => ValueSet::at_least(key.successor()).complement(),
            _ => return None,
        };
        Some(Shape::of(Test::In(set)))
    }

    fn negate(&self, shape: Shape, negate: bool) -> Shape {
        let on_null = shape.on_null.map(|result| result != negate);
        match shape.test {
            Test::In(set) if negate && !self.data_type.is_nested() => {
                Shape { test: Test::In(set.complement()), negated: false, on_null }
            }
            test => Shape { test, negated: shape.negated != negate, on_null },
        }
    }

    /// AND or OR of two sets, in three-valued logic.
    fn combine(&self, left: Shape, right: Shape, is_or: bool) -> Option<Shape> {
        let on_null = match (left.on_null, right.on_null) {
            (Some(result), _) | (_, Some(result)) if result == is_or => Some(result),
            (Some(result), Some(_)) => Some(result),
            _ => None,
        };
        let [left, right] = [left, right].map(|shape| match (shape.test, shape.negated) {
            (Test::In(set), false) => Some(set),
            (Test::IsNull, false) => Some(ValueSet::empty()),
            (Test::IsNull, true) => Some(ValueSet::empty().complement()),
            _ => None,
        });
        // Two elements of a list can each meet one side of an AND.
        let set = match is_or {
            _ if !self.has_keys => return None,
            true if !self.data_type.is_nested() || on_null.is_none() => left?.union(right?),
            false if !self.data_type.is_nested() => left?.intersection(&right?),
            _ => return None,
        };
        Some(Shape { test: Test::In(set), negated: false, on_null })
    }

    fn pattern<'e>(&self, column: &PhysicalExprRef, pattern: &'e PhysicalExprRef) -> Option<&'e str> {
        as_column(column).filter(|_| self.has_keys && self.data_type.is_string())?;
        as_literal(pattern)?.try_as_str()?
    }

    /// The key of a literal that is not NULL and has the column's own type.
    fn key(&self, literal: &PhysicalExprRef, data_type: &DataType) -> Option<Key> {
        // Text is the same in each of its types, and a caller's own filter may not have been simplified.
        let literal = Some(unwrap_cast(literal))
            .filter(|inner| {
                as_literal(inner).is_some_and(|value| value.data_type().is_string()) && data_type.is_string()
            })
            .unwrap_or(literal);
        let value = as_literal(literal).filter(|_| self.has_keys)?;
        match value {
            _ if data_type.is_string() => Some(Key::Bytes(value.try_as_str()??.into())),
            _ if value.data_type() != *data_type => None,
            ScalarValue::Boolean(Some(value)) => Some(i64::from(*value).into()),
            ScalarValue::Int32(Some(value)) => Some(i64::from(*value).into()),
            ScalarValue::Int64(Some(value)) | ScalarValue::TimestampMillisecond(Some(value), _) => {
                Some((*value).into())
            }
            ScalarValue::Float32(Some(value)) => Some(f64::from(*value).into()),
            ScalarValue::Float64(Some(value)) => Some((*value).into()),
            ScalarValue::Binary(Some(value)) => Some(Key::Bytes(value.clone())),
            _ => None,
        }
    }
}
