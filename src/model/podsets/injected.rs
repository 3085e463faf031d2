//! The containers that KubeRay adds to pods, with KubeRay's default requests and limits.

use crate::model::api::{ClusterSpec, Container, Requirements, Resources};

pub const WAIT_FOR_TLS: &str = "wait-for-tls-ip-san";

pub fn cleanup_resources() -> Requirements {
    fixed(200, 256)
}

pub fn wait_for_gcs(image: String) -> Container {
    container("wait-gcs-ready", image, fixed(200, 256))
}

pub fn wait_for_tls(image: String, cluster: &ClusterSpec) -> Option<Container> {
    if !cluster.tls_options.as_ref()?.enabled {
        return None;
    }
    Some(container(WAIT_FOR_TLS, image, fixed(50, 64)))
}

pub fn autoscaler(image: String, cluster: &ClusterSpec) -> Container {
    let own = cluster.autoscaler_options.as_ref().and_then(|options| options.resources.clone());
    container("autoscaler", image, own.map_or_else(|| fixed(500, 512), |own| *own))
}

pub fn collector(image: String, cluster: &ClusterSpec) -> Option<Container> {
    let options = cluster.history_server_options.as_ref()?.collector_options.as_ref()?;
    let default = || Requirements { limits: Resources::new(200, 256), ..requested(50, 64) };
    let resources = options.resources.clone().map_or_else(default, |own| *own);
    Some(container("ray-history-collector", image, resources))
}

pub fn submitter(image: String) -> Container {
    let resources = Requirements { limits: Resources::new(1000, 1024), ..requested(500, 200) };
    container("ray-job-submitter", image, resources)
}

fn requested(millicores: i64, mebibytes: i64) -> Requirements {
    Requirements { requests: Resources::new(millicores, mebibytes), ..Requirements::default() }
}

fn fixed(millicores: i64, mebibytes: i64) -> Requirements {
    Requirements {
        limits: Resources::new(millicores, mebibytes),
        ..requested(millicores, mebibytes)
    }
}

fn container(name: &str, image: String, resources: Requirements) -> Container {
    Container { name: name.to_owned(), image, resources, ..Container::default() }
}
