//! How a group's missing pods are divided among bursts.

use crate::model::api::{PodSet, TopologyRequest, keys};

/// A group's growth is asked for in about this many bursts. Kueue evicts a burst whole, so more of
/// them make preemption exact, and fewer are less work for the API server.
const BURSTS_FOR_A_GROUP: u32 = 16;
/// Where each replica is a burst, this many wait at once. The others follow as those are admitted.
const MOST_SINGLE_REPLICAS: usize = 128;
/// An admission check may start nodes for each burst, which is not worth doing one by one.
const FEWEST_REPLICAS_TO_CHECK: u32 = 4;

/// The pods of one group and one priority that have no quota.
pub struct Need<'a> {
    /// The PodSet of the new pods as they really are. Its count means nothing.
    pub set: PodSet,
    /// The WorkloadPriorityClass, if they are optional.
    pub class: Option<&'a str>,
    pub missing: u32,
    /// How many pods the group has in bursts once none is missing.
    pub beyond_core: u32,
    pub hosts: u32,
    /// The queue has admission checks.
    pub is_checked: bool,
    /// Each replica must be able to give its nodes back by itself.
    pub is_replica_by_replica: bool,
}

impl Need<'_> {
    /// Takes the counts of the bursts that wait, in the order of their queue. Returns the new count of
    /// each, where 0 withdraws it, followed by the counts of the bursts to add.
    ///
    /// It changes as few as it can, and the newest first, so that the others keep their place.
    /// `most_for_first` caps the first, which is too large for the quota that is free.
    pub fn counts(&self, queued: &[u32], most_for_first: Option<u32>) -> Vec<u32> {
        let unit = unit(&self.set, self.hosts);
        let (part, most_bursts) = self.part_and_most_bursts(unit);
        let mut left = self.missing / unit * unit;
        let mut counts = Vec::new();
        for (index, &count) in queued.iter().enumerate() {
            let most = match most_for_first {
                _ if self.set.requires_one_domain() => self.missing,
                Some(most) if index == 0 => most.min(count),
                _ if self.is_replica_by_replica => unit,
                _ => count,
            };
            let count = left.min((most / unit).max(1) * unit);
            counts.push(count);
            left -= count;
        }
        while left > 0 && counts.len() < most_bursts {
            let count = left.min(part);
            counts.push(count);
            left -= count;
        }
        // What is still left enlarges the bursts that are smaller than a part, the newest first.
        let capped = usize::from(most_for_first.is_some());
        for count in counts.iter_mut().skip(capped).rev() {
            let more = left.min(part.saturating_sub(*count));
            *count += more;
            left -= more;
        }
        counts
    }

    /// How many pods a new burst is for, and how many bursts may wait at once.
    fn part_and_most_bursts(&self, unit: u32) -> (u32, usize) {
        if self.set.requires_one_domain() {
            return (self.missing, 1);
        }
        if self.is_replica_by_replica {
            return (unit, MOST_SINGLE_REPLICAS);
        }
        let fewest = if self.is_checked { FEWEST_REPLICAS_TO_CHECK } else { 1 };
        let units = self.beyond_core.div_ceil(BURSTS_FOR_A_GROUP).div_ceil(unit).max(fewest);
        // One more burst takes the pods that the first gives up when it is capped.
        (units.saturating_mul(unit), BURSTS_FOR_A_GROUP as usize + 1)
    }

    /// The PodSet of a burst for so many pods.
    pub fn sized(&self, count: u32) -> PodSet {
        let mut set = PodSet { count, ..self.set.clone() };
        // Kueue would grant any number of pods, so it may choose only where one pod is of use.
        if unit(&set, self.hosts) == 1 && !set.requires_one_domain() {
            set.min_count = Some(1);
        }
        // KubeRay numbers the replicas of the whole group, and Kueue needs those of this PodSet.
        if let Some(request) = &mut set.topology_request {
            *request = request.unranked();
            if self.hosts > 1 {
                request.pod_index_label = Some(keys::RAY_HOST_INDEX.to_owned());
                request.sub_group_index_label = Some(keys::BURST_RANK.to_owned());
                request.sub_group_count = Some(count / self.hosts);
            }
        }
        set
    }
}

/// The fewest pods that are both whole replicas and whole topology slices.
pub fn unit(set: &PodSet, hosts: u32) -> u32 {
    let slice = set.topology_request.as_ref().and_then(TopologyRequest::slice_size).unwrap_or(1);
    // This is their least common multiple, by way of their greatest common divisor.
    let mut divisor = hosts.max(1);
    let mut rest = slice;
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (hosts / divisor).saturating_mul(slice).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Template;

    fn need(missing: u32, hosts: u32, request: Option<TopologyRequest>) -> Need<'static> {
        let (name, template) = ("workers".to_owned(), Template::default());
        Need {
            set: PodSet { name, count: 0, min_count: None, template, topology_request: request },
            class: None,
            missing,
            beyond_core: missing,
            hosts,
            is_checked: false,
            is_replica_by_replica: false,
        }
    }

    #[test]
    fn a_growth_is_queued_whole_in_about_sixteen_bursts_of_whole_replicas() {
        let slices =
            |size| TopologyRequest { pod_set_slice_size: Some(size), ..Default::default() };
        let one_rack = TopologyRequest { required: Some("rack".to_owned()), ..Default::default() };
        for (missing, hosts, request, expected) in [
            (1000, 1, None, (16, 63, Some(1))),
            (9, 1, None, (9, 1, Some(1))),
            (1000, 4, None, (16, 64, None)),
            (8, 4, None, (2, 4, None)),
            (24, 4, Some(slices(6)), (2, 12, None)),
            (100, 1, Some(one_rack), (1, 100, None)),
        ] {
            let need = need(missing, hosts, request);
            let counts = need.counts(&[], None);
            assert_eq!(counts.iter().sum::<u32>(), missing);
            assert_eq!((counts.len(), counts[0], need.sized(counts[0]).min_count), expected);
        }
    }

    #[test]
    fn a_change_by_one_replica_changes_one_burst_and_never_makes_many() {
        let mut queued = Vec::new();
        for missing in (1..=300).chain((0..300).rev()) {
            let counts = need(missing, 1, None).counts(&queued, None);
            queued.resize(counts.len(), 0);
            assert_eq!(counts.iter().zip(&queued).filter(|(new, old)| new != old).count(), 1);
            assert_eq!(counts.iter().sum::<u32>(), missing);
            queued = counts.into_iter().filter(|count| *count > 0).collect();
            assert!(queued.len() <= 17);
        }
    }

    #[test]
    fn what_the_first_burst_gives_up_goes_to_the_back() {
        let counts = need(128, 4, None).counts(&[8; 16], Some(4));
        assert_eq!(counts, [&[4][..], &[8; 15], &[4]].concat());
        assert_eq!(need(128, 4, None).counts(&counts, Some(2)), counts);
    }

    #[test]
    fn where_each_replica_is_a_burst_only_so_many_wait() {
        let need = Need { is_replica_by_replica: true, is_checked: true, ..need(2000, 2, None) };
        assert_eq!(need.counts(&[6], None), [2; MOST_SINGLE_REPLICAS]);
    }
}
