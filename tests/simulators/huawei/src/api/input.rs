//! Reads request bodies. `null` counts as absent, and lists of names are separated by spaces.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use serde_json::{Map, Value};

use super::{ApiError, Result, error::ensure};

#[derive(Clone, Copy)]
pub(super) struct Input<'a>(&'a Map<String, Value>);

pub(super) fn listed(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

/// Overwrites a field if the request has a value for it.
pub(super) fn set<T>(field: &mut T, value: Option<impl Into<T>>) {
    if let Some(value) = value {
        *field = value.into();
    }
}

impl<'a> Input<'a> {
    /// An object that has no fields but those `known`, and all those marked with `!`.
    pub fn new(value: &'a Value, known: &[&str]) -> Result<Self> {
        let input = Self(value.as_object().ok_or_else(|| ApiError::invalid("expected a JSON object"))?);
        let known = || known.iter().flat_map(|names| names.split_whitespace());
        for name in input.0.keys() {
            ensure(
                known().any(|known| known.trim_end_matches('!') == name),
                format_args!("unrecognized attribute '{name}'"),
            )?;
        }
        for name in known().filter_map(|name| name.strip_suffix('!')) {
            ensure(input.get(name).is_some(), format_args!("'{name}' is required"))?;
        }
        if input.text("enterprise_project_id", 36)? == Some("") {
            return Err(ApiError::new(400, "ELB.1202", "enterprise_project_id must not be empty"));
        }
        Ok(input)
    }

    /// The object that a body wraps in its singular name.
    pub fn wrapped(body: &'a Value, wrapper: &str, known: &[&str]) -> Result<Self> {
        Input::new(body, &[&format!("{wrapper}!")])?;
        Self::new(&body[wrapper], known)
    }

    pub fn get(self, name: &str) -> Option<&'a Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    /// Whether the field was sent, even as `null`, which clears some fields.
    pub fn mentions(self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn read<T>(
        self,
        name: &str,
        expected: impl std::fmt::Display,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let invalid = |value| ApiError::invalid(format!("'{name}' must be {expected}, not {value}"));
        self.get(name).map(|value| read(value).ok_or_else(|| invalid(value))).transpose()
    }

    pub fn text(self, name: &str, max: usize) -> Result<Option<&'a str>> {
        self.read(name, format_args!("text of at most {max} characters"), |value| {
            value.as_str().filter(|text| text.chars().count() <= max)
        })
    }

    /// A reference to a resource, where the empty string means none.
    pub fn id(self, name: &str) -> Result<Option<&'a str>> {
        Ok(self.text(name, 64)?.filter(|id| !id.is_empty()))
    }

    pub fn required_id(self, name: &str) -> Result<&'a str> {
        self.id(name)?.ok_or_else(|| ApiError::invalid(format!("'{name}' is required")))
    }

    pub fn choice(self, name: &str, choices: &str) -> Result<Option<&'a str>> {
        self.read(name, format_args!("one of [{choices}]"), |value| value.as_str().filter(|text| listed(choices, text)))
    }

    pub fn number(self, name: &str, range: RangeInclusive<u16>) -> Result<Option<u16>> {
        self.read(name, format_args!("an integer in {range:?}"), |value| {
            u16::try_from(value.as_u64()?).ok().filter(|number| range.contains(number))
        })
    }

    pub fn flag(self, name: &str) -> Result<Option<bool>> {
        self.read(name, "a boolean", Value::as_bool)
    }

    pub fn only_true(self, name: &str) -> Result<()> {
        ensure(self.flag(name)? != Some(false), format_args!("'{name}' can only be true"))
    }

    pub fn address(self, name: &str) -> Result<Option<Ipv4Addr>> {
        self.read(name, "an IPv4 address", |value| value.as_str()?.parse().ok())
    }

    pub fn list(self, name: &str) -> Result<&'a [Value]> {
        Ok(self.read(name, "a list", Value::as_array)?.map_or(&[], Vec::as_slice))
    }

    pub fn texts(self, name: &str) -> Result<Vec<&'a str>> {
        let texts = self.read(name, "a list of strings", |value| value.as_array()?.iter().map(Value::as_str).collect());
        Ok(texts?.unwrap_or_default())
    }

    pub fn object(self, name: &str, known: &str) -> Result<Option<Self>> {
        self.get(name).map(|value| Self::new(value, &[known])).transpose()
    }
}
