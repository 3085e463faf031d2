//! What one rule comes to.

use jiff::Timestamp;

use crate::decide::event::Event;
use crate::decide::step::Step;
use crate::model::claim::Deadline;

/// A rule may also return a step, a list of steps, an `Option` or a `Result`, which become this.
#[derive(Debug, Default)]
pub struct Outcome {
    pub steps: Vec<Step>,
    /// Why there can be no step until someone acts.
    pub obstacle: Option<Event>,
    /// When the rule may have a step, with time alone.
    pub wake_at: Option<Timestamp>,
}

impl Outcome {
    /// The step once the deadline has passed, and until then a wish to be woken at the deadline.
    pub fn after(deadline: Deadline, step: Step) -> Self {
        if deadline.has_passed() { step.into() } else { Self::default().waking_at(deadline) }
    }

    pub fn waking_at(self, deadline: Deadline) -> Self {
        Self { wake_at: deadline.pending(), ..self }
    }
}

impl From<Step> for Outcome {
    fn from(step: Step) -> Self {
        vec![step].into()
    }
}

impl From<Vec<Step>> for Outcome {
    fn from(steps: Vec<Step>) -> Self {
        Self { steps, ..Self::default() }
    }
}

impl<T: Into<Self>> From<Option<T>> for Outcome {
    fn from(outcome: Option<T>) -> Self {
        match outcome {
            Some(outcome) => outcome.into(),
            None => Self::default(),
        }
    }
}

impl<T: Into<Self>> From<Result<T, Event>> for Outcome {
    fn from(outcome: Result<T, Event>) -> Self {
        match outcome {
            Ok(outcome) => outcome.into(),
            Err(obstacle) => Self { obstacle: Some(obstacle), ..Self::default() },
        }
    }
}
