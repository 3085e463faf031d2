//! Why a Workload waits, who has what it lacks, and what would help.

mod advice;
mod case;
mod holders;

use serde::Serialize;

pub use holders::Holder;

use super::board::{Board, Place};
use super::fit::COHORT_CYCLE;
use crate::decide::quota::{Fit, Misfit};
use crate::decide::why::{Why, is_no_quota_message, is_over_capacity_message};
use crate::model::api::{ByFlavor, Kind, Ray, Workload, keys};
use case::Case;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub verdict: QuotaVerdict,
    /// What must be given back, or if the Workload can never fit, what the quota lacks.
    pub short: ByFlavor,
    /// The objects whose leaving would help, the most helpful first.
    pub holders: Vec<Holder>,
    pub advice: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kueue_says: Option<String>,
    /// The cause in a few words, where we know it.
    #[serde(skip)]
    pub summary: Option<Why>,
}

/// Whether the Workload fits, going by quota alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum QuotaVerdict {
    Fits,
    Waits,
    Never,
    #[default]
    Unknown,
}

impl Wait {
    pub(super) fn new(
        waiting: &Workload,
        place: Option<Place>,
        board: &Board,
        most_holders: usize,
    ) -> Self {
        let words = waiting.refusal().map(|refusal| refusal.message.clone());
        let mut wait =
            Self { kueue_says: words.filter(|text| !text.is_empty()), ..Self::default() };
        let Some(name) = board.cache.catalog.cluster_queue_of(waiting) else {
            let subject = waiting.meta.label(keys::CLAIM).and_then(|uid| board.cache.ray(uid));
            let label = subject.map_or(keys::QUEUE, Ray::queue_label);
            wait.advise(format!("Set the label {label} to a LocalQueue of this namespace"));
            return wait;
        };
        if waiting.is_refused_for_more_than_quota() {
            return wait;
        }
        let unread = &board.cache.catalog.unread;
        match (board.cache.cluster_queue(name), board.forest.tree(name)) {
            (Some(_), _) if unread.contains(&Kind::ResourceFlavor) => {
                wait.cannot_tell("you may not list ResourceFlavors");
            }
            (Some(queue), Some(tree)) => {
                Case { board, workload: &waiting.at_min_counts(), queue, tree }.explain(
                    &mut wait,
                    place,
                    most_holders,
                );
            }
            (Some(_), None) => wait.cannot_tell(COHORT_CYCLE),
            (None, _) if unread.contains(&Kind::ClusterQueue) => wait.explain_without_quotas(name),
            (None, _) => wait.advise(format!("Have an admin create ClusterQueue {name}")),
        }
        wait.holders.truncate(most_holders);
        wait
    }

    /// Names no holders. Kueue stops at the first PodSet that lacks room, so whatever it says, a later
    /// one may never fit, and then nobody's leaving would help.
    fn explain_without_quotas(&mut self, queue: &str) {
        self.cannot_tell(&format!("you may not read ClusterQueue {queue}"));
        if self.kueue_says.as_deref().is_some_and(is_over_capacity_message) {
            self.advise("Ask for less, unless another flavor suits it; where Kueue says \"maximum capacity\", waiting will not help".to_owned());
        }
        self.advise("Have an admin bind the ClusterRole rayquota-view-queues to you, to see whether it can ever fit".to_owned());
    }

    fn advise(&mut self, advice: String) {
        self.advice.push(advice);
    }

    fn cannot_tell(&mut self, why: &str) {
        self.advise(format!(
            "Go by what Kueue says; rayquota cannot tell what is short, since {why}"
        ));
    }
}

impl Case<'_> {
    fn explain(&self, wait: &mut Wait, place: Option<Place>, most_holders: usize) {
        let name = &self.queue.meta.name;
        let catalog = &self.board.cache.catalog;
        let is_confirmed = wait.kueue_says.as_deref().is_some_and(is_no_quota_message);
        let ahead = place.map_or(0, |place| place.position - 1);
        match Fit::for_workload(self.workload, self.queue, self.tree, catalog) {
            Fit::Unknown(why) => return wait.cannot_tell(why),
            Fit::Never(Misfit::NoQuota { .. })
                if catalog.quota_rules.is_none() && !is_confirmed =>
            {
                return wait.cannot_tell("Kueue's configuration may leave some resources out");
            }
            Fit::Never(misfit) => return self.explain_never(wait, misfit),
            Fit::Now(_) => {
                wait.verdict = QuotaVerdict::Fits;
                if ahead > 0 && self.queue.is_strict_fifo() {
                    wait.summary = Some(Why::BlockedInStrictFifo);
                }
                wait.advise(format!(
                    "ClusterQueue {name} has the quota for it, so more would not help"
                ));
            }
            Fit::Later(short) => {
                if let Some(short) = self.short_beside_serving_cluster() {
                    return self.explain_upgrade(wait, short);
                }
                let misfit = Misfit::Short(short.clone()).to_string();
                wait.verdict = QuotaVerdict::Waits;
                wait.summary = Some(Why::ShortOfQuota { misfit });
                wait.advice = self.remedies(&short);
                if ahead > 0 {
                    let or_more =
                        if place.is_some_and(|place| place.is_exact) { "" } else { " or more" };
                    wait.advise(format!(
                        "Allow for the {ahead}{or_more} ahead of it in line, which may take that first"
                    ));
                }
                if most_holders > 0 {
                    wait.holders = self.holders(&short);
                }
                wait.short = short;
            }
        }
        wait.advice.extend(self.caveats().into_iter().map(str::to_owned));
    }

    fn explain_never(&self, wait: &mut Wait, misfit: Misfit) {
        wait.verdict = QuotaVerdict::Never;
        wait.summary = Some(Why::NeverFits { misfit: misfit.to_string() });
        if let Misfit::Short(short) = misfit {
            wait.advice.extend(self.resizing(&short));
            wait.short = short;
        } else {
            wait.advise("Change its pods, or give it another queue".to_owned());
        }
        wait.advice.extend(self.unweighed_caveat().map(str::to_owned));
    }

    fn explain_upgrade(&self, wait: &mut Wait, short: ByFlavor) {
        let misfit = Misfit::Short(short.clone()).to_string();
        wait.verdict = QuotaVerdict::Never;
        wait.summary = Some(Why::NeverFitsBesideOldCluster { misfit });
        wait.advice.extend(self.resizing(&short));
        wait.advise(format!(
            "Start the new cluster small, with {} or KubeRay's incremental upgrade",
            keys::BURST_CLASS
        ));
        wait.advise(
            "Delete the old RayCluster, if the service may be down until the new one is up"
                .to_owned(),
        );
        wait.short = short;
    }
}
