//! Small tools for untyped resources.

use serde_json::{Value, json};

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of a list under `properties`.
pub(crate) fn list<'a>(resource: &'a Value, field: &str) -> &'a [Value] {
    items(&resource["properties"][field])
}

pub(crate) fn list_mut<'a>(resource: &'a mut Value, field: &str) -> &'a mut [Value] {
    let found = resource.get_mut("properties").and_then(|properties| properties.get_mut(field));
    found.and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

pub(crate) fn is(value: &Value, expected: &str) -> bool {
    text(value).eq_ignore_ascii_case(expected)
}

pub(crate) fn within(value: &Value, low: u64, high: u64) -> bool {
    value.as_u64().is_some_and(|number| (low..=high).contains(&number))
}

pub(crate) fn remove(object: &mut Value, field: &str) {
    if let Some(object) = object.as_object_mut() {
        object.remove(field);
    }
}

/// Fills in the fields that `object` lacks.
pub(crate) fn default_to(object: &mut Value, defaults: Value) {
    if let (Some(object), Value::Object(defaults)) = (object.as_object_mut(), defaults) {
        for (field, value) in defaults {
            object.entry(field).or_insert(value);
        }
    }
}

/// Rewrites an enumeration's value in its own spelling. False if it is none of `allowed`.
pub(crate) fn spell(value: &mut Value, allowed: &[&str]) -> bool {
    allowed.iter().find(|word| is(value, word)).map(|word| *value = json!(word)).is_some()
}

/// Objects merge; anything else, a list too, is replaced.
pub(crate) fn merge(base: &mut Value, update: Value) {
    match (base, update) {
        (Value::Object(base), Value::Object(update)) => {
            for (field, value) in update {
                merge(base.entry(field).or_insert(Value::Null), value);
            }
        }
        (base, update) => *base = update,
    }
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.retain(|_, value| !value.is_null());
            object.values_mut().for_each(drop_nulls);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub(crate) fn guid(serial: u64) -> String {
    format!("{:08x}-0000-4000-8000-{serial:012x}", serial.wrapping_mul(0x9e37_79b9) as u32)
}
