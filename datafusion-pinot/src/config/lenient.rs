//! Pinot's JSON parser takes null for a missing key, and text for a number or a boolean.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(json: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

pub(super) fn scalar<'de, D: Deserializer<'de>, T: std::str::FromStr + Default>(json: D) -> Result<T, D::Error> {
    let text = match Value::deserialize(json)? {
        Value::Null => return Ok(T::default()),
        Value::String(text) => text.trim().to_lowercase(),
        other => other.to_string(),
    };
    text.parse().map_err(|_| D::Error::custom(format!("expected a {}, but found {text:?}", std::any::type_name::<T>())))
}
