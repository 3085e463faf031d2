//! What a namespace's LimitRanges say about requests.

use serde_json::Value;

use super::json::decode_field;
use super::{DecodeError, PodSpec, Resources, items};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// The requests that a container gets where it states none.
    pub default_requests: Resources,
    pub container_minimum: Resources,
    pod_minimum: Resources,
}

impl Limits {
    pub(super) fn from_spec(spec: &Value) -> Result<Self, DecodeError> {
        let mut limits = Self::default();
        for limit in items(&spec["limits"]) {
            if limit["type"] == "Pod" {
                limits.pod_minimum.raise_to(&decode_field(&limit["min"])?);
            } else if limit["type"] == "Container" {
                limits.container_minimum.raise_to(&decode_field(&limit["min"])?);
                // The API server fills `defaultRequest` from these fields, in this order. A
                // LimitRange that is read from a file has not been through the API server.
                for field in ["defaultRequest", "default", "max", "min"] {
                    limits.default_requests.fill_from(&decode_field(&limit[field])?);
                }
            }
        }
        Ok(limits)
    }

    /// Takes in another LimitRange of the same namespace.
    pub fn add(&mut self, other: &Self) {
        self.default_requests.fill_from(&other.default_requests);
        self.container_minimum.raise_to(&other.container_minimum);
        self.pod_minimum.raise_to(&other.pod_minimum);
    }

    /// The minimums that the pod, or one of its containers, does not reach.
    pub fn unmet_by(&self, pod: &PodSpec) -> Resources {
        let unmet = |minimum: &Resources, requests: &Resources| {
            minimum.only(|name| requests.get(name) < minimum.get(name))
        };
        let mut all = unmet(&self.pod_minimum, &pod.requests());
        for container in pod.all_containers() {
            all.raise_to(&unmet(&self.container_minimum, &container.resources.requests));
        }
        all
    }
}
