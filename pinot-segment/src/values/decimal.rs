//! BIG_DECIMAL values: Pinot's `BigDecimalUtils`.
//!
//! ```text
//! | scale (i16, may be negative) | unscaled value, two's complement, any length |
//! ```

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Decimal256Array};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, DecimalType, i256};
use num_bigint::{BigInt, Sign};

use super::ByteValues;
use crate::error::{Result, ensure, error};

/// Printing takes quadratic time, so longer numbers (about 157,000 digits) are refused.
const MAX_UNSCALED_BYTES: usize = 1 << 16;

/// The digits that decimals need before and after the point. Pinot stores no precision or scale for a column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DecimalShape {
    /// Digits before the point.
    pub integer_digits: usize,
    /// Digits after the point.
    pub scale: usize,
}

impl DecimalShape {
    /// The shape of a number in Java's notation, such as `-1.50` or `1E+3`.
    pub fn of_text(text: &str) -> Self {
        let (digits, exponent) = text.split_once(['E', 'e']).unwrap_or((text, "0"));
        let exponent = isize::from(exponent.parse::<i16>().unwrap_or(0));
        let (integer, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        Self {
            integer_digits: integer.trim_start_matches(['-', '0']).len().saturating_add_signed(exponent),
            scale: fraction.len().saturating_add_signed(-exponent),
        }
    }

    /// The shape that holds the numbers of both.
    pub fn widen(self, other: Self) -> Self {
        Self { integer_digits: self.integer_digits.max(other.integer_digits), scale: self.scale.max(other.scale) }
    }
}

pub(crate) struct Decimal<'a> {
    scale: i32,
    unscaled: &'a [u8],
}

impl<'a> Decimal<'a> {
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        ensure!(bytes.len() > 2, "a decimal has only {} bytes", bytes.len());
        if bytes.len() > MAX_UNSCALED_BYTES {
            return Err(error!(Limit, "a decimal has {} bytes, and the limit is {MAX_UNSCALED_BYTES}", bytes.len()));
        }
        Ok(Self { scale: i16::from_be_bytes([bytes[0], bytes[1]]).into(), unscaled: &bytes[2..] })
    }

    /// The unscaled value at `scale`, on the quick path for values of up to 8 bytes that gain up to 18 zeros.
    #[inline]
    fn small_at(&self, scale: i8) -> Option<i128> {
        let factor = *POWERS_OF_TEN.get(usize::try_from(i32::from(scale) - self.scale).ok()?)?;
        let (&first, rest) = self.unscaled.split_first().filter(|_| self.unscaled.len() <= 8)?;
        let unscaled = rest.iter().fold(i64::from(first as i8), |value, &byte| value << 8 | i64::from(byte));
        Some(i128::from(unscaled) * i128::from(factor))
    }

    /// The unscaled value at `scale`, unless that would drop a digit or overflow.
    fn wide_at(&self, scale: i8) -> Option<i256> {
        let (unscaled, shift) = (BigInt::from_signed_bytes_be(self.unscaled), i32::from(scale) - self.scale);
        if unscaled.sign() == Sign::NoSign {
            return Some(i256::ZERO);
        }
        let factor = BigInt::from(10).pow(shift.unsigned_abs());
        let scaled = if shift >= 0 {
            unscaled * factor
        } else {
            Some(&unscaled / &factor).filter(|q| q * &factor == unscaled)?
        };
        let bytes = scaled.to_signed_bytes_le();
        let mut wide = [if scaled.sign() == Sign::Minus { 0xFF } else { 0 }; 32];
        wide.get_mut(..bytes.len())?.copy_from_slice(&bytes);
        Some(i256::from_le_bytes(wide))
    }

    /// Java's `toPlainString`.
    pub(crate) fn to_plain_text(&self) -> String {
        let unscaled = BigInt::from_signed_bytes_be(self.unscaled);
        let sign = if unscaled.sign() == Sign::Minus { "-" } else { "" };
        let (digits, zeros) = (unscaled.magnitude().to_string(), self.scale.unsigned_abs() as usize);
        if self.scale <= 0 {
            return format!("{sign}{digits}{}", "0".repeat(if digits == "0" { 0 } else { zeros }));
        }
        let padded = "0".repeat((zeros + 1).saturating_sub(digits.len())) + &digits;
        let (integer, fraction) = padded.split_at(padded.len() - zeros);
        format!("{sign}{integer}.{fraction}")
    }
}

const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut exponent) = ([1; 19], 1);
    while exponent < 19 {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

pub(super) fn to_text(values: &ByteValues) -> Result<ByteValues> {
    let mut text = ByteValues::with_capacity(values.len());
    for value in values.iter() {
        text.push(Decimal::parse(value)?.to_plain_text().as_bytes());
        ensure!(text.byte_len() <= crate::codec::MAX_CHUNK_BYTES, "the decimals of one batch are impossibly long");
    }
    Ok(text)
}

/// Converts exactly: a value that would be rounded is an error.
pub(super) fn decode(values: &ByteValues, target: &DataType) -> Result<ArrayRef> {
    fn convert<T>(values: &ByteValues, target: &DataType, fit: impl Fn(&Decimal<'_>) -> Option<T>) -> Result<Vec<T>> {
        let mut out = Vec::with_capacity(values.len());
        for value in values.iter() {
            let decimal = Decimal::parse(value)?;
            out.push(fit(&decimal).ok_or_else(|| {
                error!(DoesNotFit, "the value {:.100} does not fit {target}", decimal.to_plain_text())
            })?);
        }
        Ok(out)
    }
    Ok(match *target {
        DataType::Decimal128(precision, scale) => {
            let values = convert(values, target, |decimal| {
                let value = decimal.small_at(scale).or_else(|| decimal.wide_at(scale)?.to_i128());
                value.filter(|&value| Decimal128Type::is_valid_decimal_precision(value, precision))
            })?;
            Arc::new(Decimal128Array::from(values).with_data_type(target.clone()))
        }
        DataType::Decimal256(precision, scale) => {
            let values = convert(values, target, |decimal| {
                let value = decimal.small_at(scale).map(i256::from_i128).or_else(|| decimal.wide_at(scale));
                value.filter(|&value| Decimal256Type::is_valid_decimal_precision(value, precision))
            })?;
            Arc::new(Decimal256Array::from(values).with_data_type(target.clone()))
        }
        _ => return Err(super::wrong_type(crate::PinotType::BigDecimal, target)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(unscaled: i128, scale: i16) -> Vec<u8> {
        [scale.to_be_bytes().to_vec(), BigInt::from(unscaled).to_signed_bytes_be()].concat()
    }

    #[test]
    fn prints_as_java_does() {
        for (unscaled, scale, text) in [(1, -2, "100"), (-5, 3, "-0.005"), (150, 2, "1.50"), (0, -3, "0")] {
            assert_eq!(Decimal::parse(&stored(unscaled, scale)).unwrap().to_plain_text(), text);
        }
    }

    #[test]
    fn both_paths_agree_and_neither_rounds() {
        for (unscaled, scale) in [(-129, 0), (i64::MIN.into(), -3), (255, 4), (0, 2)] {
            let bytes = stored(unscaled, scale);
            let decimal = Decimal::parse(&bytes).unwrap();
            assert_eq!(decimal.small_at(4).map(i256::from_i128).unwrap(), decimal.wide_at(4).unwrap());
        }
        assert_eq!(Decimal::parse(&stored(1500, 3)).unwrap().wide_at(1), Some(i256::from_i128(15)));
        assert_eq!(Decimal::parse(&stored(1501, 3)).unwrap().wide_at(1), None);
    }

    #[test]
    fn shapes_follow_exponents() {
        assert_eq!(DecimalShape::of_text("1.5E+3"), DecimalShape { integer_digits: 4, scale: 0 });
        assert_eq!(DecimalShape::of_text("-0.050"), DecimalShape { integer_digits: 0, scale: 3 });
    }
}
