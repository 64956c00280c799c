use std::fmt;

use arrow::datatypes::{DataType, TimeUnit};

/// The type of one value of a column: Pinot's `FieldSpec.DataType`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the variants are Pinot's own type names")]
pub enum PinotType {
    Int,
    Long,
    Float,
    Double,
    Boolean,
    Timestamp,
    String,
    Json,
    Bytes,
    BigDecimal,
    Uuid,
    Map,
}

const NAMES: [(PinotType, &str); 12] = [
    (PinotType::Int, "INT"),
    (PinotType::Long, "LONG"),
    (PinotType::Float, "FLOAT"),
    (PinotType::Double, "DOUBLE"),
    (PinotType::Boolean, "BOOLEAN"),
    (PinotType::Timestamp, "TIMESTAMP"),
    (PinotType::String, "STRING"),
    (PinotType::Json, "JSON"),
    (PinotType::Bytes, "BYTES"),
    (PinotType::BigDecimal, "BIG_DECIMAL"),
    (PinotType::Uuid, "UUID"),
    (PinotType::Map, "MAP"),
];

/// The four fixed-width forms in which Pinot stores numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Number {
    Int,
    Long,
    Float,
    Double,
}

impl Number {
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Int | Self::Float => 4,
            Self::Long | Self::Double => 8,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::Int | Self::Long)
    }
}

impl PinotType {
    /// The type that Pinot calls `name`, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        NAMES.iter().find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(found, _)| *found)
    }

    /// How the type is stored, if it is as a number.
    pub(crate) fn number(self) -> Option<Number> {
        match self {
            Self::Int | Self::Boolean => Some(Number::Int),
            Self::Long | Self::Timestamp => Some(Number::Long),
            Self::Float => Some(Number::Float),
            Self::Double => Some(Number::Double),
            _ => None,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        self.number().is_some_and(Number::is_integer)
    }

    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::String | Self::Json)
    }

    /// What a null row stores unless the schema says otherwise, as text.
    pub fn default_text(self, is_metric: bool) -> &'static str {
        match self {
            Self::Int if !is_metric => "-2147483648",
            Self::Long if !is_metric => "-9223372036854775808",
            Self::Float | Self::Double if !is_metric => "-Infinity",
            Self::String | Self::Json => "null",
            Self::Bytes => "",
            Self::Uuid => "00000000-0000-0000-0000-000000000000",
            Self::Map => "{}",
            _ => "0",
        }
    }

    /// Whether a [`ValueSet`](crate::ValueSet) can describe values of this type.
    pub fn has_keys(self) -> bool {
        self.number().is_some() || self.is_text() || self == Self::Bytes
    }

    /// The Arrow type of a column of this type whose values have the type `value`.
    pub fn column_type(self, is_single_value: bool, value: DataType) -> DataType {
        match self {
            Self::Map => crate::values::map_type(value),
            _ if is_single_value => value,
            _ => DataType::new_list(value, true),
        }
    }

    /// The Arrow type of one value. Decimals have no declared width, so they are text unless the caller picks one.
    pub fn value_type(self, map_value_type: Self) -> DataType {
        match self {
            // Map values are JSON, which has no form of its own for the other types.
            Self::Map if map_value_type.number().is_some() => map_value_type.value_type(map_value_type),
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
            Self::Bytes => DataType::Binary,
            Self::String | Self::Json | Self::BigDecimal | Self::Uuid | Self::Map => DataType::Utf8View,
        }
    }
}

impl fmt::Display for PinotType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|(known, _)| known == self).map_or("", |(_, name)| name))
    }
}
