//! The aggregates that DataFusion has no equal of.

use std::sync::{Arc, LazyLock};

use bigdecimal::{BigDecimal, RoundingMode};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array};
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, plan_datafusion_err};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature};

use crate::expr::as_literal;
use crate::functions::convert::{decimal_text, literal_text, parse_decimal, to_stored};
use crate::functions::scalar::any_arguments;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Summary {
    /// Of doubles or lists of them, and a percentage.
    Percentile,
    /// Of doubles, and how to settle a tie.
    Mode,
    /// Of numbers, with an optional precision and scale.
    ExactSum,
    /// Of lists.
    DistinctElements,
    /// Of values and their times.
    Earliest,
    Latest,
}

static FUNCTIONS: LazyLock<[Arc<AggregateUDF>; 6]> = LazyLock::new(|| {
    use Summary::*;
    [Percentile, Mode, ExactSum, DistinctElements, Earliest, Latest].map(|summary| Arc::new(summary.into()))
});

pub(super) fn all() -> impl Iterator<Item = Arc<AggregateUDF>> {
    FUNCTIONS.iter().cloned()
}

impl Summary {
    pub(super) fn call(self, arguments: impl Into<Vec<Expr>>) -> Expr {
        FUNCTIONS[self as usize].call(arguments.into())
    }
}

fn element_field(list: &FieldRef) -> FieldRef {
    if let DataType::List(element) = list.data_type() { Arc::clone(element) } else { Arc::clone(list) }
}

impl AggregateUDFImpl for Summary {
    fn name(&self) -> &str {
        match self {
            Self::Percentile => "pinot_percentile",
            Self::Mode => "pinot_mode",
            Self::ExactSum => "pinot_exact_sum",
            Self::DistinctElements => "pinot_distinct_elements",
            Self::Earliest => "pinot_earliest",
            Self::Latest => "pinot_latest",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(any_arguments);
        &SIGNATURE
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        use DataType::{Float64, Int64, List};
        match (self, types) {
            (Self::Percentile | Self::Mode, [values, _])
                if *values == Float64 || *values == DataType::new_list(Float64, true) =>
            {
                Ok(Float64)
            }
            (Self::ExactSum, [_, ..]) => Ok(DataType::Utf8View),
            (Self::DistinctElements, [List(_)]) => Ok(Int64),
            (Self::Earliest | Self::Latest, [values, Int64]) => Ok(values.clone()),
            _ => Err(plan_datafusion_err!("{} does not take {types:?}", self.name())),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, given: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let types = match self {
            Self::Percentile | Self::Mode => vec![DataType::new_list(DataType::Float64, true)],
            Self::ExactSum => vec![DataType::Utf8View],
            Self::Earliest | Self::Latest => vec![given.return_field.data_type().clone(), DataType::Int64],
            Self::DistinctElements => {
                let input_fields = &[element_field(&given.input_fields[0])];
                return count_udaf().state_fields(StateFieldsArgs { input_fields, is_distinct: true, ..given });
            }
        };
        let field = |(at, data_type)| Arc::new(Field::new(format!("{}[{at}]", given.name), data_type, true));
        Ok(types.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, given: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let setting = |at: usize| {
            let text = given.exprs.get(at).map(|expr| as_literal(expr).and_then(literal_text));
            text.map(|text| {
                text.ok_or_else(|| plan_datafusion_err!("argument {} of {} must be a literal", at + 1, given.name))
            })
            .transpose()
        };
        let number = |at| {
            setting(at)?
                .map(|text| text.parse::<f64>().map_err(|_| plan_datafusion_err!("{text:?} is not a number")))
                .transpose()
        };
        Ok(match self {
            Self::Percentile => {
                Box::new(Values { values: Vec::new(), pick: Pick::Percentile(number(1)?.unwrap_or(50.0)) })
            }
            Self::Mode => match setting(1)?.unwrap_or_default().as_str() {
                "MIN" => Box::new(Values { values: Vec::new(), pick: Pick::Mode(|tied| tied[0]) }),
                "MAX" => Box::new(Values { values: Vec::new(), pick: Pick::Mode(|tied| tied[tied.len() - 1]) }),
                "AVG" => Box::new(Values {
                    values: Vec::new(),
                    pick: Pick::Mode(|tied| tied.iter().sum::<f64>() / tied.len() as f64),
                }),
                other => return Err(plan_datafusion_err!("mode settles a tie by MIN, MAX or AVG, not {other}")),
            },
            Self::ExactSum => Box::new(ExactSum { sum: None, precision: number(1)?, scale: number(2)? }),
            Self::Earliest | Self::Latest => Box::new(AtTime {
                value: given.return_type().try_into()?,
                time: None,
                is_latest: *self == Self::Latest,
            }),
            Self::DistinctElements => {
                let expr_fields = &[element_field(&given.expr_fields[0])];
                Box::new(OfElements(count_udaf().accumulator(AccumulatorArgs {
                    expr_fields,
                    is_distinct: true,
                    ..given
                })?))
            }
        })
    }
}

/// The elements of the lists that are not null, or else the values themselves.
fn elements(values: &ArrayRef) -> Result<ArrayRef> {
    let Some(lists) = values.as_list_opt::<i32>() else { return Ok(Arc::clone(values)) };
    if lists.null_count() > 0 {
        return elements(&filter(lists, &is_not_null(lists)?)?);
    }
    let (start, end) = (lists.value_offsets()[0] as usize, lists.value_offsets()[lists.len()] as usize);
    Ok(lists.values().slice(start, end - start))
}

#[derive(Debug)]
enum Pick {
    Percentile(f64),
    /// Chooses among the commonest values, which are sorted.
    Mode(fn(&[f64]) -> f64),
}

/// Keeps every value, as Pinot does.
#[derive(Debug)]
struct Values {
    values: Vec<f64>,
    pick: Pick,
}

impl Accumulator for Values {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = elements(&arguments[0])?;
        match values.as_primitive::<Float64Type>() {
            values if values.null_count() == 0 => self.values.extend_from_slice(values.values()),
            values => self.values.extend(values.iter().flatten()),
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let count = self.values.len();
        Ok(ScalarValue::Float64((count > 0).then(|| match self.pick {
            Pick::Percentile(percent) => {
                let rank = ((count as f64 * percent / 100.0) as usize).min(count - 1);
                *self.values.select_nth_unstable_by(rank, f64::total_cmp).1
            }
            Pick::Mode(settle) => {
                self.values.sort_unstable_by(f64::total_cmp);
                let runs = || self.values.chunk_by(|left, right| left.to_bits() == right.to_bits());
                let most = runs().map(<[f64]>::len).max();
                settle(&runs().filter(|run| Some(run.len()) == most).map(|run| run[0]).collect::<Vec<_>>())
            }
        })))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + 8 * self.values.capacity()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = Float64Array::from(std::mem::take(&mut self.values));
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(values)).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }
}

#[derive(Debug)]
struct ExactSum {
    sum: Option<BigDecimal>,
    precision: Option<f64>,
    scale: Option<f64>,
}

/// It has as many decimal places as the value that needs most.
fn decimal_sum(values: &Decimal128Array, scale: i8) -> BigDecimal {
    let (mut sum, mut rest, mut places, mut step) = (0_i128, BigDecimal::default(), 0, 10_i64.pow(scale as u32));
    for value in values.iter().flatten() {
        while step > 1 && i64::try_from(value).map_or_else(|_| value % i128::from(step) != 0, |value| value % step != 0)
        {
            (places, step) = (places + 1, step / 10);
        }
        match sum.checked_add(value) {
            Some(total) => sum = total,
            None => rest += BigDecimal::new(value.into(), scale.into()),
        }
    }
    (rest + BigDecimal::new(sum.into(), scale.into())).with_scale(places)
}

impl Accumulator for ExactSum {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let (values, mut add) = (&arguments[0], |value: BigDecimal| *self.sum.get_or_insert_default() += value);
        let mut update = || {
            if values.data_type().is_signed_integer() && values.null_count() < values.len() {
                add(to_stored(values, &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .iter()
                    .flatten()
                    .map(i128::from)
                    .sum::<i128>()
                    .into());
                return Ok(());
            }
            if let (&DataType::Decimal128(_, scale @ 0..=18), true) =
                (values.data_type(), values.null_count() < values.len())
            {
                add(decimal_sum(values.as_primitive(), scale));
                return Ok(());
            }
            if values.data_type().is_binary() {
                return Err("decimals stored as BYTES are not supported".into());
            }
            to_stored(values, &DataType::Utf8View)?
                .as_string_view()
                .iter()
                .flatten()
                .try_for_each(|text| parse_decimal(text).map(&mut add))
        };
        update().map_err(|cause| exec_datafusion_err!("sumprecision: {cause}"))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let rounded = self.sum.clone().map(|sum| {
            let digits = self
                .precision
                .and_then(|digits| std::num::NonZero::new(digits as u64))
                .filter(|digits| digits.get() < sum.digits());
            let sum = digits.map_or(sum.clone(), |digits| sum.with_precision_round(digits, RoundingMode::HalfEven));
            self.scale.map_or(sum.clone(), |scale| {
                sum.with_scale_round(scale.clamp(-1e4, 1e4) as i64, RoundingMode::HalfEven)
            })
        });
        Ok(ScalarValue::Utf8View(rounded.as_ref().map(decimal_text)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + 32
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Utf8View(self.sum.as_ref().map(decimal_text))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }
}

/// The value at the earliest or the latest time. The later row wins a tie.
#[derive(Debug)]
struct AtTime {
    value: ScalarValue,
    time: Option<i64>,
    is_latest: bool,
}

impl Accumulator for AtTime {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let rank = |time: i64| if self.is_latest { time } else { !time };
        let times = arguments[1].as_primitive::<Int64Type>().iter().enumerate();
        let best = times
            .filter_map(|(row, time)| Some((row, time.filter(|_| arguments[0].is_valid(row))?)))
            .max_by_key(|(_, time)| rank(*time));
        if let Some((row, time)) = best.filter(|(_, time)| self.time.is_none_or(|known| rank(*time) >= rank(known))) {
            (self.value, self.time) = (ScalarValue::try_from_array(&arguments[0], row)?, Some(time));
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.value.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value.clone(), self.time.into()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }
}

/// Another aggregate, over the elements of lists.
#[derive(Debug)]
struct OfElements(Box<dyn Accumulator>);

impl Accumulator for OfElements {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&[elements(&arguments[0])?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_of_decimals_is_that_of_their_texts() {
        let large = 10_i128.pow(38) - 1000;
        for values in [vec![1500, 2500], vec![-1, 20, 3000], vec![large, large, large, -7000], vec![0]] {
            let decimals: ArrayRef = Arc::new(Decimal128Array::from(values).with_precision_and_scale(38, 3).unwrap());
            let [quick, plain] =
                [Arc::clone(&decimals), to_stored(&decimals, &DataType::Utf8View).unwrap()].map(|values| {
                    let mut sum = ExactSum { sum: None, precision: None, scale: None };
                    sum.update_batch(&[values]).and_then(|()| sum.evaluate()).unwrap()
                });
            assert_eq!(quick, plain);
        }
    }
}
