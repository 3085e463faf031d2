//! What the message of an eviction says about a preemption. Kueue has no field for any of it.

use super::{Kind, Target};

/// These words stand before the preemptor's name in our own two messages.
pub const GIVES_WAY_TO: &str = "gives way to ";
pub const TO_MAKE_ROOM_FOR: &str = "to make room for ";

pub const FAIR_SHARING: &str = "InCohortFairSharing";

/// A part of Kueue's message, and the reason that Kueue's `Preempted` condition gives with it.
const POLICIES: [(&str, &str); 4] = [
    ("prioritization in", "InClusterQueue"),
    ("while borrowing", "InCohortReclaimWhileBorrowing"),
    ("reclamation", "InCohortReclamation"),
    ("Fair Sharing", FAIR_SHARING),
];

/// The Workload that another was preempted for. Kueue gives its UID, and we give its name.
#[derive(Clone, Debug, PartialEq)]
pub enum Preemptor<'a> {
    Uid(&'a str),
    Named(Target),
}

#[derive(Debug, PartialEq)]
pub struct PreemptionMessage<'a> {
    pub preemptor: Preemptor<'a>,
    pub cluster_queue: Option<&'a str>,
    /// Which of Kueue's policies allowed it.
    pub policy: Option<&'static str>,
}

impl<'a> PreemptionMessage<'a> {
    /// Returns `None` if `text` names no preemptor. It may be an event that quotes an eviction.
    pub fn parse(text: &'a str) -> Option<Self> {
        let word_after = |start: &str| text.split_once(start)?.1.split([',', ';', ' ']).next();
        let preemptor = match word_after(TO_MAKE_ROOM_FOR).or_else(|| word_after(GIVES_WAY_TO)) {
            Some(name) => {
                let (namespace, name) = name.split_once('/')?;
                Preemptor::Named(Target::new(Kind::Workload, namespace, name))
            }
            None => Preemptor::Uid(word_after("accommodate a workload (UID: ")?),
        };
        let path = word_after("preemptor path: ").and_then(|path| path.rsplit_once('/'));
        let policy = POLICIES.iter().find(|(part, _)| text.contains(part));
        Some(Self {
            preemptor,
            cluster_queue: path.map(|(_, queue)| queue),
            policy: policy.map(|(_, policy)| *policy),
        })
    }
}
