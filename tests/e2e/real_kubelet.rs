//! A kubelet that runs a real Ray node for each pod of the object `x`.
//!
//! It sends TERM when a pod is deleted, kills at the pod's deadline, and removes the pod once its process
//! has ended. The stand-in kubelet must be told to put `termination` off.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use support::api::path_of;
use support::control_plane::free_port;
use support::processes::signal;
use support::shapes::DRAIN_TIMEOUT;
use support::stand_in::{is_terminating, label, name, text};

use crate::case::Case;
use crate::notice::drain_timeout;
use crate::real_ray::TOKEN;

/// Gives each node an address and ports of its own, whichever test starts it.
static NODES: AtomicUsize = AtomicUsize::new(1);

pub struct Kubelet<'a> {
    case: &'a Case,
    /// By pod name.
    nodes: RefCell<BTreeMap<String, Node>>,
}

#[derive(Clone)]
pub struct Node {
    pub pod: Value,
    /// Where its cluster's head listens.
    address: String,
    /// Its first process leads a process group, which stands for the container.
    group: u32,
    told_at: Option<Instant>,
    /// How long it ran on after TERM, once it has ended.
    pub stayed: Option<Duration>,
}

impl Node {
    fn kill(&self) {
        // The group may be empty by now.
        let kill = format!("kill -s KILL -- -{} 2>/dev/null", self.group);
        Command::new("sh").args(["-c", &kill]).status().ok();
    }
}

/// A test that fails must not leave its Ray to slow down the next.
impl Drop for Kubelet<'_> {
    fn drop(&mut self) {
        self.nodes().iter().filter(|node| node.stayed.is_none()).for_each(Node::kill);
    }
}

impl<'a> Kubelet<'a> {
    /// Runs `test` beside the kubelet, and then deletes all that it has made.
    pub async fn run(case: &'a Case, test: impl AsyncFnOnce(&Self)) {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "Ray listens on every address; use hack/test-ray.sh");
        case.hold("termination").await;
        let kubelet = Self { case, nodes: RefCell::default() };
        let following = async {
            loop {
                kubelet.follow_pods().await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let testing = async {
            test(&kubelet).await;
            case.delete_all().await;
        };
        tokio::select! {
            _ = following => {}
            () = testing => {}
        }
        case.stack.plane.processes.kill(&kubelet.process(""));
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.nodes.borrow().values().cloned().collect()
    }

    /// The head that is up and has not been told to end.
    pub fn head(&self) -> Option<Node> {
        let mut nodes = self.nodes().into_iter();
        nodes.find(|node| is_head(&node.pod) && node.told_at.is_none() && self.is_up(node))
    }

    /// Runs Python in the head's container, so that it ends with the pod.
    pub fn run_python(&self, process: &str, head: &Node, arguments: &[&str]) {
        let mut command = self.command("python", &head.pod);
        command.env("RAY_ADDRESS", &head.address).env("RAY_DEDUP_LOGS", "0").arg("-u");
        command.args(arguments).process_group(head.group.try_into().unwrap());
        self.case.stack.plane.processes.spawn(&self.process(process), &mut command);
    }

    pub fn log(&self, process: &str) -> String {
        let file = format!("{}.log", self.process(process));
        fs::read_to_string(self.case.stack.plane.folder.join(file)).unwrap_or_default()
    }

    fn process(&self, name: &str) -> String {
        format!("{}-{name}", self.case.name)
    }

    fn is_up(&self, node: &Node) -> bool {
        self.log(name(&node.pod)).contains("Ray runtime started")
    }

    fn command(&self, program: &str, pod: &Value) -> Command {
        let programs = PathBuf::from(std::env::var_os("RAYQUOTA_RAY").unwrap()).join("bin");
        let mut command = Command::new(programs.join(program));
        command.env_clear().env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
        command.env("HOME", &self.case.stack.plane.folder).env("HOSTNAME", name(pod));
        command.envs([
            ("RAY_USAGE_STATS_ENABLED", "0"),
            ("RAY_AUTH_MODE", "token"),
            ("RAY_AUTH_TOKEN", TOKEN),
        ]);
        // A busy machine must not pass for a dead node.
        command.env("RAY_health_check_timeout_ms", "60000");
        command.env("RAY_worker_register_timeout_seconds", "300");
        command.envs(drain_timeout(pod).map(|seconds| (DRAIN_TIMEOUT, seconds)));
        command
    }

    async fn follow_pods(&self) {
        for pod in self.case.stack.mirror.list("Pod", &self.case.name) {
            let node = self.nodes.borrow().get(name(&pod)).cloned();
            if !is_terminating(&pod) {
                let is_rays = label(&pod, "ray.io/cluster").starts_with('x');
                if node.is_none() && is_rays && pod["status"]["phase"] == "Running" {
                    self.start(pod);
                } else if let Some(node) = node {
                    self.forget_if_crashed(&node);
                }
            } else if node.is_none_or(|node| self.stop(node, &pod)) {
                let now = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
                self.case.api().call("DELETE", &path_of(&pod), &now).await.ok();
            }
        }
    }

    /// On a busy machine, a raylet gives up on its agents as it starts. A kubelet would restart it.
    fn forget_if_crashed(&self, node: &Node) {
        let (processes, process) =
            (&self.case.stack.plane.processes, self.process(name(&node.pod)));
        let is_needed_as_it_was = is_head(&node.pod) && self.is_up(node);
        if !is_needed_as_it_was && processes.exit_status(&process).is_some() {
            node.kill();
            processes.kill(&process);
            self.nodes.borrow_mut().remove(name(&node.pod));
        }
    }

    fn start(&self, pod: Value) {
        // One at a time, since a start takes most of a small machine.
        if self.nodes().iter().any(|node| node.told_at.is_none() && !self.is_up(node)) {
            return;
        }
        let head = self.head();
        if head.is_none() && !is_head(&pod) {
            return;
        }
        let number = NODES.fetch_add(1, Ordering::Relaxed);
        let ip = format!("127.0.2.{number}");
        let (address, role) = match head {
            Some(head) if !is_head(&pod) => {
                (head.address.clone(), format!("--num-cpus=1 --address={}", head.address))
            }
            _ => {
                let port = free_port();
                (
                    format!("{ip}:{port}"),
                    format!("--head --include-dashboard=false --num-cpus=0 --port={port}"),
                )
            }
        };
        let ports = 13_000 + number * 50;
        // Nodes that shared a folder would each pass on the logs of all.
        let folder = self.case.stack.plane.folder.join(number.to_string()).display().to_string();
        let flags = format!(
            "start --block --temp-dir={folder} --node-ip-address={ip} --object-store-memory=80000000 --dashboard-agent-listen-port=0 --min-worker-port={ports} --max-worker-port={} {role}",
            ports + 49
        );
        let (processes, process) = (&self.case.stack.plane.processes, self.process(name(&pod)));
        processes
            .spawn(&process, self.command("ray", &pod).args(flags.split(' ')).process_group(0));
        let node =
            Node { pod, address, group: processes.id(&process), told_at: None, stayed: None };
        self.nodes.borrow_mut().insert(name(&node.pod).to_owned(), node);
    }

    /// Returns whether the pod's container has ended.
    fn stop(&self, mut node: Node, pod: &Value) -> bool {
        if node.stayed.is_some() {
            return true;
        }
        let told_at = *node.told_at.get_or_insert_with(|| {
            signal(node.group, "TERM");
            Instant::now()
        });
        let deadline: Timestamp = text(&pod["metadata"]["deletionTimestamp"]).parse().unwrap();
        let exit = self.case.stack.plane.processes.exit_status(&self.process(name(pod)));
        let has_ended = exit.is_some() || deadline <= Timestamp::now();
        if has_ended {
            node.kill();
            node.stayed = Some(told_at.elapsed());
        }
        self.nodes.borrow_mut().insert(name(pod).to_owned(), node);
        has_ended
    }
}

pub fn is_head(pod: &Value) -> bool {
    label(pod, "ray.io/node-type") == "head"
}
