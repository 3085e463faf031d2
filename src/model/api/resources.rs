//! Amounts of resources, by name and by flavor.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Quantity, SmallMap};

/// Amounts by resource name. A missing resource counts as zero.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Resources(SmallMap<Quantity>);

impl Resources {
    pub fn new(millicores: i64, mebibytes: i64) -> Self {
        Self::from_iter([
            ("cpu", Quantity::milli(millicores)),
            ("memory", Quantity::mebi(mebibytes)),
        ])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn get(&self, name: &str) -> Quantity {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn add(&mut self, other: &Self) {
        self.0.merge(&other.0, |ours, theirs| *ours + *theirs);
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.0.merge(&other.0, |ours, theirs| *theirs.max(ours));
    }

    /// Takes from `defaults` the resources that are not named here.
    pub fn fill_from(&mut self, defaults: &Self) {
        self.0.merge(&defaults.0, |ours, _| *ours);
    }

    pub fn map(&self, change: impl Fn(Quantity) -> Quantity) -> Self {
        Self(self.0.map(|amount| change(*amount)))
    }

    pub fn times(&self, count: u32) -> Self {
        self.map(|amount| amount * count)
    }

    /// The excess over `limit`, for each resource that has one.
    pub fn beyond(&self, limit: &Self) -> Self {
        let differences = self.iter().map(|(name, amount)| (name, amount - limit.get(name)));
        differences.filter(|(_, excess)| *excess > Quantity::ZERO).collect()
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(self.0.only(keep))
    }

    /// Whether a resource is a GPU, a TPU or anything else that a vendor names.
    pub fn is_accelerator(name: &str) -> bool {
        name.split_once('/').is_some_and(|(vendor, _)| !vendor.ends_with("kubernetes.io"))
    }

    /// A vendor's resource is shown as a count even if its name has `memory`: its unit is unknown.
    pub fn is_in_bytes(name: &str) -> bool {
        matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-")
    }

    /// The names in the order for display: accelerators, then CPU and memory, then the rest.
    pub fn names_by_interest(&self) -> impl Iterator<Item = &str> {
        let rank = |name: &&str| (!Self::is_accelerator(name), !matches!(*name, "cpu" | "memory"));
        self.0.keys().sorted_by_key(rank)
    }

    /// One resource's amount, rounded for display.
    pub fn readable(&self, name: &str) -> String {
        if Self::is_in_bytes(name) { self.get(name).as_bytes() } else { self.get(name).as_count() }
    }

    /// The amounts for display, such as `nvidia.com/gpu 2, cpu 18.5, memory 36.5Gi`.
    pub fn for_people(&self) -> String {
        let names = self.names_by_interest().filter(|name| self.get(name) != Quantity::ZERO);
        let parts = names.map(|name| format!("{name} {}", self.readable(name))).join(", ");
        if parts.is_empty() { "nothing".to_owned() } else { parts }
    }
}

impl<'a> FromIterator<(&'a str, Quantity)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, Quantity)>>(amounts: I) -> Self {
        Self(amounts.into_iter().collect())
    }
}

impl std::iter::Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut total, part| {
            total.add(&part);
            total
        })
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.iter().map(|(name, amount)| format!("{name} {amount}")).join(", ");
        f.write_str(if parts.is_empty() { "nothing" } else { &parts })
    }
}

/// Amounts by the name of their ResourceFlavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ByFlavor(BTreeMap<String, Resources>);

impl ByFlavor {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn flavors(&self) -> impl Iterator<Item = (&str, &Resources)> {
        self.0.iter().map(|(flavor, amounts)| (flavor.as_str(), amounts))
    }

    /// Each flavor and resource, with its amount.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, Quantity)> {
        self.flavors().flat_map(|(flavor, amounts)| {
            amounts.iter().map(move |(resource, amount)| (flavor, resource, amount))
        })
    }

    pub fn in_flavor(&self, flavor: &str) -> Resources {
        self.0.get(flavor).cloned().unwrap_or_default()
    }

    pub fn get(&self, flavor: &str, resource: &str) -> Quantity {
        self.0.get(flavor).map_or(Quantity::ZERO, |amounts| amounts.get(resource))
    }

    pub fn add_to(&mut self, flavor: &str, amounts: &Resources) {
        self.0.entry(flavor.to_owned()).or_default().add(amounts);
    }

    pub fn add(&mut self, other: &Self) {
        other.flavors().for_each(|(flavor, amounts)| self.add_to(flavor, amounts));
    }

    /// Replaces each amount by the result of `change`, and keeps the results above zero.
    pub fn positive(&self, change: impl Fn(&str, &str, Quantity) -> Quantity) -> Self {
        let changed =
            self.iter().map(|(flavor, name, old)| (flavor, name, change(flavor, name, old)));
        changed.filter(|(_, _, amount)| *amount > Quantity::ZERO).collect()
    }

    pub fn beyond(&self, limit: &Self) -> Self {
        self.positive(|flavor, resource, amount| amount - limit.get(flavor, resource))
    }

    pub fn total(&self) -> Resources {
        self.0.values().cloned().sum()
    }

    /// The amounts for display, such as `cpu 2 of flavor spot`.
    pub fn for_people(&self) -> String {
        let part = |(flavor, amounts): (&str, &Resources)| {
            format!("{} of flavor {flavor}", amounts.for_people())
        };
        self.flavors().map(part).join(" and ")
    }
}

impl<'a> FromIterator<(&'a str, &'a str, Quantity)> for ByFlavor {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str, Quantity)>>(amounts: I) -> Self {
        let mut all = Self::default();
        for (flavor, resource, amount) in amounts {
            all.add_to(flavor, &Resources::from_iter([(resource, amount)]));
        }
        all
    }
}

impl std::iter::Sum for ByFlavor {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total.add(&part));
        total
    }
}
