//! A stand-in for a training job. It progresses on its running workers, and loses what it has not saved.

use std::collections::BTreeSet;

/// How long the job takes to load its checkpoint, at each start and each change of size.
pub const LOAD: f64 = 3.0;
/// How long a save stops the job. That is longer than a pod's usual grace period.
pub const SAVE: f64 = 1.0;
/// How long an elastic job computes before it saves and restarts to take in new workers.
pub const RESIZE_AFTER: f64 = 10.0;

/// A running pod of the job's cluster.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub is_head: bool,
    /// It has had SIGTERM.
    pub is_terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Activity {
    Waiting,
    Loading { left: f64 },
    Computing { since_save: f64 },
    Saving { left: f64 },
}

pub struct Training {
    work: f64,
    fewest_workers: usize,
    checkpoint_every: f64,
    activity: Activity,
    /// The head and the workers that it runs on. Losing any of them costs the unsaved work.
    members: BTreeSet<String>,
    saved: f64,
    unsaved: f64,
    /// Work that was done, and has to be done again.
    pub lost: f64,
    /// What its workers spent on loading and saving.
    pub overhead: f64,
}

impl Training {
    pub fn new(work: f64, fewest_workers: u32, checkpoint_every: f64) -> Self {
        Self {
            work,
            fewest_workers: fewest_workers as usize,
            checkpoint_every,
            activity: Activity::Waiting,
            members: BTreeSet::new(),
            saved: 0.0,
            unsaved: 0.0,
            lost: 0.0,
            overhead: 0.0,
        }
    }

    /// The work that is done and has not been lost.
    pub fn progress(&self) -> f64 {
        (self.saved + self.unsaved).min(self.work)
    }

    pub fn is_done(&self) -> bool {
        self.progress() >= self.work
    }

    /// A terminating pod can end early once the job no longer uses it.
    pub fn uses(&self, pod: &str) -> bool {
        self.members.contains(pod)
    }

    /// Runs for a short while on these nodes.
    pub fn advance(&mut self, minutes: f64, nodes: &[Node]) {
        if self.is_done() {
            return self.stop();
        }
        let members: Vec<&Node> = nodes.iter().filter(|node| self.uses(&node.name)).collect();
        if members.len() < self.members.len() {
            self.lost += std::mem::take(&mut self.unsaved);
            return self.stop();
        }
        let must_leave = members.iter().any(|node| node.is_terminating);
        let could_grow = nodes.iter().any(|node| !node.is_terminating && !self.uses(&node.name));
        let effort = minutes * members.iter().filter(|node| !node.is_head).count() as f64;
        match self.activity {
            Activity::Waiting => self.start(nodes),
            Activity::Loading { .. } if must_leave || could_grow => self.start(nodes),
            Activity::Loading { left } => {
                self.overhead += effort;
                self.activity = if left > minutes {
                    Activity::Loading { left: left - minutes }
                } else {
                    Activity::Computing { since_save: 0.0 }
                };
            }
            Activity::Computing { since_save } => {
                self.unsaved += effort;
                let since_save = since_save + minutes;
                let is_due = since_save >= self.checkpoint_every
                    || (could_grow && since_save >= RESIZE_AFTER);
                self.activity = if must_leave || is_due {
                    Activity::Saving { left: SAVE }
                } else {
                    Activity::Computing { since_save }
                };
            }
            Activity::Saving { left } => {
                self.overhead += effort;
                if left > minutes {
                    self.activity = Activity::Saving { left: left - minutes };
                    return;
                }
                self.saved += std::mem::take(&mut self.unsaved);
                if must_leave || could_grow {
                    self.start(nodes);
                } else {
                    self.activity = Activity::Computing { since_save: 0.0 };
                }
            }
        }
    }

    /// Starts anew on the nodes that stay, if those are enough.
    fn start(&mut self, nodes: &[Node]) {
        let staying = || nodes.iter().filter(|node| !node.is_terminating);
        let has_head = staying().any(|node| node.is_head);
        if has_head && staying().filter(|node| !node.is_head).count() >= self.fewest_workers {
            self.members = staying().map(|node| node.name.clone()).collect();
            self.activity = Activity::Loading { left: LOAD };
        } else {
            self.stop();
        }
    }

    fn stop(&mut self) {
        self.members.clear();
        self.activity = Activity::Waiting;
    }
}
