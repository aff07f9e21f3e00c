use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

/// State that all users of one key share, and that goes with the last of them.
///
/// For a cloud account the key must cover the whole credential, secret included, so that knowing another tenant's user
/// name gives no access to its cache.
pub struct Accounts<T>(Mutex<Entries<T>>);

struct Entries<T> {
    by_key: HashMap<String, Weak<T>>,
    sweep_at: usize,
}

impl<T> Default for Accounts<T> {
    fn default() -> Self {
        Self(Mutex::new(Entries { by_key: HashMap::new(), sweep_at: 0 }))
    }
}

impl<T> Accounts<T> {
    pub fn get(&self, key: &str, create: impl FnOnce() -> T) -> Arc<T> {
        let mut entries = self.0.lock();
        if let Some(shared) = entries.by_key.get(key).and_then(Weak::upgrade) {
            return shared;
        }
        if entries.by_key.len() >= entries.sweep_at {
            entries.by_key.retain(|_, entry| entry.strong_count() > 0);
            entries.sweep_at = entries.by_key.len() * 2 + 1;
        }
        let shared = Arc::new(create());
        entries.by_key.insert(key.to_owned(), Arc::downgrade(&shared));
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_per_key_while_it_is_in_use() {
        let accounts = Accounts::default();
        let first = accounts.get("a", || 1);
        assert_eq!((*accounts.get("a", || 2), *accounts.get("b", || 3)), (1, 3));
        drop(first);
        assert_eq!(*accounts.get("a", || 4), 4);
    }
}
