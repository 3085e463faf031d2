//! A map for a handful of entries, with shared keys. A `BTreeMap` takes over 500 bytes for one
//! entry.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::Shared;

/// The entries are sorted by key.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, V>")]
pub struct SmallMap<V>(Vec<(Shared<String>, V)>);

/// Labels, annotations and selectors.
pub type StringMap = SmallMap<Shared<String>>;

impl<V> SmallMap<V> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        self.position(key).ok().map(|index| &self.0[index].1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_ok()
    }

    pub fn insert(&mut self, key: &str, value: V) {
        match self.position(key) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => self.0.insert(index, (key.to_owned().into(), value)),
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.retain(|other, _| other != key);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &V) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(key))
    }
}

impl<V: Clone> SmallMap<V> {
    /// Adds the entries of `other`. Where both have a key, `combine` is given ours and theirs.
    pub fn merge(&mut self, other: &Self, combine: impl Fn(&V, &V) -> V) {
        for (key, theirs) in &other.0 {
            match self.position(key) {
                Ok(index) => self.0[index].1 = combine(&self.0[index].1, theirs),
                Err(index) => self.0.insert(index, (key.clone(), theirs.clone())),
            }
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.merge(other, |_, theirs| theirs.clone());
    }

    pub fn map(&self, change: impl Fn(&V) -> V) -> Self {
        Self(self.0.iter().map(|(key, value)| (key.clone(), change(value))).collect())
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(key, _)| keep(key)).cloned().collect())
    }
}

impl StringMap {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(|value| value.as_str())
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.insert(key, value.into().into());
    }

    /// A copy in the form that kube's label selectors take.
    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect()
    }
}

impl<V> Default for SmallMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Into<String>, V, W: Into<V>> FromIterator<(K, W)> for SmallMap<V> {
    fn from_iter<I: IntoIterator<Item = (K, W)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value.into()));
        BTreeMap::from_iter(entries).into()
    }
}

impl<V> From<BTreeMap<String, V>> for SmallMap<V> {
    fn from(sorted: BTreeMap<String, V>) -> Self {
        Self(sorted.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl<V: Serialize> Serialize for SmallMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
