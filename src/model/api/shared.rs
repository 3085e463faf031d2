//! Values that are stored once, however many objects have them.
//!
//! Most of what a cache of Ray objects holds is the same few label keys, label values and pod specs.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::thread::LocalKey;

use serde::{Deserialize, Serialize};
use weak_table::WeakValueHashMap;

/// A `T` that equal values share. A change goes to a private copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(from = "T", bound(deserialize = "T: Pooled + Deserialize<'de>"))]
pub struct Shared<T>(Arc<T>);

/// The values in use, by the hash of their text.
pub type ValuePool<T> = RefCell<WeakValueHashMap<u64, Weak<T>>>;

pub trait Pooled: Clone + PartialEq + 'static {
    fn pool() -> &'static LocalKey<ValuePool<Self>>;

    /// Only values with the same text are shared. `1Ki` and `1024` are equal quantities, but a
    /// Workload's digest depends on the spelling.
    fn text(&self) -> impl AsRef<[u8]>;
}

impl Pooled for String {
    fn pool() -> &'static LocalKey<ValuePool<Self>> {
        thread_local!(static POOL: ValuePool<String> = ValuePool::default());
        &POOL
    }

    fn text(&self) -> impl AsRef<[u8]> {
        self
    }
}

impl<T: Pooled> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(value.text().as_ref());
        let key = hasher.finish();
        T::pool().with_borrow_mut(|pool| {
            if let Some(pooled) = pool.get(&key)
                && *pooled == value
            {
                return Self(pooled);
            }
            // A clone has no spare capacity.
            let first = Arc::new(value.clone());
            pool.insert(key, Arc::clone(&first));
            Self(first)
        })
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        // This also takes the value out of the pool, which has only a weak reference.
        Arc::make_mut(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::api::PodSpec;

    fn spec(memory: &str) -> Shared<PodSpec> {
        serde_json::from_value(json!({"overhead": {"memory": memory}})).unwrap()
    }

    #[test]
    fn equal_values_share_until_one_is_changed() {
        let (first, mut second) = (spec("1Ki"), spec("1Ki"));
        assert!(Arc::ptr_eq(&first.0, &second.0));
        second.add_gate("a");
        assert!(!first.has_gate("a") && !spec("1Ki").has_gate("a"));
    }

    #[test]
    fn an_amount_keeps_its_spelling() {
        let (binary, decimal) = (spec("1Ki"), spec("1024"));
        assert_eq!(
            [&json!(binary)["overhead"]["memory"], &json!(decimal)["overhead"]["memory"]],
            ["1Ki", "1024"]
        );
    }
}
