use jiff::SignedDuration;

use crate::api::{Kind, Pod, Ray, Template, Workload, Write};

/// The most writes in one step, so that a large cluster does not starve the others.
const BATCH: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Names the step in logs and metrics.
    pub action: &'static str,
    /// Any subset of them may succeed.
    pub writes: Vec<Write>,
    pub note: Option<Note>,
    /// The step rests on something being absent, which a cache that lags cannot show.
    pub needs_fresh_view: bool,
    pub gives_quota_back: bool,
    /// On the step that ends a wait for quota: the ClusterQueue, and how long the wait was.
    pub waited: Option<(String, SignedDuration)>,
}

/// Something to tell the user, as an event.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Note {
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason, message: message.into() }
    }

    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }
}

impl Step {
    pub fn new(action: &'static str, write: Write) -> Self {
        Self {
            action,
            writes: vec![write],
            note: None,
            needs_fresh_view: false,
            gives_quota_back: false,
            waited: None,
        }
    }

    /// `None` if there is nothing to write.
    pub fn batch(action: &'static str, writes: impl IntoIterator<Item = Write>) -> Option<Self> {
        let mut writes = writes.into_iter().take(BATCH);
        let mut step = Self::new(action, writes.next()?);
        step.writes.extend(writes);
        Some(step)
    }

    pub fn edit_ray(action: &'static str, ray: &Ray, change: impl FnOnce(&mut Ray)) -> Self {
        let mut after = ray.clone();
        change(&mut after);
        Self::new(action, Write::edit(ray.kind(), &ray.meta, ray, &after))
    }

    pub fn edit_workload(
        action: &'static str,
        workload: &Workload,
        change: impl FnOnce(&mut Workload),
    ) -> Self {
        let mut after = workload.clone();
        change(&mut after);
        Self::new(action, Write::edit(Kind::Workload, &workload.meta, workload, &after))
    }

    pub fn delete_workload(workload: &Workload) -> Self {
        Self::new("delete-workload", Write::delete(Kind::Workload, &workload.meta)).on_fresh_view()
    }

    /// Marks a step that returns quota, which always rests on pods being absent.
    pub fn giving_quota_back(self) -> Self {
        Self { gives_quota_back: true, ..self.on_fresh_view() }
    }

    pub fn noting(self, note: Note) -> Self {
        Self { note: Some(note), ..self }
    }

    pub fn on_fresh_view(self) -> Self {
        Self { needs_fresh_view: true, ..self }
    }
}

pub fn edit_pod(pod: &Pod, change: impl FnOnce(&mut Template)) -> Write {
    let before = pod.as_template();
    let mut after = before.clone();
    change(&mut after);
    Write::edit(Kind::Pod, &pod.meta, &before, &after)
}
