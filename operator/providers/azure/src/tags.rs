//! Tags on Azure resources. Their keys, and for the stock CCM their values too, compare without regard to case.

use std::collections::BTreeMap;

use cloudseed_core::text::some_of;
use serde_json::Value;

use crate::arm::{Json, Name, name, starts_with};

pub type Tags = BTreeMap<Name, String>;

pub fn read(resource: &Value) -> Tags {
    let tags = resource.at("/tags").as_object().into_iter().flatten();
    tags.map(|(key, value)| (name(key), value.text("").to_owned())).collect()
}

pub fn write(resource: &mut Value, tags: &Tags) {
    resource.set("/tags", Value::from_iter(tags.iter().map(|(key, value)| (key.as_str(), value.as_str()))));
}

/// Reads `a=b,c=d`. The error is the entry that has another form.
pub fn parse(text: &str) -> Result<Tags, &str> {
    let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let pairs = entries.map(|entry| match entry.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((name(key.trim()), value.trim().to_owned())),
        _ => Err(entry),
    });
    pairs.collect()
}

/// The config's `tags`, `tagsMap` and `systemTags`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagPolicy {
    pub wanted: Tags,
    /// Other tags are removed only if this is not empty, and then stay if their key starts with one of these.
    pub kept_prefixes: Vec<String>,
}

impl TagPolicy {
    /// What is to change, or None if the tags are right.
    pub fn edit(&self, current: &Tags) -> Option<TagEdit> {
        let differs = |key: &Name, value: &str| !current.get(key).is_some_and(|now| now.eq_ignore_ascii_case(value));
        let prunes = !self.kept_prefixes.is_empty() && !self.wanted.is_empty();
        let kept = |key: &Name| self.wanted.contains_key(key) || self.kept_prefixes.iter().any(|p| starts_with(key, p));
        let mut set = self.wanted.clone();
        set.retain(|key, value| differs(key, value));
        let edit = TagEdit { set, remove: current.keys().filter(|key| prunes && !kept(key)).cloned().collect() };
        (edit != TagEdit::default()).then_some(edit)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagEdit {
    pub set: Tags,
    pub remove: Vec<Name>,
}

impl TagEdit {
    pub fn apply(&self, resource: &mut Value) {
        let mut tags = read(resource);
        tags.extend(self.set.clone());
        tags.retain(|key, _| !self.remove.contains(key));
        write(resource, &tags);
    }

    pub fn describe(&self, resource: &str) -> String {
        let set = self.set.iter().map(|(key, value)| format!("{key}={value}"));
        format!("tag {resource}: {}", some_of(set.chain(self.remove.iter().map(|key| format!("no {key}"))), 6))
    }
}
