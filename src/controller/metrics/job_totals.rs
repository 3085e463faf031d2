//! One RayJob's resource-hours, for its last event. They are kept in memory, to cost no writes.

use itertools::Itertools;
use jiff::Timestamp;

use crate::model::api::Resources;
use crate::model::claim::Claim;
use crate::model::claim::usage::Holding;
use crate::model::claim::usage::hours::{hours, rounded};

pub struct JobTotals {
    /// Set if the job is older than this leader's term, and so may have run before it.
    counted_from: Option<Timestamp>,
    is_over: bool,
    resources: Vec<Total>,
}

#[derive(Default)]
struct Total {
    resource: String,
    reserved: Integral,
    used: Integral,
}

#[derive(Default)]
struct Integral {
    rate: f64,
    seconds: f64,
}

impl JobTotals {
    pub fn for_job(claim: &Claim, leader_since: Timestamp) -> Option<Self> {
        let created = claim.job()?.meta.creation_timestamp.unwrap_or_default();
        let counted_from =
            if created.as_second() < leader_since.as_second() { Some(leader_since) } else { None };
        Some(Self { counted_from, is_over: false, resources: Vec::new() })
    }

    pub fn add(&mut self, seconds: f64) {
        self.integrals().for_each(|integral| integral.seconds += integral.rate * seconds);
    }

    /// Takes the amounts that hold from now on.
    pub fn follow(&mut self, claim: &Claim, holdings: &[Holding]) {
        self.is_over = claim.job().is_none_or(|job| job.has_ended() || job.meta.is_terminating());
        self.integrals().for_each(|integral| integral.rate = 0.0);
        for amount in holdings.iter().flat_map(Holding::amounts) {
            let found = self.resources.binary_search_by(|all| (*all.resource).cmp(amount.resource));
            if let Err(place) = found {
                let resource = amount.resource.to_owned();
                self.resources.insert(place, Total { resource, ..Total::default() });
            }
            let total = &mut self.resources[found.unwrap_or_else(|place| place)];
            total.reserved.rate += amount.reserved;
            total.used.rate += amount.used;
        }
    }

    fn integrals(&mut self) -> impl Iterator<Item = &mut Integral> {
        self.resources.iter_mut().flat_map(|total| [&mut total.reserved, &mut total.used])
    }

    pub fn summary(&self) -> Option<String> {
        if !self.is_over || self.resources.is_empty() {
            return None;
        }
        let list = |which: fn(&Total) -> &Integral| {
            let part = |total @ Total { resource, .. }: &Total| {
                let unit = if Resources::is_in_bytes(resource) { "Gi" } else { "" };
                format!("{resource} {}{unit}", rounded(hours(resource, which(total).seconds)))
            };
            self.resources.iter().map(part).join(", ")
        };
        let scope = self.counted_from.map_or(String::new(), |time| {
            format!(" since {time:.0}, when rayquota's leader started")
        });
        let reserved = list(|total| &total.reserved);
        let used = list(|total| &total.used);
        Some(format!("Resource-hours{scope}: reserved {reserved}; used {used}"))
    }
}
