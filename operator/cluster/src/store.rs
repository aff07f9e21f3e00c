use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{ApiError, Fault, Update, Watched, limits};

/// What is kept of one object.
#[derive(Debug)]
pub struct Entry<T> {
    pub value: Arc<T>,
    pub resource_version: String,
    /// Why its latest version could not be decoded. `value` is then the last good one, or just its name.
    pub malformed: Option<Box<str>>,
    /// The latest write by another cloud controller: its name and when.
    pub foreign_write: Option<Box<(String, Timestamp)>>,
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        Self {
            value: self.value.clone(),
            resource_version: self.resource_version.clone(),
            malformed: self.malformed.clone(),
            foreign_write: self.foreign_write.clone(),
        }
    }
}

/// A change in something that is kept. A heartbeat makes none.
#[derive(Debug)]
pub struct Diff<T> {
    pub uid: String,
    pub old: Option<Entry<T>>,
    pub new: Option<Entry<T>>,
}

/// The objects of one kind by UID, within the cluster's limits.
#[derive(Debug)]
pub struct Store<T> {
    entries: BTreeMap<String, Entry<T>>,
    weight: usize,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), weight: 0 }
    }
}

impl<T: Watched> Store<T> {
    pub fn get(&self, uid: &str) -> Option<&Entry<T>> {
        self.entries.get(uid)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Arc<T>> {
        self.entries.values().map(|entry| &entry.value)
    }

    /// Applies a watch event, unless the answer to one of our own writes was already newer.
    pub fn apply(&mut self, update: Update<T>) -> Result<Option<Diff<T>>, ApiError> {
        let number = |entry: &Entry<T>| entry.resource_version.parse::<u128>().ok();
        let versions = self.get(&update.uid).and_then(number).zip(update.entry.as_ref().and_then(number));
        if versions.is_some_and(|(stored, offered)| offered < stored) {
            return Ok(None);
        }
        let diff = self.set(update);
        self.check_room_for(0).map(|()| diff)
    }

    /// Applies the answer to a request, which must not bring back an object that the watch has seen go.
    pub fn refresh(&mut self, update: Update<T>) -> Result<Option<Diff<T>>, ApiError> {
        if self.entries.contains_key(&update.uid) { self.apply(update) } else { Ok(None) }
    }

    /// Becomes `listed`.
    pub fn replace(&mut self, listed: Self) -> Vec<Diff<T>> {
        let gone: Vec<String> = self.entries.keys().filter(|uid| listed.get(uid).is_none()).cloned().collect();
        let gone = gone.into_iter().map(|uid| Update { uid, entry: None });
        let present = listed.entries.into_iter().map(|(uid, entry)| Update { uid, entry: Some(entry) });
        gone.chain(present).filter_map(|update| self.set(update)).collect()
    }

    fn set(&mut self, Update { uid, entry: mut new }: Update<T>) -> Option<Diff<T>> {
        let old = self.entries.remove(&uid);
        if let (Some(old), Some(new)) = (&old, &mut new)
            && (new.malformed.is_some() || new.value == old.value)
        {
            new.value = old.value.clone();
        }
        let weight = |entry: &Option<Entry<T>>| {
            entry.as_ref().map_or(0, |entry| entry.value.weight() + uid.len() + entry.resource_version.len())
        };
        self.weight = self.weight - weight(&old) + weight(&new);
        if let Some(new) = &new {
            self.entries.insert(uid.clone(), new.clone());
        }
        let unchanged = match (&old, &new) {
            (Some(old), Some(new)) => {
                Arc::ptr_eq(&old.value, &new.value)
                    && (&old.malformed, &old.foreign_write) == (&new.malformed, &new.foreign_write)
            }
            (old, new) => old.is_none() && new.is_none(),
        };
        (!unchanged).then_some(Diff { uid, old, new })
    }

    /// Fails if the store is past a limit, or would be with this many more objects.
    pub(crate) fn check_room_for(&self, more: usize) -> Result<(), ApiError> {
        let excess = if self.entries.len().saturating_add(more) > T::LIMIT {
            format!("the cluster has more than the limit of {} {}", T::LIMIT, T::NAME)
        } else if self.weight > limits::KEPT_BYTES {
            format!("the cluster's {} take more than the limit of {} MiB", T::NAME, limits::KEPT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(ApiError::new(Fault::OverLimit, excess))
    }
}

#[cfg(test)]
mod tests {
    use cloudseed_core::model::Node;
    use serde_json::{Value, json};

    use super::*;

    fn node(uid: &str, version: u32, spec: Value, heartbeat: &str) -> Update<Node> {
        let conditions = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat}]);
        let metadata = json!({"name": "w1", "uid": uid, "resourceVersion": version.to_string()});
        let json = json!({"metadata": metadata, "spec": spec, "status": {"conditions": conditions}});
        crate::wire::decode(&json.to_string()).unwrap().1
    }

    #[test]
    fn a_heartbeat_moves_the_version_and_is_no_change() {
        let mut store = Store::default();
        assert!(store.apply(node("u", 1, json!({}), "a")).unwrap().is_some());
        assert!(store.apply(node("u", 2, json!({}), "b")).unwrap().is_none());
        assert_eq!(store.get("u").unwrap().resource_version, "2");
    }

    #[test]
    fn a_late_event_does_not_undo_a_write_and_a_late_answer_does_not_undo_a_deletion() {
        let mut store = Store::default();
        store.apply(node("u", 10, json!({"providerID": "x://1"}), "")).unwrap();
        store.apply(node("u", 9, json!({}), "")).unwrap();
        assert_eq!(store.get("u").unwrap().value.provider_id.as_deref(), Some("x://1"));
        store.apply(Update { uid: "u".into(), entry: None }).unwrap();
        store.refresh(node("u", 11, json!({}), "")).unwrap();
        assert_eq!((store.values().len(), store.weight), (0, 0));
    }

    #[test]
    fn an_undecodable_object_keeps_its_last_good_value() {
        let mut store = Store::default();
        store.apply(node("u", 1, json!({"providerID": "x://1"}), "")).unwrap();
        let entry = store.apply(node("u", 2, json!({"taints": 7}), "")).unwrap().unwrap().new.unwrap();
        assert_eq!(entry.value.provider_id.as_deref(), Some("x://1"));
        assert!(entry.malformed.unwrap().contains("expected a sequence"));
    }

    #[test]
    fn too_many_objects_or_bytes_are_refused() {
        let first_refusal = |spec: Value| {
            let mut store = Store::default();
            (1..).find_map(|n| Some((n, store.apply(node(&n.to_string(), 1, spec.clone(), "")).err()?.fault)))
        };
        assert_eq!(first_refusal(json!({})), Some((limits::NODES + 1, Fault::OverLimit)));
        let mut store = Store::default();
        store.apply(node("u", 1, json!({}), "")).unwrap();
        let fits = [limits::NODES - 1, limits::NODES, usize::MAX].map(|more| store.check_room_for(more).is_ok());
        assert_eq!(fits, [true, false, false]);
        let value = Arc::new(Node { provider_id: Some("x".repeat(limits::KEPT_BYTES)), ..Node::default() });
        let entry = Entry { value, resource_version: "1".into(), malformed: None, foreign_write: None };
        assert_eq!(store.apply(Update { uid: "u".into(), entry: Some(entry) }).unwrap_err().fault, Fault::OverLimit);
    }
}
