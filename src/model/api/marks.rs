//! Our annotations on a Ray object, as one value.

use super::{Meta, keys};

/// Each field is one annotation. A value stays the text that is stored, so reading allocates nothing,
/// and a value that we cannot decode is written back as it was.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks<'a> {
    /// The object is suspended on purpose, and does not wait in its queue.
    pub is_paused: bool,
    /// The manifest says `suspend: true`, and means "queue me".
    pub was_created_suspended: bool,
    /// The cluster has run, so its `replicas` are the autoscaler's.
    pub was_autoscaled: bool,
    /// We stopped the cluster while some of its workers waited for quota.
    pub is_partly_grown: bool,
    /// The object names a wrapper as its owner, and the wrapper's Workload does not cover it.
    pub is_outside_wrapper: bool,
    /// What we added to the running object, as JSON. `Ray::started` decodes it.
    pub start_record: Option<&'a str>,
    /// The deletion policy that the user gave the suspended RayJob, as JSON.
    pub parked_policy: Option<&'a str>,
    /// The `ray.io/initializing-timeout` that the user gave the RayService.
    pub parked_timeout: Option<&'a str>,
    /// The UID of the deactivated Workload that the user gave up by resuming the object.
    pub resumed: Option<&'a str>,
    /// Why KubeRay rejects the cluster.
    pub rejected: Option<&'a str>,
    /// Changes whenever a RayService's `rayClusterConfig` does.
    pub revision: Option<&'a str>,
    /// How the RayJob ended in a MultiKueue worker cluster.
    pub ended: Option<&'a str>,
    /// What last happened to the object, as JSON. `History::read` decodes it.
    pub history: Option<&'a str>,
    /// How many workers of each group wait for quota and why, as JSON.
    pub waiting_workers: Option<&'a str>,
    /// When a deletion was asked for that the webhook put off.
    pub deletion_requested: Option<&'a str>,
    /// What the draining cluster waits for, as JSON.
    pub awaited: Option<&'a str>,
    /// Since when nobody has used the cluster.
    pub idle_since: Option<&'a str>,
    /// When the user was warned that the idle cluster will be paused.
    pub idle_warned: Option<&'a str>,
}

impl<'a> Marks<'a> {
    pub fn read(meta: &'a Meta) -> Self {
        let mut marks = Self::default();
        for (key, value) in meta.annotations.iter() {
            let text = value.as_str();
            match key {
                keys::PAUSED => marks.is_paused = text == "true",
                keys::CREATED_SUSPENDED => marks.was_created_suspended = text == "true",
                keys::AUTOSCALED => marks.was_autoscaled = text == "true",
                keys::PARTLY_GROWN => marks.is_partly_grown = text == "true",
                keys::OUTSIDE_WRAPPER => marks.is_outside_wrapper = text == "true",
                keys::STARTED => marks.start_record = Some(text),
                keys::PARKED_POLICY => marks.parked_policy = Some(text),
                keys::PARKED_TIMEOUT => marks.parked_timeout = Some(text),
                keys::RESUMED => marks.resumed = Some(text),
                keys::REJECTED => marks.rejected = Some(text),
                keys::REVISION => marks.revision = Some(text),
                keys::ENDED => marks.ended = Some(text),
                keys::HISTORY => marks.history = Some(text),
                keys::WAITING_WORKERS => marks.waiting_workers = Some(text),
                keys::DELETION_REQUESTED => marks.deletion_requested = Some(text),
                keys::AWAITED => marks.awaited = Some(text),
                keys::IDLE_SINCE => marks.idle_since = Some(text),
                keys::IDLE_WARNED => marks.idle_warned = Some(text),
                _ => {}
            }
        }
        marks
    }

    /// Makes these the object's only marks. Any other annotation that only we may set is removed.
    ///
    /// This is for the webhook. The controller changes one annotation at a time, so that it keeps
    /// those that a later release has written.
    pub fn write(&self, meta: &mut Meta) {
        meta.annotations.retain(|key, _| !keys::is_ours(key));
        meta.set_flag(keys::PAUSED, self.is_paused);
        meta.set_flag(keys::CREATED_SUSPENDED, self.was_created_suspended);
        meta.set_flag(keys::AUTOSCALED, self.was_autoscaled);
        meta.set_flag(keys::PARTLY_GROWN, self.is_partly_grown);
        meta.set_flag(keys::OUTSIDE_WRAPPER, self.is_outside_wrapper);
        let texts = [
            (keys::STARTED, self.start_record),
            (keys::PARKED_POLICY, self.parked_policy),
            (keys::PARKED_TIMEOUT, self.parked_timeout),
            (keys::RESUMED, self.resumed),
            (keys::REJECTED, self.rejected),
            (keys::REVISION, self.revision),
            (keys::ENDED, self.ended),
            (keys::HISTORY, self.history),
            (keys::WAITING_WORKERS, self.waiting_workers),
            (keys::DELETION_REQUESTED, self.deletion_requested),
            (keys::AWAITED, self.awaited),
            (keys::IDLE_SINCE, self.idle_since),
            (keys::IDLE_WARNED, self.idle_warned),
        ];
        for (key, text) in texts {
            if let Some(text) = text {
                meta.annotate(key, text);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_annotation_of_ours_is_written_as_it_was_read() {
        let labels = [keys::SUBMITTED, keys::OWN_QUEUE];
        for key in keys::ON_RAY_OBJECTS.into_iter().filter(|key| !labels.contains(key)) {
            let mut stored = Meta::default();
            stored.annotate(key, "true");
            let mut written = Meta::default();
            Marks::read(&stored).write(&mut written);
            assert_eq!(written, stored, "{key}");
        }
    }

    #[test]
    fn writing_keeps_unreadable_values_and_the_users_own_annotations() {
        let mut wanted = Meta::default();
        wanted.annotate(keys::AWAITED, "{ not JSON");
        wanted.annotate(keys::IDLE_TIMEOUT, "1h");
        wanted.annotate("team", "a");
        let mut written = wanted.clone();
        written.annotate(keys::PAUSED, "true");
        written.annotate("rayquota.dev/unknown", "x");
        Marks::read(&wanted).write(&mut written);
        assert_eq!(written, wanted);
    }
}
