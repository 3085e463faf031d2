//! Workload slices, which Kueue's built-in integration and version 0.1.0 made to grow a cluster.
//!
//! A slice is a Workload for the whole cluster that replaces a smaller one. rayquota makes none, but
//! it takes over clusters that run on them. All that it knows about slices is in this file.

use crate::model::api::{Condition, ConditionType, StringMap, Template, Workload, keys};

/// The annotations that make a Workload a slice.
pub const ANNOTATIONS: [&str; 3] = [keys::ELASTIC, keys::SLICE_REPLACES, keys::FIRST_SLICE];

/// Kueue's reason for finishing a Workload that a slice has taken over from.
const REPLACED: &str = "WorkloadSliceReplaced";

/// Whether the Workload is a slice that was made to replace another.
pub fn is_replacement(workload: &Workload) -> bool {
    replaced_name(workload).is_some()
}

fn replaced_name(slice: &Workload) -> Option<&str> {
    let (_namespace, name) = slice.meta.annotation(keys::SLICE_REPLACES)?.split_once('/')?;
    Some(name)
}

pub fn was_replaced(workload: &Workload) -> bool {
    workload.condition(ConditionType::FINISHED).is_some_and(|finished| finished.reason == REPLACED)
}

/// The condition with which Kueue finishes a slice that was replaced.
pub fn replaced_condition() -> Condition {
    Condition::new(ConditionType::FINISHED, true, REPLACED, "Replaced by a new slice")
}

/// If the Workload is a slice, adds the annotation by which Kueue finds its pods.
pub fn name_first_slice(workload: &Workload, pod_annotations: &mut StringMap) {
    let meta = &workload.meta;
    if meta.has_flag(keys::ELASTIC) {
        let first = meta.annotation(keys::FIRST_SLICE).unwrap_or(&meta.name);
        pod_annotations.set(keys::FIRST_SLICE, first);
    }
}

/// A pod inherits the first slice's name from its template, and Kueue would look for it there.
pub fn forget_first_name(pod: &mut Template) {
    pod.meta_mut().annotations.remove(keys::FIRST_SLICE);
}

/// Divides the Workloads that hold quota and are not bursts into the core and those it inherited.
///
/// Kueue can fail to finish a slice that was replaced. The newest slice is then the core, and the
/// older ones count only for as long as they hold something. `reserved` is sorted oldest first.
pub fn core_and_inherited<'a>(
    reserved: &[&'a Workload],
) -> (Option<&'a Workload>, Vec<&'a Workload>) {
    let mut others = reserved.to_vec();
    others.retain(|old| reserved.iter().all(|new| replaced_name(new) != Some(&old.meta.name)));
    if others.is_empty() {
        return (None, others);
    }
    let newest_alive = others.iter().rposition(|w| w.has_head() && !w.meta.is_terminating());
    let newest = others.iter().rposition(|workload| workload.has_head());
    // The Workload of a job that borrows its cluster has no head.
    let core = others.remove(newest_alive.or(newest).unwrap_or(0));
    others.retain(|other| !(is_left_over(other) && other.holds_nothing()));
    (Some(core), others)
}

/// Whether an inherited Workload is an older slice. Any other pays for an appended worker group.
pub fn is_left_over(inherited: &Workload) -> bool {
    inherited.has_head()
}
