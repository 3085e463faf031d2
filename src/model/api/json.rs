//! Reading and writing JSON as the API server does.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Field(#[from] serde_path_to_error::Error<serde_json::Error>),
}

/// Reads JSON as the API server does, where `null` means absent. An error names the field.
pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T, DecodeError> {
    serde_json::from_str(json).or_else(|_| {
        let mut value: Value = serde_json::from_str(json)?;
        drop_nulls(&mut value);
        Ok(serde_path_to_error::deserialize(value)?)
    })
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Decodes one field of an object. An absent field gives the default.
pub(super) fn decode_field<T: Default + for<'de> Deserialize<'de>>(
    value: &Value,
) -> Result<T, DecodeError> {
    Ok(Option::deserialize(value)?.unwrap_or_default())
}

/// The elements of a JSON list. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Lets serde leave out an empty field, as Kubernetes does.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
