//! Where in a data centre's topology a PodSet asks to run.

use serde::{Deserialize, Serialize};

use super::is_default;

/// The fields are in alphabetical order, because a Workload's digest depends on their order.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopologyRequest {
    pub pod_index_label: Option<String>,
    pub pod_set_group_name: Option<String>,
    pub pod_set_slice_required_topology: Option<String>,
    pub pod_set_slice_size: Option<i32>,
    pub podset_slice_required_topology_constraints: Vec<SliceLayer>,
    pub preferred: Option<String>,
    pub required: Option<String>,
    pub sub_group_count: Option<u32>,
    pub sub_group_index_label: Option<String>,
    pub unconstrained: Option<bool>,
}

/// Every `size` pods share one domain at the level `topology`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SliceLayer {
    pub size: i32,
    pub topology: String,
}

impl TopologyRequest {
    /// Whether the request says how to place the PodSet as a whole.
    pub fn has_mode(&self) -> bool {
        self.required.is_some() || self.preferred.is_some() || self.unconstrained.is_some()
    }

    /// How many pods the largest slice has.
    pub fn slice_size(&self) -> Option<u32> {
        let layered = self.podset_slice_required_topology_constraints.first();
        self.pod_set_slice_size.or(layered.map(|layer| layer.size))?.try_into().ok()
    }

    /// What the user asked for, without the labels that tell Kueue the order of the pods.
    pub fn unranked(&self) -> Self {
        Self {
            pod_index_label: None,
            sub_group_count: None,
            sub_group_index_label: None,
            ..self.clone()
        }
    }
}
