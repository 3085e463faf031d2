//! The documented exceptions to Covered: which pods may run without quota, and when.

use std::ops::Range;

use parking_lot::Mutex;
use serde_json::Value;
use support::api::collection;
use support::stand_in::name;

use crate::case::Case;
use crate::history::version;

/// Picks among the pods of one object.
pub type Which = fn(&Value) -> bool;

struct Excuse {
    /// KubeRay and the Job controller begin the names of an object's pods with its name.
    object: String,
    which: Which,
    /// In etcd's one sequence of versions.
    span: Range<u64>,
}

#[derive(Default)]
pub struct Excuses(Mutex<Vec<Excuse>>);

pub fn any_pod(_: &Value) -> bool {
    true
}

impl Excuses {
    pub fn add(&self, object: &str, which: Which, span: Range<u64>) {
        assert!(!object.is_empty(), "an excuse must name the object whose pods it is for");
        self.0.lock().push(Excuse { object: object.to_owned(), which, span });
    }

    pub fn allow(&self, pod: &Value, at_version: u64) -> bool {
        self.0.lock().iter().any(|excuse| {
            let rest = name(pod).strip_prefix(&excuse.object);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
                && (excuse.which)(pod)
                && excuse.span.contains(&at_version)
        })
    }

    /// The versions at which an excuse has just ended, or never does.
    pub fn ends(&self) -> Vec<u64> {
        self.0.lock().iter().map(|excuse| excuse.span.end).collect()
    }
}

impl Case {
    /// Lets some pods of one object run uncovered, from now until `end_excuses` or the test's end.
    pub async fn excuse(&self, object: &str, which: Which) {
        self.excuses.add(object, which, self.next_version().await..u64::MAX);
    }

    pub async fn end_excuses(&self) {
        let end = self.next_version().await;
        for excuse in self.excuses.0.lock().iter_mut() {
            excuse.span.end = excuse.span.end.min(end);
        }
    }

    /// The version that the next write to any object will have, or a lower one.
    pub async fn next_version(&self) -> u64 {
        let list = self.api().get(&collection("LimitRange", &self.name)).await.unwrap();
        version(&list) + 1
    }
}
