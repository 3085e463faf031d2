//! The two labels by which a Ray object names its LocalQueue. An empty label names no queue.

use super::{Kind, Ray, keys};

impl Ray {
    /// The LocalQueue that our label names, or else the one that Kueue's does.
    pub fn queue(&self) -> Option<&str> {
        self.own_queue().or(self.kueues_queue())
    }

    pub fn own_queue(&self) -> Option<&str> {
        self.meta.label(keys::OWN_QUEUE).filter(|name| !name.is_empty())
    }

    pub fn kueues_queue(&self) -> Option<&str> {
        self.meta.label(keys::QUEUE).filter(|name| !name.is_empty())
    }

    /// Whether the object names its queue in a way that Kueue's built-in integration ignores.
    pub fn has_only_our_label(&self) -> bool {
        self.own_queue().is_some() && self.kueues_queue().is_none()
    }

    /// The key of the label that names the object's queue.
    pub fn queue_label(&self) -> &'static str {
        if self.own_queue().is_some() { keys::OWN_QUEUE } else { keys::QUEUE }
    }

    /// The kind of the object that the user made. For a job's or service's cluster, that is its parent.
    pub fn top_kind(&self) -> Kind {
        match self.meta.ray_controller() {
            Some((parent, _)) if self.is_child() => parent,
            _ => self.kind(),
        }
    }
}
