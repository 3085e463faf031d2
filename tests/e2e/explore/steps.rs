//! A drawn history. It does not depend on what happens, so any part of it can be replayed.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::objects::{PlainJob, RayObject};
use super::site::{Site, one_in, pick};

const STEPS: usize = 22;
const FIRST_OBJECTS: usize = 2;
/// So that the later steps find something running.
const TIME_TO_START: Duration = Duration::from_millis(2500);

#[derive(Clone, Debug)]
pub struct Step {
    /// From 1, in the whole history.
    pub number: usize,
    pub action: Action,
    /// Before the next step. A short one lets the two race.
    pub pause: Duration,
}

#[derive(Clone, Debug)]
pub enum Action {
    Create(RayObject),
    Submit(PlainJob),
    /// By its user, or by its autoscaler if it has one.
    Scale {
        object: RayObject,
        group: usize,
        replicas: u32,
    },
    /// Changes the CPUs of the first group's workers.
    Resize {
        object: RayObject,
        millicores: u32,
    },
    /// A new image for a service, and a new size of its first group.
    Upgrade {
        object: RayObject,
        replicas: u32,
    },
    Prioritize {
        object: RayObject,
        class: &'static str,
    },
    Pause(RayObject),
    Resume(RayObject),
    Delete {
        object: RayObject,
        in_foreground: bool,
    },
    Cancel(PlainJob),
    /// One of its workers will hang in Terminating when it is deleted.
    Wedge(RayObject),
    EndRayJobs,
    DrainQueue(usize),
    ResumeQueue(usize),
    /// With a number that picks among the nodes that have pods.
    LoseNode(usize),
    RemoveEmptyNodes,
    DelayStarts,
    /// New nodes take the place of those that are gone, and pods start again.
    RestoreNodes,
    KillRayquota,
}

/// What the steps so far have made and not deleted.
struct Author<'a> {
    site: &'a Site,
    objects: Vec<RayObject>,
    jobs: Vec<PlainJob>,
    made: usize,
    /// Steps that undo an earlier one, and come soon.
    undoings: Vec<Action>,
}

pub fn draw(random: &mut Rng, site: &Site) -> Vec<Step> {
    let mut author =
        Author { site, objects: Vec::new(), jobs: Vec::new(), made: 0, undoings: Vec::new() };
    let mut steps = Vec::new();
    while steps.len() < STEPS || !author.undoings.is_empty() {
        let is_time_to_undo = steps.len() >= STEPS || one_in(random, 3);
        let action = if is_time_to_undo && !author.undoings.is_empty() {
            author.undoings.remove(0)
        } else {
            author.next(random)
        };
        let mut pause = Duration::from_millis(pick(random, &[20, 200, 600, 600, 1200, 2500]));
        if steps.len() + 1 == FIRST_OBJECTS {
            pause = TIME_TO_START;
        }
        steps.push(Step { number: steps.len() + 1, action, pause });
    }
    steps
}

/// The steps with the numbers that `keep` picks. They keep their times, since a fault may need that.
pub fn only(steps: &[Step], keep: impl Fn(usize) -> bool) -> Vec<Step> {
    let mut kept: Vec<Step> = Vec::new();
    for step in steps {
        if keep(step.number) {
            kept.push(step.clone());
        } else if let Some(last) = kept.last_mut() {
            last.pause += step.pause;
        }
    }
    if let Some(last) = kept.last_mut() {
        last.pause = Duration::ZERO;
    }
    kept
}

impl Author<'_> {
    fn next(&mut self, random: &mut Rng) -> Action {
        if self.objects.len() < FIRST_OBJECTS {
            return self.create(random);
        }
        match random.u32(..100) {
            0..13 => self.create(random),
            13..25 => {
                self.made += 1;
                let job = PlainJob::draw(random, self.made, self.site);
                self.jobs.push(job.clone());
                Action::Submit(job)
            }
            25..29 if !self.jobs.is_empty() => {
                Action::Cancel(self.jobs.remove(random.usize(..self.jobs.len())))
            }
            29..32 => {
                let queue = random.usize(..self.site.queues.len());
                self.undoings.push(Action::ResumeQueue(queue));
                Action::DrainQueue(queue)
            }
            32..42 => {
                if random.bool() {
                    self.undoings.push(Action::RestoreNodes);
                }
                match random.u32(..5) {
                    0 => Action::DelayStarts,
                    1 | 2 => Action::LoseNode(random.usize(..100)),
                    _ => Action::RemoveEmptyNodes,
                }
            }
            42..46 => Action::KillRayquota,
            _ => self.edit(random),
        }
    }

    fn create(&mut self, random: &mut Rng) -> Action {
        self.made += 1;
        let object = RayObject::draw(random, self.made, self.site);
        self.objects.push(object.clone());
        Action::Create(object)
    }

    fn edit(&mut self, random: &mut Rng) -> Action {
        let index = random.usize(..self.objects.len());
        let object = self.objects[index].clone();
        let can_scale = object.kind == "RayCluster" || object.autoscales;
        match random.u32(..100) {
            0..9 => {
                self.objects.remove(index);
                Action::Delete { object, in_foreground: one_in(random, 3) }
            }
            9..17 => {
                if !one_in(random, 4) {
                    self.undoings.push(Action::Resume(object.clone()));
                }
                Action::Pause(object)
            }
            17..27 => Action::Prioritize { object, class: pick(random, &["raised", "urgent"]) },
            27..33 => Action::Wedge(object),
            33..40 if object.kind == "RayCluster" => {
                if random.bool() {
                    self.undoings.push(Action::Resize { object: object.clone(), millicores: 1000 });
                }
                Action::Resize { object, millicores: pick(random, &[500, 1500]) }
            }
            33..50 if object.kind == "RayJob" => Action::EndRayJobs,
            roll if object.kind == "RayService" && (roll < 65 || !can_scale) => {
                let replicas = random.u32(object.groups[0].minimum..=3);
                Action::Upgrade { object, replicas }
            }
            _ if can_scale => self.scale(random, index),
            _ => self.create(random),
        }
    }

    fn scale(&mut self, random: &mut Rng, index: usize) -> Action {
        let object = self.objects[index].clone();
        let group = random.usize(..object.groups.len());
        let before = &mut self.objects[index].groups[group];
        let replicas = pick(random, &[0, 1, 2, 3, 4, 6, 9]) / before.hosts;
        let replicas = replicas.max(before.minimum);
        if one_in(random, 3) {
            let replicas = before.replicas;
            self.undoings.push(Action::Scale { object: object.clone(), group, replicas });
        } else {
            before.replicas = replicas;
        }
        Action::Scale { object, group, replicas }
    }
}

impl Action {
    /// Steps about the same thing are left out together when a history is shortened.
    pub fn topic(&self) -> &str {
        use Action::*;
        match self {
            Create(object) | Pause(object) | Resume(object) | Wedge(object) => &object.name,
            Scale { object, .. }
            | Resize { object, .. }
            | Upgrade { object, .. }
            | Prioritize { object, .. }
            | Delete { object, .. } => &object.name,
            Submit(job) | Cancel(job) => &job.name,
            DrainQueue(_) | ResumeQueue(_) => "queues",
            LoseNode(_) | RemoveEmptyNodes | DelayStarts | RestoreNodes => "nodes",
            EndRayJobs => "endings",
            KillRayquota => "kills",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.topic();
        match self {
            Self::Create(object) => write!(f, "Create {object}"),
            Self::Submit(job) => write!(f, "Create {job}"),
            Self::Scale { group, replicas, .. } => {
                write!(f, "Scale g{group} of {name} to {replicas}")
            }
            Self::Resize { millicores, .. } => write!(f, "Give g0 of {name} {millicores}m a pod"),
            Self::Upgrade { replicas, .. } => write!(f, "Upgrade {name}, with {replicas} in g0"),
            Self::Prioritize { class, .. } => write!(f, "Give {name} the priority {class}"),
            Self::Pause(_) => write!(f, "Pause {name}"),
            Self::Resume(_) => write!(f, "Resume {name}"),
            Self::Delete { in_foreground: true, .. } => {
                write!(f, "Delete {name} in the foreground")
            }
            Self::Delete { .. } | Self::Cancel(_) => write!(f, "Delete {name}"),
            Self::Wedge(_) => write!(f, "A worker of {name} will hang when it is deleted"),
            Self::EndRayJobs => f.write_str("The running RayJobs succeed"),
            Self::DrainQueue(queue) => write!(f, "Drain q{queue}"),
            Self::ResumeQueue(queue) => write!(f, "Resume q{queue}"),
            Self::LoseNode(_) => f.write_str("A node with pods is lost"),
            Self::RemoveEmptyNodes => f.write_str("The empty nodes are removed"),
            Self::DelayStarts => f.write_str("New Ray pods do not start"),
            Self::RestoreNodes => f.write_str("The missing nodes are replaced, and pods start"),
            Self::KillRayquota => f.write_str("rayquota is killed, and started again"),
        }
    }
}
