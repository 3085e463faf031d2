//! One kind of pod in a Workload, and how many of it there are.

use serde::{Deserialize, Deserializer, Serialize};

use super::{PodSpec, Resources, Role, Template, TopologyRequest, keys};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    pub name: String,
    pub count: u32,
    pub min_count: Option<u32>,
    #[serde(deserialize_with = "without_env")]
    pub template: Template,
    pub topology_request: Option<TopologyRequest>,
}

/// Only the Workloads that others have made have an `env`.
fn without_env<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Template, D::Error> {
    let mut template = Template::deserialize(deserializer)?;
    if template.spec.has_env() {
        let mut spec = PodSpec::clone(&template.spec);
        spec.forget_env();
        template.spec = spec.into();
    }
    Ok(template)
}

impl PodSet {
    pub fn role(&self) -> Role {
        // The label tells a worker group that is called "submitter" from a real submitter.
        let labelled = self.template.meta().labels.text(keys::RAY_NODE_TYPE);
        Role::named(labelled.unwrap_or(&self.name)).unwrap_or(Role::Worker)
    }

    /// Whether `topologyRequest` constrains where the pods run. A request that only ranks the pods
    /// does not.
    pub fn asks_for_topology(&self) -> bool {
        let request = self.topology_request.as_ref();
        request.is_some_and(|request| request.has_mode() || request.slice_size().is_some())
    }

    pub fn requires_one_domain(&self) -> bool {
        self.topology_request.as_ref().is_some_and(|request| request.required.is_some())
    }

    /// Whether Kueue places this PodSet together with another. Both must be in one Workload.
    pub fn shares_a_domain(&self) -> bool {
        self.topology_request.as_ref().is_some_and(|request| request.pod_set_group_name.is_some())
    }

    /// Whether some of the pods may be placed apart from the others, as a burst's pods are.
    pub fn can_burst(&self) -> bool {
        !self.requires_one_domain() && !self.shares_a_domain()
    }

    /// Whether the pods claim devices through DRA. Those are in none of our amounts.
    pub fn claims_devices(&self) -> bool {
        !self.template.spec.resource_claims.is_empty()
    }

    pub fn total(&self) -> Resources {
        self.template.spec.requests().times(self.count)
    }
}
