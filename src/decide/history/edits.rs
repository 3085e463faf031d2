//! The webhook's part: an object's history after a user's write.

use jiff::Timestamp;

use crate::model::api::history::{History, Incident};
use crate::model::api::{Kind, Ray};

/// A user's write to an object that we manage.
pub struct Edit<'a> {
    pub old: &'a Ray,
    /// The object as it will be stored, with all its other marks.
    pub reviewed: &'a Ray,
    /// The user that the API server names.
    pub author: &'a str,
    /// The webhook has suspended the running object.
    pub is_stopped: bool,
}

/// The old object's history, with the pause or the stop that the write makes.
pub fn after_edit(
    Edit { old, reviewed, author, is_stopped }: Edit,
    now: Timestamp,
) -> Option<String> {
    let was_paused = old.is_paused() || (old.kind() == Kind::RayService && old.is_suspended());
    let pauses = reviewed.is_paused() && !was_paused;
    if !pauses && !is_stopped {
        return old.marks().history.map(str::to_owned);
    }
    let incident = |reason| Some(Incident { by: author.to_owned(), ..Incident::new(now, reason) });
    let mut history = History::read(&old.meta);
    if pauses {
        history.paused = incident(Incident::SUSPENDED);
    } else {
        history.stopped = incident(Incident::OUTGROWN);
    }
    Some(history.encode())
}
