use std::{collections::BTreeMap, fmt, ops::Range};

/// A Node's labels, packed into one text. As a map of strings they would be most of what a cluster's Nodes weigh.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Labels {
    text: Box<str>,
    /// In key order: where each key begins, where its value begins, and where that ends.
    bounds: Box<[[u32; 3]]>,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.bounds.binary_search_by(|bounds| self.pair(*bounds).0.cmp(key)).ok()?;
        Some(self.pair(*self.bounds.get(found)?).1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds.iter().map(|bounds| self.pair(*bounds))
    }

    pub fn insert(&mut self, key: &str, value: &str) {
        *self = self.iter().chain([(key, value)]).collect();
    }

    /// The bytes that they occupy.
    pub fn weight(&self) -> usize {
        self.text.len() + size_of_val(&*self.bounds)
    }

    fn pair(&self, [key, value, end]: [u32; 3]) -> (&str, &str) {
        let part = |range: Range<u32>| self.text.get(range.start as usize..range.end as usize).unwrap_or_default();
        (part(key..value), part(value..end))
    }
}

/// The last value of a key counts.
impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let pairs: BTreeMap<_, _> = pairs.into_iter().collect();
        let mut text = String::with_capacity(pairs.iter().map(|(key, value)| key.len() + value.len()).sum());
        let mut append = |part: &str| {
            text.push_str(part);
            // No answer that is read comes near 4 GiB.
            text.len() as u32
        };
        let bounds = pairs.into_iter().map(|(key, value)| ["", key, value].map(&mut append)).collect();
        Self { text: text.into(), bounds }
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_read_as_the_map_that_they_were_made_from() {
        let mut labels: Labels = [("b", "old"), ("ä", "ö"), ("ab", ""), ("a", "b"), ("b", "2")].into_iter().collect();
        assert_eq!(labels.iter().collect::<Vec<_>>(), [("a", "b"), ("ab", ""), ("b", "2"), ("ä", "ö")]);
        assert_eq!(["a", "ab", "ä", "", "c"].map(|key| labels.get(key)), [Some("b"), Some(""), Some("ö"), None, None]);
        labels.insert("a", "new");
        assert_eq!((labels.get("a"), labels.iter().count()), (Some("new"), 4));
        assert_ne!(Labels::from_iter([("a", "b")]), Labels::from_iter([("ab", "")]));
    }
}
