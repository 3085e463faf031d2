//! A sum of pods and their resources, with each object's part in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use crate::model::api::{Quantity, Resources};

#[derive(Default, Serialize)]
pub struct Tally {
    pub pods: u32,
    pub amounts: Resources,
    /// By `namespace/Kind/name`.
    pub objects: BTreeMap<String, Part>,
}

#[derive(Default, Serialize)]
pub struct Part {
    pub pods: u32,
    pub amounts: Resources,
}

impl Tally {
    pub(super) fn add(&mut self, object: &str, pods: u32, amounts: &Resources) {
        self.pods = self.pods.saturating_add(pods);
        self.amounts.add(amounts);
        let part = self.objects.entry(object.to_owned()).or_default();
        part.pods = part.pods.saturating_add(pods);
        part.amounts.add(amounts);
    }

    pub fn largest_first(&self) -> Vec<&str> {
        let all = self.objects.iter().sorted_by_key(|(_, part)| Reverse(weight(&part.amounts)));
        all.map(|(name, _)| name.as_str()).collect()
    }

    pub fn weight(&self) -> impl Ord + use<> {
        weight(&self.amounts)
    }
}

/// The key by which accelerators count for more than any number of CPUs.
pub(super) fn weight(amounts: &Resources) -> (Quantity, Quantity) {
    let accelerators = amounts.only(Resources::is_accelerator);
    let total = accelerators.iter().fold(Quantity::ZERO, |sum, (_, amount)| sum + amount);
    (total, amounts.get("cpu"))
}
