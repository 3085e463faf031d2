//! Quota that is reserved for pods that have no node.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::model::api::{Pod, Resources};
use crate::model::claim::{Account, Claim, Context, Reservation};

/// Every pod has no node for a moment. One that no scheduler has spoken of counts after this long.
const SCHEDULERS_TURN: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default, Serialize)]
pub struct Unscheduled {
    pub pods: u32,
    pub reserved: Resources,
    /// What the scheduler says of the pod that has waited longest. Empty if it has tried none.
    pub message: String,
}

impl Unscheduled {
    pub fn find(claim: &Claim, context: &Context) -> Option<Self> {
        let counts = |pod: &&Pod| {
            pod.unscheduled.as_ref().is_some_and(|waiting| {
                !waiting.message.is_empty()
                    || context.deadline(waiting.since, SCHEDULERS_TURN).has_passed()
            })
        };
        if !claim.pods.iter().any(counts) {
            return None;
        }
        let account = Account::read(claim, &Reservation::read(claim), context);
        let mut found = Self::default();
        let mut messages: Vec<(Option<Timestamp>, &str)> = Vec::new();
        for share in account.shares.iter().filter(|share| share.workload.uses_quota()) {
            let pods = share.live_pods().filter(counts).take(share.held as usize);
            for waiting in pods.filter_map(|pod| pod.unscheduled.as_ref()) {
                found.pods += 1;
                found.reserved.add(&share.reserved().map(|total| total.share(share.held)));
                if !waiting.message.is_empty() {
                    messages.push((waiting.since, &waiting.message));
                }
            }
        }
        if let Some((_, message)) = messages.into_iter().min() {
            found.message = message.to_owned();
        }
        if found.pods == 0 { None } else { Some(found) }
    }

    pub fn sentence(&self) -> String {
        let amounts = self.reserved.for_people();
        let why = match self.message.trim_end_matches('.') {
            "" => "no scheduler has given a reason; check that it runs, and their schedulerName",
            message => message,
        };
        match self.pods {
            1 => format!("1 pod is unscheduled, and holds {amounts} without a node: {why}"),
            pods => {
                format!("{pods} pods are unscheduled, and hold {amounts} without a node: {why}")
            }
        }
    }
}
