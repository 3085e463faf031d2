//! Runs the audit over a namespace's history.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use support::audit::{self, CLAIM, Peaks, claim_of};
use support::stand_in::name;

use crate::excuses::Excuses;
use crate::history::{State, uid, version};

/// Shows `look` each change, with all that exists after it and the claims that it touches.
/// Returns what exists in the end, by UID.
fn replay(
    states: &[State],
    mut look: impl FnMut(&Value, &BTreeMap<&str, &Value>, &str),
) -> BTreeMap<&str, &Value> {
    let mut existing = BTreeMap::new();
    for (object, is_deleted) in states {
        let old = if *is_deleted {
            existing.remove(uid(object))
        } else {
            existing.insert(uid(object), object)
        };
        for claim in old.into_iter().chain([object]).map(claim_of).collect::<BTreeSet<_>>() {
            look(object, &existing, claim);
        }
    }
    existing
}

/// What is adopted gets its claim label one object at a time, and belonged to the claim all along.
fn labelled_from_birth(states: &[State]) -> Vec<State> {
    let labelled = states.iter().rev().map(|(object, _)| (uid(object), claim_of(object)));
    let first: BTreeMap<&str, &str> = labelled.filter(|(_, claim)| !claim.is_empty()).collect();
    let mut states = states.to_vec();
    for (object, _) in states.iter_mut().filter(|(object, _)| claim_of(object).is_empty()) {
        if let Some(&claim) = first.get(uid(object)) {
            object["metadata"]["labels"][CLAIM] = claim.into();
        }
    }
    states
}

/// Takes the states of pods and Workloads, and returns the first gap.
pub fn covered(states: &[State], excuses: &Excuses) -> Result<(), String> {
    let check = |existing: &BTreeMap<&str, &Value>, claim: &str, at_version: u64, when: &str| {
        let counts = |object: &&Value| {
            claim_of(object) == claim
                && !(object["kind"] == "Pod" && excuses.allow(object, at_version))
        };
        let members: Vec<&Value> = existing.values().copied().filter(counts).collect();
        audit::covered(claim, &members)
            .map_err(|gap| format!("{gap}, {when}, at version {at_version}"))
    };
    let states = labelled_from_birth(states);
    let mut outcome = Ok(());
    replay(&states, |changed, existing, claim| {
        if outcome.is_ok() {
            let when = format!("after {} {} changed", changed["kind"], name(changed));
            outcome = check(existing, claim, version(changed), &when);
        }
    });
    // A pod that outlasts its excuse is uncovered, though nothing may change after that.
    for end in excuses.ends().into_iter().filter(|end| *end != u64::MAX) {
        let before = states.partition_point(|(object, _)| version(object) < end);
        let existing = replay(&states[..before], |_, _, _| {});
        for claim in existing.values().map(|object| claim_of(object)).collect::<BTreeSet<_>>() {
            check(&existing, claim, end, "when an excuse ended")?;
        }
    }
    outcome
}

/// Takes the states of Workloads, RayClusters and RayJobs.
pub fn peaks(states: &[State]) -> Peaks {
    let mut peaks = Peaks::default();
    replay(states, |_, existing, claim| peaks.observe(claim, existing.values().copied()));
    peaks
}
