//! The writes of a handback, and what its user is told will come of them.

use crate::model::api::{Ray, Write};

#[derive(Default)]
pub struct Handback {
    pub writes: Vec<Write>,
    pub forecasts: Vec<Consequence>,
}

pub struct Consequence {
    pub namespace: String,
    pub object: String,
    /// The built-in webhooks would refuse every update, KubeRay's removal of finalizers included.
    pub is_refusal: bool,
    pub message: String,
}

impl Consequence {
    pub(super) fn about(ray: &Ray, message: String) -> Self {
        let namespace = ray.meta.namespace.clone();
        Self { namespace, object: ray.to_string(), is_refusal: false, message }
    }
}
