//! A write to a Ray object, with all that the webhook has looked up about it.

use super::Change;
use crate::decide::trial::probe::Reach;
use crate::model::api::{Object, Pod, Ray, Workload};

pub struct Request<'a> {
    /// `None` on creation.
    pub old: Option<&'a Ray>,
    pub new: &'a Ray,
    pub(super) change: &'a Change,
    /// The RayJob or RayService that owns the object.
    pub parent: Option<&'a Ray>,
    /// The cluster that the write makes a RayJob borrow.
    pub selected: Option<&'a Ray>,
    /// The object's Workloads as they are now, if `needs_workloads` says so.
    pub workloads: Vec<&'a Workload>,
    /// The object's pods, if `needs_pods` says so.
    pub pods: Vec<&'a Pod>,
    /// Filled in if `asks_for_more` says so.
    pub wrapper: Wrapper,
    pub dispatch: Dispatch,
    /// Whether Kueue takes objects that lack its label in this namespace. Filled in if `opts_in` says so.
    pub kueues_reach: Option<Reach>,
    /// The name of the user who writes.
    pub author: &'a str,
}

/// What is known of the owner that a write names.
#[derive(Default)]
pub struct Wrapper {
    /// Whether the write's author may update the owner's status, as only the owner's controller may.
    pub is_author: bool,
    /// The owner's Workloads and Ray objects.
    pub contents: Vec<Object>,
}

/// What a write has to do with MultiKueue.
#[derive(Default)]
pub struct Dispatch {
    /// Whether the object's queue has a MultiKueue check. `None` if that does not matter or is not known.
    pub queue_dispatches: Option<bool>,
    /// The write changes the spec of a dispatched object, in more than `suspend`.
    pub changes_spec: bool,
}

impl<'a> Request<'a> {
    pub fn new(change: &'a Change, parent: Option<&'a Ray>) -> Self {
        Self {
            old: change.old.as_ref(),
            new: &change.new,
            change,
            parent,
            selected: None,
            workloads: Vec::new(),
            pods: Vec::new(),
            wrapper: Wrapper::default(),
            dispatch: Dispatch::default(),
            kueues_reach: None,
            author: "",
        }
    }

    /// Whether KubeRay is creating the cluster of a RayJob or RayService.
    pub fn creates_child(&self) -> bool {
        self.old.is_none() && self.parent.is_some()
    }

    /// Whether the write creates an object that belongs to no RayJob or RayService.
    pub(super) fn creates_top_level_object(&self) -> bool {
        self.old.is_none() && self.parent.is_none()
    }

    /// Whether the user sets `suspend: false` on purpose, and not by applying the same manifest again.
    pub(super) fn resumes(&self) -> bool {
        let is_meant = self.change.manifest.as_ref().is_none_or(|manifest| manifest.was_suspended);
        is_meant && self.old.is_some_and(Ray::is_suspended) && !self.new.is_suspended()
    }
}
