//! Label selectors as kubectl takes them. Discovery matches them itself, since it must go on seeing a cluster that
//! has stopped matching.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

pub fn parse(text: &str) -> Result<Selector, String> {
    if text.trim().is_empty() {
        return Ok(Selector::default());
    }
    let mut in_set = false;
    let between_terms = |c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    };
    let refused = |term| format!("{term:?} is not a label requirement such as env=dev, env!=dev, !env or env in (a,b)");
    text.split(between_terms).map(|term| requirement(term.trim()).ok_or_else(|| refused(term))).collect()
}

fn requirement(term: &str) -> Option<Expression> {
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = set.split(',').map(value).collect::<Option<BTreeSet<_>>>()?;
        return match head.trim_end().rsplit_once(char::is_whitespace)? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, text)) = term.split_once("!=") {
        Some(Expression::NotEqual(key(name)?, value(text)?))
    } else if let Some((name, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Some(Expression::Equal(key(name)?, value(text)?))
    } else if let Some(name) = term.strip_prefix('!') {
        key(name).map(Expression::DoesNotExist)
    } else {
        key(term).map(Expression::Exists)
    }
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_name(prefix, 253) && is_label_value(name),
        None => is_label_value(text),
    };
    valid.then(|| text.to_owned())
}

fn value(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| text.is_empty() || is_label_value(text)).map(str::to_owned)
}

pub fn is_label_value(text: &str) -> bool {
    is_name(text, 63)
}

fn is_name(text: &str, longest: usize) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    let inside = |c| plain(c) || "-_.".contains(c);
    text.len() <= longest && text.starts_with(plain) && text.ends_with(plain) && text.chars().all(inside)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use kube::core::SelectorExt;

    use super::parse;

    #[test]
    fn selectors_mean_what_they_mean_to_kubectl() {
        let labels = BTreeMap::from([("env", "dev"), ("example.com/team", "")].map(|(k, v)| (k.into(), v.into())));
        for (text, matches) in [
            ("", true),
            ("env=dev", true),
            (" env == dev , !tier ", true),
            ("env=Dev", false),
            ("env!=dev", false),
            ("tier!=gold", true),
            ("example.com/team=", true),
            ("example.com/team,env in (test, dev)", true),
            ("env in(test,dev),tier", false),
            ("env notin (dev)", false),
            ("tier notin (gold)", true),
        ] {
            assert_eq!(parse(text).unwrap().matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn a_typo_is_refused_and_not_left_to_match_nothing() {
        for text in ["env=dev,", "env: dev", "env=dev prod", "=dev", "env in dev", "env in (a", "env=a=b", "a/b/c"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
