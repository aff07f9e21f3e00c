//! Label syntax and label selectors.

use super::error::{Error, Result, is_domain, require};
use crate::model::Labels;

fn is_value(text: &str) -> bool {
    text.len() <= 63
        && text.trim_matches(['-', '_', '.']) == text
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_domain) && !name.is_empty() && is_value(name)
}

pub fn check(labels: &Labels) -> Result<()> {
    for (key, value) in labels {
        require(is_key(key) && is_value(value), "labels", &format!("label '{key}' is not correctly formatted"))?;
        require(!key.starts_with("hetzner.cloud/"), "labels", "the prefix hetzner.cloud/ is reserved")?;
    }
    Ok(())
}

struct Term<'a> {
    key: &'a str,
    /// `None` asks only for the key.
    values: Option<Vec<&'a str>>,
    negated: bool,
}

impl<'a> Term<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim();
        let (key, values, negated) =
            if let Some((head, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
                let (key, operator @ ("in" | "notin")) = head.trim_end().rsplit_once(' ')? else { return None };
                (key, Some(list.split(',').map(str::trim).collect()), operator == "notin")
            } else if let Some((key, value)) = text.split_once("!=") {
                (key, Some(vec![value.trim()]), true)
            } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
                (key, Some(vec![value.trim()]), false)
            } else {
                (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
            };
        let key = key.trim();
        (is_key(key) && values.iter().flatten().all(|value| is_value(value))).then_some(Self { key, values, negated })
    }

    fn matches(&self, labels: &Labels) -> bool {
        let wanted = |value: &String| self.values.as_ref().is_none_or(|values| values.contains(&value.as_str()));
        labels.get(self.key).is_some_and(wanted) != self.negated
    }
}

pub struct Selector<'a>(Vec<Term<'a>>);

impl<'a> Selector<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut in_list = false;
        let terms = text.split(|letter| {
            in_list = (in_list || letter == '(') && letter != ')';
            letter == ',' && !in_list
        });
        let terms = terms.map(Term::parse).collect::<Option<_>>();
        terms.map(Self).ok_or_else(|| Error::invalid("label_selector", "is not correctly formatted"))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|term| term.matches(labels))
    }
}
