use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, IsNotNullExpr};

use super::inspect::collect_columns;
use super::{as_column, can_fail, dictionary_column, substitute};
use crate::functions::json::IndexedMatch;

/// An expression over its own short list of arguments.
#[derive(Debug, Clone)]
pub(crate) struct Function {
    expr: PhysicalExprRef,
    arguments: SchemaRef,
}

impl Function {
    /// `expr` as a function of the only column that it reads.
    pub(crate) fn of_column(expr: &PhysicalExprRef, field: &FieldRef) -> Result<Self> {
        let expr = substitute(expr, |_| Arc::new(Column::new(field.name(), 0)))?;
        Ok(Self { expr, arguments: Arc::new(Schema::new([Arc::clone(field)])) })
    }

    pub(crate) fn call(&self, arguments: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.arguments), arguments, &options)?;
        self.expr.evaluate(&batch)?.into_array_of_size(rows)
    }

    pub(crate) fn apply(&self, argument: ArrayRef) -> Result<ArrayRef> {
        let rows = argument.len();
        self.call(vec![argument], rows)
    }
}

#[derive(Debug)]
pub(super) enum Step {
    Column(usize),
    /// `IS NOT NULL` of a table column, which is how `COUNT(column)` runs. It needs none of the values.
    HasValue(usize),
    /// A function of one table column, which a dictionary lets run once for each entry.
    OfColumn(usize, Function),
    /// `JSON_MATCH` of a table column. The function serves the segments that have no index.
    Match(IndexedMatch, Function),
    /// A function of earlier steps.
    OfSteps(Vec<usize>, Function),
}

/// Expressions over the table's columns, as steps that each run once for a block however many expressions share them.
#[derive(Debug, Default)]
pub(crate) struct Program {
    pub(super) steps: Vec<Step>,
    pub(super) outputs: Vec<usize>,
}

impl Program {
    pub(crate) fn new<'a>(exprs: impl IntoIterator<Item = &'a PhysicalExprRef>, schema: &Schema) -> Result<Self> {
        let mut builder = Builder { schema, known: foldhash::HashMap::default(), program: Self::default() };
        for expr in exprs {
            let step = builder.step(expr)?;
            builder.program.outputs.push(step);
        }
        Ok(builder.program)
    }
}

struct Builder<'a> {
    schema: &'a Schema,
    known: foldhash::HashMap<PhysicalExprRef, usize>,
    program: Program,
}

impl Builder<'_> {
    fn step(&mut self, expr: &PhysicalExprRef) -> Result<usize> {
        if let Some(&step) = self.known.get(expr) {
            return Ok(step);
        }
        let step = match (as_column(expr), dictionary_column(expr)) {
            (Some(column), _) => Step::Column(column),
            (None, Some(column))
                if expr.downcast_ref::<IsNotNullExpr>().and_then(|test| as_column(test.arg())).is_some() =>
            {
                Step::HasValue(column)
            }
            (None, Some(column)) => Step::OfColumn(column, Function::of_column(expr, &self.schema.fields()[column])?),
            (None, None) if let Some(call) = IndexedMatch::of(expr) => {
                let function = Function::of_column(expr, &self.schema.fields()[call.column])?;
                Step::Match(call, function)
            }
            (None, None) => {
                let (mut steps, mut fields) = (Vec::new(), Vec::new());
                let expr = self.with_operands_as_steps(expr, true, &mut steps, &mut fields)?;
                Step::OfSteps(steps, Function { expr, arguments: Arc::new(Schema::new(fields)) })
            }
        };
        self.program.steps.push(step);
        self.known.insert(Arc::clone(expr), self.program.steps.len() - 1);
        Ok(self.program.steps.len() - 1)
    }

    /// An operand becomes a step, and so runs on every row, only if it would anyway, cannot fail, or may use an index.
    fn with_operands_as_steps(
        &mut self,
        expr: &PhysicalExprRef,
        runs_on_every_row: bool,
        steps: &mut Vec<usize>,
        fields: &mut Vec<FieldRef>,
    ) -> Result<PhysicalExprRef> {
        let is_strict = expr.is::<CastExpr>()
            || expr
                .downcast_ref::<BinaryExpr>()
                .is_some_and(|binary| !matches!(binary.op(), Operator::And | Operator::Or));
        let runs_on_every_row = runs_on_every_row && is_strict;
        let mut operands = Vec::new();
        for operand in expr.children() {
            let mut columns = Vec::new();
            collect_columns(operand, &mut columns);
            operands.push(if columns.is_empty() {
                Arc::clone(operand)
            } else if runs_on_every_row || !can_fail(operand, self.schema) || IndexedMatch::of(operand).is_some() {
                steps.push(self.step(operand)?);
                let field = operand.return_field(self.schema)?.as_ref().clone().with_nullable(true);
                let argument = Column::new(field.name(), fields.len());
                fields.push(Arc::new(field));
                Arc::new(argument)
            } else {
                self.with_operands_as_steps(operand, false, steps, fields)?
            });
        }
        if operands.is_empty() { Ok(Arc::clone(expr)) } else { Arc::clone(expr).with_new_children(operands) }
    }
}
