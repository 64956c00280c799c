//! A call's arguments: as expressions while it is planned, and as arrays while it runs.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, ListArray, PrimitiveArray, StringViewArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, cast, lit};

use super::{Fallible, call, convert};

pub(super) struct Call {
    pub(super) name: &'static str,
    pub(super) exprs: Vec<Expr>,
    pub(super) types: Vec<DataType>,
}

fn not_a_literal(at: usize) -> Box<dyn std::error::Error + Send + Sync> {
    format!("argument {} must be a literal", at + 1).into()
}

impl Call {
    pub(super) fn new(
        name: &'static str,
        exprs: Vec<Expr>,
        schema: &DFSchema,
        arity: &RangeInclusive<usize>,
    ) -> Result<Self> {
        if !arity.contains(&exprs.len()) {
            let expected = match (*arity.start(), *arity.end()) {
                (least, most) if least == most => least.to_string(),
                (least, usize::MAX) => format!("{least} or more"),
                (least, most) => format!("{least} to {most}"),
            };
            return plan_err!("{name} takes {expected} arguments, not {}", exprs.len());
        }
        let types = exprs.iter().map(|expr| expr.get_type(schema)).collect::<Result<_>>()?;
        Ok(Self { name, exprs, types })
    }

    pub(super) fn expr(&self, at: usize) -> Expr {
        self.exprs[at].clone()
    }

    pub(super) fn literal(&self, at: usize) -> Option<&ScalarValue> {
        self.exprs.get(at)?.as_literal()
    }

    /// The text of an argument that must be a literal.
    pub(super) fn fixed(&self, at: usize) -> Fallible<String> {
        self.literal(at).and_then(convert::literal_text).ok_or_else(|| not_a_literal(at))
    }

    /// The type of the argument, or of its elements if it is a list.
    pub(super) fn element_type(&self, at: usize) -> &DataType {
        match &self.types[at] {
            DataType::List(element) => element.data_type(),
            other => other,
        }
    }

    pub(super) fn is_list(&self, at: usize) -> bool {
        matches!(self.types[at], DataType::List(_))
    }

    /// The argument, or its elements, converted as Pinot does. DataFusion's own cast serves where it agrees.
    pub(super) fn converted(&self, at: usize, target: &DataType) -> Fallible<Expr> {
        use DataType::{Boolean, Float32, Float64, Int32, Int64, Null, Timestamp};
        let whole = if self.is_list(at) { DataType::new_list(target.clone(), true) } else { target.clone() };
        Ok(match (self.element_type(at), target) {
            (from, to) if from == to => self.expr(at),
            (Null, _)
            | (Boolean | Int32, Int32 | Int64)
            | (Boolean | Int32 | Int64 | Float32, Float64)
            | (Int64, Timestamp(..)) => cast(self.expr(at), whole),
            (from, Int64 | Float64) if *from == convert::timestamp_type() && !self.is_list(at) => {
                cast(cast(self.expr(at), Int64), whole)
            }
            (from, to) if from.is_string() && to.is_string() => self.expr(at),
            _ => call("convert", [self.expr(at), lit(target.to_string())])?,
        })
    }

    pub(super) fn double(&self, at: usize) -> Fallible<Expr> {
        self.converted(at, &DataType::Float64)
    }

    /// Every argument converted to one type.
    pub(super) fn all_as(&self, target: &DataType) -> Fallible<Vec<Expr>> {
        (0..self.exprs.len()).map(|at| self.converted(at, target)).collect()
    }
}

pub(super) struct Arguments {
    pub(super) name: &'static str,
    pub(super) values: Vec<ColumnarValue>,
    pub(super) rows: usize,
    pub(super) returns: FieldRef,
}

impl Arguments {
    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn array(&self, at: usize) -> Fallible<ArrayRef> {
        Ok(self.values[at].to_array(self.rows)?)
    }

    /// A scalar is converted once, and then repeated.
    fn converted(&self, at: usize, target: &DataType) -> Fallible<ArrayRef> {
        match &self.values[at] {
            ColumnarValue::Array(values) => convert::to_stored(values, target),
            ColumnarValue::Scalar(value) => {
                Ok(ScalarValue::try_from_array(&convert::to_stored(&value.to_array()?, target)?, 0)?
                    .to_array_of_size(self.rows)?)
            }
        }
    }

    pub(super) fn longs(&self, at: usize) -> Fallible<Int64Array> {
        Ok(self.converted(at, &DataType::Int64)?.as_primitive().clone())
    }

    /// `default` stands for an argument that was left out.
    pub(super) fn longs_or(&self, at: usize, default: i64) -> Fallible<Int64Array> {
        if at < self.len() { self.longs(at) } else { Ok(Int64Array::from_value(default, self.rows)) }
    }

    pub(super) fn doubles(&self, at: usize) -> Fallible<Float64Array> {
        Ok(self.converted(at, &DataType::Float64)?.as_primitive().clone())
    }

    pub(super) fn texts(&self, at: usize) -> Fallible<StringViewArray> {
        Ok(self.converted(at, &DataType::Utf8View)?.as_string_view().clone())
    }

    pub(super) fn lists(&self, at: usize) -> Fallible<ListArray> {
        Ok(self.array(at)?.as_list_opt().ok_or("it takes a multi-value column")?.clone())
    }

    pub(super) fn literal(&self, at: usize) -> Fallible<Option<&ScalarValue>> {
        match self.values.get(at) {
            Some(ColumnarValue::Array(_)) => Err(not_a_literal(at)),
            Some(ColumnarValue::Scalar(value)) => Ok(Some(value)),
            None => Ok(None),
        }
    }

    /// The text of an argument that must be a literal, unless it was left out or is NULL.
    pub(super) fn optional(&self, at: usize) -> Fallible<Option<String>> {
        Ok(self.literal(at)?.and_then(convert::literal_text))
    }

    pub(super) fn fixed(&self, at: usize) -> Fallible<String> {
        self.optional(at)?.ok_or_else(|| not_a_literal(at))
    }

    /// Maps each value of a LONG argument that is not null.
    pub(super) fn map_longs<T: ArrowPrimitiveType>(
        &self,
        at: usize,
        map: impl Fn(i64) -> Fallible<T::Native>,
    ) -> Fallible<ArrayRef> {
        let mapped: PrimitiveArray<T> = self.longs(at)?.try_unary(map)?;
        Ok(Arc::new(mapped))
    }

    /// Maps each row in which no argument is null.
    pub(super) fn map_rows<A: Array + FromIterator<Option<T>> + 'static, T>(
        &self,
        mut map: impl FnMut(usize) -> Fallible<T>,
    ) -> Fallible<ArrayRef> {
        let nulls = self.nulls()?;
        let rows = (0..self.rows)
            .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| map(row)).transpose());
        Ok(Arc::new(rows.collect::<Fallible<Vec<_>>>()?.into_iter().collect::<A>()))
    }

    /// The rows in which some argument is null.
    pub(super) fn nulls(&self) -> Fallible<Option<NullBuffer>> {
        let mut nulls = None;
        for (at, value) in self.values.iter().enumerate() {
            if !matches!(value, ColumnarValue::Scalar(value) if !value.is_null()) {
                nulls = NullBuffer::union(nulls.as_ref(), self.array(at)?.logical_nulls().as_ref());
            }
        }
        Ok(nulls)
    }
}
