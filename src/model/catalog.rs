//! The namespaces, queues, flavors, priorities and limits that admins have set up.

use std::collections::BTreeMap;

use crate::model::api::{
    CheckState, ClusterQueueSpec, Cohort, Flavor, Kind, Limits, LocalQueue, Ray, Setting,
    StopPolicy, Target, Workload, keys,
};
use crate::model::config::{BuiltIn, KueueSettings, QuotaRules, Versions};

/// The objects that belong to no Ray object, and the settings of Kueue and KubeRay.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    settings: BTreeMap<Target, Setting>,
    pub versions: Versions,
    pub kueue: KueueSettings,
    /// Only the controller fills this in. The commands judge every object as rayquota would.
    pub built_in: BuiltIn,
    /// Kueue's resource settings. Only a command that has read Kueue's configuration has them.
    pub quota_rules: Option<QuotaRules>,
    /// Kinds that a command's user may not list everywhere. An object of such a kind may exist
    /// though the catalog lacks it.
    pub unread: Vec<Kind>,
    /// A command's user may not read rayquota's settings, so the defaults stand in for them.
    pub are_settings_unread: bool,
    /// By ClusterQueue, the waiting Workload that optional bursts give way to.
    pub contended: BTreeMap<String, String>,
}

/// Why a lookup has no answer.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Absence {
    #[error("does not exist")]
    Missing,
    #[error("cannot be read with your permissions")]
    Unread,
}

impl Catalog {
    pub fn get(&self, target: &Target) -> Option<&Setting> {
        self.settings.get(target)
    }

    pub fn set(&mut self, target: Target, setting: Option<Setting>) {
        match setting {
            Some(setting) => self.settings.insert(target, setting),
            None => self.settings.remove(&target),
        };
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.settings.keys()
    }

    fn all<'a>(
        &'a self,
        kind: Kind,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a Setting)> {
        (self.settings.range(Target::new(kind, namespace, "")..))
            .take_while(move |(target, _)| target.kind == kind && target.namespace == namespace)
            .map(|(target, setting)| (target.name.as_str(), setting))
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.all(Kind::Namespace, "").map(|(name, _)| name)
    }

    pub fn namespace_labels(&self, name: &str) -> BTreeMap<String, String> {
        match self.get(&Target::new(Kind::Namespace, "", name)) {
            Some(Setting::Namespace { labels, .. }) => labels.to_map(),
            _ => [("kubernetes.io/metadata.name".to_owned(), name.to_owned())].into(),
        }
    }

    /// The queue that an admin has named with our label on a Namespace, to leave all of it to us.
    pub fn namespace_queue(&self, name: &str) -> Option<&str> {
        match self.get(&Target::new(Kind::Namespace, "", name))? {
            Setting::Namespace { labels, .. } => {
                labels.text(keys::OWN_QUEUE).filter(|queue| !queue.is_empty())
            }
            _ => None,
        }
    }

    /// Whether Kueue's built-in integration is on for this kind, in this namespace.
    pub fn built_in_manages(&self, kind: Kind, namespace: &str) -> bool {
        self.built_in.is_on_for(kind) && self.built_in.selects(&self.namespace_labels(namespace))
    }

    /// Where the built-in integration is on, only the objects that it ignores for our label are ours.
    pub fn leaves_to_built_in(&self, ray: &Ray) -> bool {
        self.built_in_manages(ray.top_kind(), &ray.meta.namespace) && !ray.has_only_our_label()
    }

    pub fn namespace_uid(&self, name: &str) -> Option<&str> {
        match self.get(&Target::new(Kind::Namespace, "", name))? {
            Setting::Namespace { uid, .. } => Some(uid),
            _ => None,
        }
    }

    pub fn is_namespace_terminating(&self, name: &str) -> bool {
        let namespace = self.get(&Target::new(Kind::Namespace, "", name));
        matches!(namespace, Some(Setting::Namespace { terminating: true, .. }))
    }

    pub fn limits(&self, namespace: &str) -> Limits {
        let mut all = Limits::default();
        for (_, setting) in self.all(Kind::LimitRange, namespace) {
            if let Setting::LimitRange(limits) = setting {
                all.add(limits);
            }
        }
        all
    }

    pub fn local_queue(&self, namespace: &str, name: &str) -> Option<&LocalQueue> {
        match self.get(&Target::new(Kind::LocalQueue, namespace, name))? {
            Setting::LocalQueue(queue) => Some(queue),
            _ => None,
        }
    }

    pub fn cluster_queue_spec(&self, name: &str) -> Option<&ClusterQueueSpec> {
        match self.get(&Target::new(Kind::ClusterQueue, "", name))? {
            Setting::ClusterQueue(spec) => Some(spec),
            _ => None,
        }
    }

    /// The spec of the ClusterQueue behind the object's LocalQueue.
    pub fn cluster_queue_for(&self, ray: &Ray) -> Option<&ClusterQueueSpec> {
        let local = self.local_queue(&ray.meta.namespace, ray.queue()?)?;
        self.cluster_queue_spec(&local.cluster_queue)
    }

    pub fn is_topology_flavor(&self, name: &str) -> bool {
        self.flavor(name).is_ok_and(|flavor| flavor.topology_name.is_some())
    }

    pub fn has_topology_flavor(&self, queue: &ClusterQueueSpec) -> bool {
        queue.flavor_names().any(|name| self.is_topology_flavor(name))
    }

    /// The ClusterQueue that the Workload has its quota from, or waits in.
    pub fn cluster_queue_of<'a>(&'a self, workload: &'a Workload) -> Option<&'a str> {
        if let Some(name) = workload.cluster_queue() {
            return Some(name);
        }
        let local = self.local_queue(&workload.meta.namespace, &workload.spec.queue_name)?;
        Some(&local.cluster_queue)
    }

    pub fn local_stop_policy(&self, workload: &Workload) -> StopPolicy {
        let queue = self.local_queue(&workload.meta.namespace, &workload.spec.queue_name);
        queue.map(|queue| queue.stop_policy).unwrap_or_default()
    }

    /// The Cohort objects. A cohort that a queue names also exists without such an object.
    pub fn cohorts(&self) -> impl Iterator<Item = (&str, &Cohort)> {
        self.all(Kind::Cohort, "").filter_map(|(name, setting)| match setting {
            Setting::Cohort(cohort) => Some((name, cohort)),
            _ => None,
        })
    }

    pub fn local_queues(&self) -> impl Iterator<Item = (&Target, &LocalQueue)> {
        self.settings.iter().filter_map(|(target, setting)| match setting {
            Setting::LocalQueue(queue) => Some((target, queue)),
            _ => None,
        })
    }

    pub fn flavors(&self) -> impl Iterator<Item = &Flavor> {
        self.all(Kind::ResourceFlavor, "").filter_map(|(name, _)| self.flavor(name).ok())
    }

    pub fn flavor(&self, name: &str) -> Result<&Flavor, Absence> {
        match self.get(&Target::new(Kind::ResourceFlavor, "", name)) {
            Some(Setting::Flavor(flavor)) => Ok(flavor),
            _ => Err(self.absence(Kind::ResourceFlavor)),
        }
    }

    pub fn priority(&self, kind: Kind, name: &str) -> Result<i32, Absence> {
        match self.get(&Target::new(kind, "", name)) {
            Some(Setting::Priority { value, .. }) => Ok(*value),
            _ => Err(self.absence(kind)),
        }
    }

    fn absence(&self, kind: Kind) -> Absence {
        if self.unread.contains(&kind) { Absence::Unread } else { Absence::Missing }
    }

    /// The PriorityClass with `globalDefault`. Of several, the lowest wins, as it does for pods.
    pub fn default_priority_class(&self) -> Option<&str> {
        let defaults =
            self.all(Kind::PriorityClass, "").filter_map(|(name, setting)| match setting {
                Setting::Priority { value, global_default: true } => Some((value, name)),
                _ => None,
            });
        defaults.min().map(|(_, name)| name)
    }

    /// The Workload's admission check that this controller carries out.
    pub fn check_by<'a>(&self, controller: &str, workload: &'a Workload) -> Option<&'a CheckState> {
        let mut checks = workload.status.admission_checks.iter();
        checks.find(|check| self.checks_by(controller).any(|name| name == check.name))
    }

    pub fn has_check_by(&self, controller: &str, queue: &ClusterQueueSpec) -> bool {
        queue.admission_checks().any(|check| self.checks_by(controller).any(|name| name == check))
    }

    /// The names of the AdmissionChecks that this controller carries out.
    pub fn checks_by(&self, controller: &str) -> impl Iterator<Item = &str> {
        self.all(Kind::AdmissionCheck, "").filter_map(move |(name, setting)| match setting {
            Setting::CheckedBy(by) if by == controller => Some(name),
            _ => None,
        })
    }
}
