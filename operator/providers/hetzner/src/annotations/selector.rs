//! Kubernetes label selectors in their text form.

use std::sync::Arc;

use cloudseed_core::{
    model::{Labels, Node},
    plan::node_set::{Membership, NodeSet},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Present,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn parse(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        terms.map(|term| requirement(term.trim())).collect::<Option<_>>().map(Self)
    }

    /// The members and draining Nodes that match. A term that names values spares a look at all the others.
    pub fn select<'a>(&self, nodes: &'a NodeSet) -> Vec<(&'a Arc<Node>, Membership)> {
        let narrowed = self.0.iter().filter_map(|(key, test)| match test {
            Test::In(values) => Some(nodes.labelled(key, values)),
            _ => None,
        });
        let mut candidates = narrowed.min_by_key(Vec::len).unwrap_or_else(|| nodes.poolable().collect());
        candidates.retain(|(node, _)| self.matches(&node.labels));
        candidates
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(set) => value.is_some_and(|value| set.iter().any(|it| it == value)),
                Test::NotIn(set) => value.is_none_or(|value| set.iter().all(|it| it != value)),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

fn requirement(term: &str) -> Option<(String, Test)> {
    if let Some(rest) = term.strip_prefix('!') {
        return Some((key(rest.trim())?, Test::Absent));
    }
    let (name, rest) = term.split_at_checked(term.find(|c| !is_word(c) && c != '/').unwrap_or(term.len()))?;
    let rest = rest.trim();
    let set =
        |text: &str| text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>();
    let test = if rest.is_empty() {
        Test::Present
    } else if let Some(text) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
        Test::In(vec![value(text)?])
    } else if let Some(text) = rest.strip_prefix("!=") {
        Test::NotIn(vec![value(text)?])
    } else if let Some(text) = rest.strip_prefix("in") {
        Test::In(set(text)?)
    } else if let Some(text) = rest.strip_prefix("notin") {
        Test::NotIn(set(text)?)
    } else if let Some(text) = rest.strip_prefix('>') {
        Test::Above(text.trim().parse().ok()?)
    } else {
        Test::Below(rest.strip_prefix('<')?.trim().parse().ok()?)
    };
    Some((key(name)?, test))
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

fn is_name(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(is_word)
}

fn key(text: &str) -> Option<String> {
    text.splitn(2, '/').all(is_name).then(|| text.to_owned())
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    (text.is_empty() || is_name(text)).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_selects_as_kubernetes_does() {
        let labels = Labels::from_iter([("a.io/role", "edge"), ("n", "5"), ("empty", "")]);
        let nodes = NodeSet::new([Arc::new(Node { labels, ..Node::default() })], &cloudseed_core::logic::V4);
        let matches = |text| Selector::parse(text).unwrap_or_else(|| panic!("{text}")).select(&nodes).len() == 1;
        for text in ["", "n", "!x", "n=5", "n == 5", "x!=1", "empty=", "a.io/role in (db, edge),n>4", "x notin(a), n<6"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["x", "! n", "n!=5", "x=", "a.io/role notin (db,edge)", "n,x in (a)", "n>5", "a.io/role<1"] {
            assert!(!matches(text), "{text}");
        }
        for text in ["a,", "=b", "a b", "a in b", "a in (b", "a=b c", "!a=b", "a>b", "a/b/c", "a: b", "a=(b)", "ä"] {
            assert_eq!(Selector::parse(text), None, "{text}");
        }
    }
}
