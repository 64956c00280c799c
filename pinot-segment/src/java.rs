//! The parts of Java's behaviour that Pinot's files and results depend on.

use std::fmt::{Display, LowerExp};

/// A FLOAT or DOUBLE as Java prints it: `1.0`, `1.0E10`, `Infinity`.
pub fn java_text<T: Copy + Display + LowerExp + Into<f64>>(value: T) -> String {
    let with_point = |digits: &str| format!("{digits}{}", if digits.contains('.') { "" } else { ".0" });
    let size = value.into().abs();
    if !size.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    let scientific = format!("{value:e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse().unwrap_or(0))) {
        Some((digits, exponent @ (..-3 | 7..))) => format!("{}E{exponent}", with_point(digits)),
        _ => with_point(&value.to_string()),
    }
}

/// Java's `hashCode` of a sequence: a string starts from 0 with its UTF-16 units, and an array from 1.
pub fn java_hash(seed: i32, units: impl Iterator<Item = i32>) -> i32 {
    units.fold(seed, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit))
}
