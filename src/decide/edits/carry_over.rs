//! Which of our marks an object has after a write.
//!
//! A review begins by dropping every mark that the writer sent, so that nobody can forge one, or
//! lose one by replacing the object. This file alone takes marks over from the old object.
//!
//! The exceptions are the marks that the review itself needs. `intent.rs` undoes the start record, the
//! parked policy and the parked timeout, and the review makes them anew as it edits the spec. That
//! file also keeps `was_autoscaled`, and `wrapper.rs` works out `is_outside_wrapper`.

use jiff::Timestamp;

use super::Request;
use super::review::Transition;
use crate::decide::history::edits::{Edit, after_edit};
use crate::model::api::{Kind, Marks, Ray, keys};

/// Completes the marks of `reviewed`, the object as it will be stored.
pub(super) fn carry_over(
    request: &Request,
    transition: Transition,
    reviewed: &mut Ray,
    now: Timestamp,
) {
    let revision = revision(request, transition, reviewed);
    let mut marks = Marks { revision: revision.as_deref(), ..reviewed.marks() };
    if transition == Transition::TakenIn {
        note_first_suspend(&mut marks, request);
    }
    if let Some(old) = request.old {
        carry_lifecycle(&mut marks, request, transition, old, reviewed);
        carry_activity(&mut marks, request, old, reviewed);
    }
    let mut meta = reviewed.meta.clone();
    marks.write(&mut meta);
    reviewed.meta = meta;
    if let Some(old) = request.old
        && !matches!(transition, Transition::Unmanaged | Transition::TakenIn)
    {
        let is_stopped = transition == Transition::Stopped;
        let edit = Edit { old, reviewed, author: request.author, is_stopped };
        if let Some(history) = after_edit(edit, now) {
            reviewed.meta.annotate(keys::HISTORY, history);
        }
    }
}

/// `suspend: true` on a new object means "queue me", unless the object is a copy of a paused one,
/// such as one that is restored from a backup.
fn note_first_suspend(marks: &mut Marks, request: &Request) {
    let new = request.new;
    let is_queued_by_itself = !new.is_child() && !new.borrows_cluster() && !new.has_ended();
    if request.old.is_none() && new.is_suspended() && is_queued_by_itself {
        marks.is_paused = new.marks().is_paused;
        marks.was_created_suspended = !marks.is_paused;
    }
}

fn carry_lifecycle<'a>(
    marks: &mut Marks<'a>,
    request: &Request<'a>,
    transition: Transition,
    old: &'a Ray,
    reviewed: &Ray,
) {
    let before = old.marks();
    let says_suspend = request.new.is_suspended();
    match transition {
        Transition::Unmanaged | Transition::TakenIn => return,
        Transition::Dispatched => {
            marks.is_paused = reviewed.is_suspended() && (old.is_paused() || !old.is_suspended());
            marks.ended = before.ended;
        }
        Transition::Kept => {
            // We never suspend a RayService, so its `suspend` is always a pause.
            marks.is_paused = old.kind() == Kind::RayService && reviewed.is_suspended();
            marks.waiting_workers = before.waiting_workers;
        }
        Transition::StillSuspended => {
            marks.resumed = given_up_workload(request).or(before.resumed);
            marks.is_partly_grown = before.is_partly_grown;
            // An edit may have corrected a cluster that KubeRay rejected, so the edit queues it again.
            let may_be_corrected = before.rejected.is_some() && request.change.edits_cluster;
            if says_suspend && !may_be_corrected {
                marks.is_paused = before.is_paused;
                marks.rejected = before.rejected;
            }
        }
        Transition::Paused => marks.is_paused = true,
        Transition::Stopped => {}
    }
    // `suspend: true` goes on meaning "queue me" until a manifest without it is applied.
    let manifest_drops_suspend = request.change.manifest.is_some() && !says_suspend;
    marks.was_created_suspended = before.was_created_suspended && !manifest_drops_suspend;
}

/// The marks of a drain and of idleness carry over whether or not the object has a queue.
fn carry_activity<'a>(marks: &mut Marks<'a>, request: &Request, old: &'a Ray, reviewed: &Ray) {
    let before = old.marks();
    // A user may take a request for deletion back, but never make or alter one by hand.
    if old.is_deletion_deferred() && request.new.marks().deletion_requested.is_some() {
        marks.deletion_requested = before.deletion_requested;
        marks.awaited = before.awaited;
    }
    if old.is_on() && reviewed.is_on() {
        marks.idle_since = before.idle_since;
        marks.idle_warned = before.idle_warned;
    }
}

/// The UID of the Workload that Kueue deactivated, if the write resumes the object. Users may not
/// edit Workloads, so this is how they queue an object again after its time limit.
fn given_up_workload<'a>(request: &Request<'a>) -> Option<&'a str> {
    if !request.resumes() {
        return None;
    }
    let mut workloads = request.workloads.iter().copied();
    let deactivated = workloads.find(|workload| workload.deactivation_by_kueue().is_some())?;
    Some(&deactivated.meta.uid)
}

/// KubeRay copies a RayService's revision to each cluster that it makes, so a cluster with another
/// revision is out of date.
fn revision(request: &Request, transition: Transition, reviewed: &Ray) -> Option<String> {
    if transition == Transition::Unmanaged || reviewed.is_dispatched() {
        return None;
    }
    let stored = request.old.and_then(|old| old.marks().revision);
    if reviewed.kind() == Kind::RayService {
        if let Some(old) = request.old
            && request.change.edits_cluster
        {
            return Some(old.meta.generation.saturating_add(1).to_string());
        }
        stored.map(str::to_owned)
    } else if request.parent.is_some() {
        request.new.marks().revision.or(stored).map(str::to_owned)
    } else {
        None
    }
}
