//! The Ray objects and plain Jobs that users make. Every pod asks for 1 CPU at first.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};
use support::shapes::{self, GPU, QUEUE, annotated, labelled, named};

use super::site::{LimitRange, Pool, Site, features, one_in, pick, queue_name};

pub const PRIORITY: &str = "kueue.x-k8s.io/priority-class";
/// Besides `urgent` at 100 and `spare` at -1000, which every test has.
pub const PRIORITY_CLASSES: [(&str, i64); 2] = [("raised", 10), ("top", 1000)];
pub const MOST_REPLICAS: u32 = 12;

#[derive(Clone, Debug)]
pub struct RayObject {
    /// It has no hyphen, so the names of its pods and Workloads tell whose they are.
    pub name: String,
    pub kind: &'static str,
    pub queue: usize,
    pub priority: Option<&'static str>,
    pub burst_class: Option<&'static str>,
    pub autoscales: bool,
    pub is_fault_tolerant: bool,
    /// Its `minReplicas` is above its `maxReplicas`, which KubeRay rejects.
    pub is_mistaken: bool,
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub replicas: u32,
    pub minimum: u32,
    pub hosts: u32,
    pub has_gpu: bool,
}

#[derive(Clone, Debug)]
pub struct PlainJob {
    pub name: String,
    pub queue: usize,
    pub priority: Option<&'static str>,
    pub pods: u32,
}

fn draw_priority(random: &mut Rng) -> Option<&'static str> {
    pick(random, &[None, None, None, Some("raised"), Some("urgent")])
}

pub fn template(millicores: u32, has_gpu: bool, site: &Site) -> Value {
    let mut amounts = json!({"cpu": format!("{millicores}m")});
    if site.limit_range != Some(LimitRange::DefaultMemory) {
        amounts["memory"] = "512Mi".into();
    }
    let mut pod = shapes::template("1");
    if has_gpu {
        amounts[GPU] = "1".into();
        pod["spec"]["tolerations"] = Pool::Gpu.tolerations();
    }
    pod["spec"]["containers"][0]["resources"] = json!({"requests": amounts, "limits": amounts});
    pod
}

impl RayObject {
    pub fn draw(random: &mut Rng, number: usize, site: &Site) -> Self {
        let (kind, stem) = match random.u32(..10) {
            0..2 => ("RayJob", "job"),
            2..4 => ("RayService", "service"),
            _ => ("RayCluster", "cluster"),
        };
        let mut groups = Vec::new();
        for _ in 0..pick(random, &[1, 1, 1, 2]) {
            let hosts = pick(random, &[1, 1, 1, 2]);
            let replicas = random.u32(0..=4 / hosts);
            let has_gpu = site.pools.contains(&Pool::Gpu) && random.bool();
            groups.push(Group {
                replicas,
                minimum: random.u32(0..=replicas.min(1)),
                hosts,
                has_gpu,
            });
        }
        Self {
            name: format!("{stem}{number}"),
            kind,
            queue: random.usize(..site.queues.len()),
            priority: draw_priority(random),
            burst_class: pick(
                random,
                &[None, None, None, Some("spare"), Some("spare"), Some("raised")],
            ),
            autoscales: one_in(random, 3),
            is_fault_tolerant: one_in(random, 4),
            is_mistaken: one_in(random, 30),
            groups,
        }
    }

    pub fn manifest(&self, site: &Site, prefix: &str) -> Value {
        let mut groups = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            let minimum = if self.is_mistaken { MOST_REPLICAS + 1 } else { group.minimum };
            groups.push(json!({
                "groupName": format!("g{index}"), "replicas": group.replicas, "numOfHosts": group.hosts,
                "minReplicas": minimum, "maxReplicas": MOST_REPLICAS,
                "template": template(1000, group.has_gpu, site),
            }));
        }
        let mut cluster =
            if self.is_fault_tolerant { shapes::fault_tolerant() } else { shapes::plain() };
        cluster["headGroupSpec"]["template"] = template(1000, false, site);
        cluster["workerGroupSpecs"] = groups.into();
        cluster["enableInTreeAutoscaling"] = self.autoscales.into();

        let mut object = named(&self.name, shapes::ray(self.kind, cluster));
        object = labelled(QUEUE, queue_name(prefix, self.queue), object);
        if site.is_trial {
            object = shapes::opted_in(object);
        }
        object = labelled(PRIORITY, self.priority, object);
        if let Some(class) = self.burst_class {
            object = annotated("rayquota.dev/burst-priority-class", class, object);
        }
        object = site.notices.on_object(object);
        // KubeRay would wait for five minutes for a cleanup that cannot run.
        annotated("ray.io/gcs-ft-deletion-timeout", "8", object)
    }
}

impl PlainJob {
    pub fn draw(random: &mut Rng, number: usize, site: &Site) -> Self {
        Self {
            name: format!("batch{number}"),
            queue: random.usize(..site.queues.len()),
            priority: draw_priority(random),
            pods: pick(random, &[1, 1, 2, 3]),
        }
    }

    pub fn manifest(&self, site: &Site, prefix: &str) -> Value {
        let job = if site.is_trial {
            shapes::ray("RayCluster", shapes::with_workers(self.pods - 1))
        } else {
            let mut pod = shapes::template("1");
            pod["spec"]["restartPolicy"] = "Never".into();
            let spec = json!({"suspend": true, "parallelism": self.pods, "completions": self.pods, "template": pod});
            json!({"apiVersion": "batch/v1", "kind": "Job", "spec": spec})
        };
        let job = named(&self.name, job);
        labelled(PRIORITY, self.priority, labelled(QUEUE, queue_name(prefix, self.queue), job))
    }
}

impl fmt::Display for RayObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} in q{}", self.kind, self.name, self.queue)?;
        if let Some(class) = self.priority {
            write!(f, ", priority {class}")?;
        }
        if let Some(class) = self.burst_class {
            write!(f, ", optional workers of class {class}")?;
        }
        f.write_str(&features(&[
            (self.autoscales, "autoscaling"),
            (self.is_fault_tolerant, "fault-tolerant"),
            (self.is_mistaken, "minReplicas above maxReplicas"),
        ]))?;
        for (index, Group { replicas, minimum, hosts, has_gpu }) in self.groups.iter().enumerate() {
            let options = features(&[(*hosts > 1, "two hosts each"), (*has_gpu, "GPUs")]);
            write!(f, "; g{index} has {replicas} replicas, at least {minimum}{options}")?;
        }
        Ok(())
    }
}

impl fmt::Display for PlainJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job {} of {} pods in q{}", self.name, self.pods, self.queue)?;
        match self.priority {
            Some(class) => write!(f, ", priority {class}"),
            None => Ok(()),
        }
    }
}
