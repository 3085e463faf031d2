//! From a Ray spec to the pods that KubeRay v1.7 creates for it.

mod faults;
mod growth;
mod injected;
#[cfg(test)]
pub mod tests;
mod topology;

pub use faults::{Fault, admission_gates, check_topology, faults};
pub use growth::{Fingerprint, Growth, growth};

use crate::model::api::{
    ClusterSpec, Container, JobSpec, Limits, PodSet, PodSpec, Ray, Requirements, Resources, Role,
    SubmissionMode, Template, WorkerGroup, keys,
};
use crate::model::config::{CleanupPlacement, Config};

/// The settings that shape a Ray object's PodSets, besides the object's own spec.
pub struct PodSetRules<'a> {
    pub config: &'a Config,
    /// The defaults and minimums of the namespace's LimitRanges.
    pub limits: Limits,
    /// Whether Kueue finds or provisions a node for each PodSet in this queue.
    pub queue_assigns_nodes: bool,
}

/// The object's PodSets, in this order: `head`, the worker groups, `submitter`, `redis-cleanup`.
pub fn pod_sets(ray: &Ray, rules: &PodSetRules) -> Vec<PodSet> {
    let mut sets = Vec::new();
    let mut cleanup = None;
    if let Some(cluster) = ray.cluster() {
        let mut head = single_pod_set(Role::Head, head_pod(ray, cluster, rules.config), rules);
        if ray.uses_redis() && rules.config.accounts_for_cleanup() {
            let set = single_pod_set(Role::RedisCleanup, cleanup_pod(cluster), rules);
            let uses_head = match rules.config.redis_cleanup.placement {
                CleanupPlacement::PodSet => false,
                CleanupPlacement::Head => true,
                // Kueue admits no Workload that has a PodSet below a LimitRange's minimum.
                CleanupPlacement::Auto => {
                    rules.queue_assigns_nodes
                        || !rules.limits.unmet_by(&set.template.spec).is_empty()
                }
            };
            if uses_head {
                enlarge_for_cleanup(&mut head.template.spec, &set.template.spec, &rules.limits);
            } else {
                cleanup = Some(set);
            }
        }
        sets.push(head);
        sets.extend(cluster.worker_group_specs.iter().map(|group| workers(group, cluster, rules)));
    }
    sets.extend(submitter_set(ray, rules));
    sets.extend(cleanup);
    sets
}

/// The minimums of the namespace for which the API server would refuse the object's cleanup pod.
pub fn minimums_above_cleanup_pod(ray: &Ray, rules: &PodSetRules) -> Resources {
    match ray.cluster() {
        Some(cluster) if ray.uses_redis() && rules.config.kuberay.redis_cleanup => {
            let set = single_pod_set(Role::RedisCleanup, cleanup_pod(cluster), rules);
            rules.limits.unmet_by(&set.template.spec)
        }
        _ => Resources::default(),
    }
}

pub fn worker_set(ray: &Ray, name: &str, rules: &PodSetRules) -> Option<PodSet> {
    Some(workers(ray.worker_group(name)?, ray.cluster()?, rules))
}

fn workers(group: &WorkerGroup, cluster: &ClusterSpec, rules: &PodSetRules) -> PodSet {
    let pod = worker_pod(group, cluster, rules.config);
    let mut set = pod_set_with_defaults(&group.pod_set(), group.pod_count(), pod, rules);
    if rules.config.kuberay.init_container_injection {
        drop_costless_wait(&mut set.template.spec);
    }
    topology::rank(&mut set, group.hosts());
    set
}

/// Kueue merges the PodSets of a ProvisioningRequest only if their containers ask for the same,
/// so workers keep KubeRay's last init container only where it makes them larger.
fn drop_costless_wait(pod: &mut PodSpec) {
    let requests = pod.requests();
    let wait = pod.init_containers.pop();
    if pod.requests() != requests {
        pod.init_containers.extend(wait);
    }
}

/// The object, lowered to the fewest workers that it can start on.
pub fn at_minimum(ray: Ray) -> Ray {
    lowered(ray, |_| 0)
}

/// The object, with each group lowered to `most` pods. A group whose pods must be placed together
/// is left whole, since a burst could not add the rest.
pub fn lowered(mut ray: Ray, most: impl Fn(&WorkerGroup) -> u32) -> Ray {
    for group in ray.cluster_mut().into_iter().flat_map(|cluster| &mut cluster.worker_group_specs) {
        let request = topology::request(&group.template).ok().flatten().unwrap_or_default();
        if request.required.is_none() && request.pod_set_group_name.is_none() {
            let slice = request.slice_size().unwrap_or(1);
            let pods = most(group).max(group.min_pod_count());
            group.lower_to(pods.div_ceil(slice).saturating_mul(slice));
        }
    }
    ray
}

pub fn submitter_set(ray: &Ray, rules: &PodSetRules) -> Option<PodSet> {
    let job = ray.job()?;
    if job.submission_mode != SubmissionMode::K8sJobMode {
        return None;
    }
    Some(single_pod_set(Role::Submitter, submitter_pod(job), rules))
}

/// The head's template in the RayCluster, to which a job in `SidecarMode` adds its submitter.
fn head_template(ray: &Ray, cluster: &ClusterSpec) -> Template {
    let mut pod = cluster.head_group_spec.template.clone();
    if ray.job().is_some_and(|job| job.submission_mode == SubmissionMode::SidecarMode) {
        let submitter = injected::submitter(ray_image(&pod));
        pod.spec.containers.push(submitter);
    }
    pod
}

fn head_pod(ray: &Ray, cluster: &ClusterSpec, config: &Config) -> Template {
    let mut pod = head_template(ray, cluster);
    if cluster.enable_in_tree_autoscaling {
        let autoscaler = injected::autoscaler(ray_image(&pod), cluster);
        pod.spec.containers.push(autoscaler);
    }
    inject(&mut pod, cluster, &config.kuberay.head_sidecar_containers);
    pod
}

fn worker_pod(group: &WorkerGroup, cluster: &ClusterSpec, config: &Config) -> Template {
    let mut pod = group.template.clone();
    if config.kuberay.init_container_injection {
        pod.spec.init_containers.push(injected::wait_for_gcs(ray_image(&group.template)));
    }
    inject(&mut pod, cluster, &config.kuberay.worker_sidecar_containers);
    pod.meta_mut().labels.set(keys::RAY_NODE_TYPE, Role::Worker.name().to_owned());
    pod
}

/// Adds the containers that KubeRay gives to both the head and the workers.
fn inject(pod: &mut Template, cluster: &ClusterSpec, sidecars: &[Container]) {
    let image = ray_image(pod);
    let inits = &mut pod.spec.init_containers;
    if let Some(wait) = injected::wait_for_tls(image.clone(), cluster)
        && inits.iter().all(|init| init.name != wait.name)
    {
        inits.insert(0, wait);
    }
    pod.spec.containers.extend(injected::collector(image, cluster));
    pod.spec.containers.extend_from_slice(sidecars);
}

fn submitter_pod(job: &JobSpec) -> Template {
    job.submitter_pod_template.clone().unwrap_or_else(|| {
        let head = job.ray_cluster_spec.as_ref().map(|cluster| &cluster.head_group_spec.template);
        let containers = vec![injected::submitter(head.map(ray_image).unwrap_or_default())];
        let spec = PodSpec { containers, restart_policy: "Never".to_owned(), ..PodSpec::default() };
        Template { metadata: None, spec: spec.into() }
    })
}

/// KubeRay's cleanup pod is the head pod with only its first container, which is made smaller. Init
/// containers and selectors stay.
fn cleanup_pod(cluster: &ClusterSpec) -> Template {
    let mut pod = cluster.head_group_spec.template.clone();
    pod.spec.containers.truncate(1);
    for container in &mut pod.spec.containers {
        container.resources = injected::cleanup_resources();
    }
    pod.spec.init_containers.retain(|init| init.name != injected::WAIT_FOR_TLS);
    pod.spec.restart_policy = "Never".to_owned();
    topology::loosen(&mut pod);
    pod
}

/// Makes the head's PodSet large enough for the cleanup pod too, by adding an init container. A pod
/// is charged the larger of its first init container and the rest.
fn enlarge_for_cleanup(head: &mut PodSpec, cleanup: &PodSpec, limits: &Limits) {
    let mut requests = cleanup.requests_without_overhead();
    if requests.beyond(&head.requests_without_overhead()).is_empty() {
        return;
    }
    requests.raise_to(&limits.container_minimum);
    let resources = Requirements { limits: requests.clone(), requests, claims: Vec::new() };
    let image = head.containers.first().map(|ray| ray.image.clone()).unwrap_or_default();
    let name = Role::RedisCleanup.name().to_owned();
    head.init_containers.insert(0, Container { name, image, resources, ..Container::default() });
}

fn single_pod_set(role: Role, mut template: Template, rules: &PodSetRules) -> PodSet {
    // PodSet::role trusts this label, so a user's own value must not get through.
    template.meta_mut().labels.remove(keys::RAY_NODE_TYPE);
    pod_set_with_defaults(role.name(), 1, template, rules)
}

/// Spells out each request as the API server would. Left to itself, Kueue lets a LimitRange's
/// default beat an explicit limit, which real pods do not.
fn pod_set_with_defaults(
    name: &str,
    count: u32,
    mut template: Template,
    rules: &PodSetRules,
) -> PodSet {
    let image = ray_image(&template);
    let spec = &mut *template.spec;
    spec.keep_only_node_needs();
    // We remove this gate from templates. The PodSet must not change when we do.
    spec.remove_gates(&[keys::ELASTIC]);
    for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
        // A ProvisioningRequest turns the PodSet into a PodTemplate, which must have images.
        if container.image.is_empty() {
            container.image.clone_from(&image);
        }
        container.resources.requests = container.resources.effective();
        container.resources.requests.fill_from(&rules.limits.default_requests);
    }
    if !spec.resources.limits.is_empty() {
        let all = spec.requests_without_overhead();
        let limited: Resources =
            spec.resources.limits.iter().map(|(name, _)| (name, all.get(name))).collect();
        spec.resources.requests.fill_from(&limited);
    }
    template.metadata.take_if(|meta| meta.labels.is_empty() && meta.annotations.is_empty());
    let topology_request = topology::request(&template).ok().flatten();
    PodSet { name: name.to_owned(), count, min_count: None, template, topology_request }
}

fn ray_image(pod: &Template) -> String {
    pod.spec.containers.first().map(|ray| ray.image.clone()).unwrap_or_default()
}
