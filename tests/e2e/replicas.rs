//! Two replicas behind a stand-in for their Service.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use support::api::until;
use support::control_plane::free_port;
use support::processes::signal;
use support::scrape::{fetch, metric};
use support::serving::Server;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::case::expect;
use crate::stack::{Stack, binary_path, outside_the_checkout};

/// A paused replica accepts connections, and answers none.
const PROBE_DEADLINE: Duration = Duration::from_secs(2);

pub struct Replicas<'a> {
    stack: &'a Stack,
    /// For those that are started from now on.
    pub kubeconfig: PathBuf,
    pub program: PathBuf,
    pub flags: Vec<String>,
    /// The webhook's, the metrics' and the probes'.
    pub ports: [[u16; 3]; 2],
    pub service: Server,
    /// The one replica that gets the connections, if they do not take turns.
    pinned: watch::Sender<Option<usize>>,
}

fn name(index: usize) -> String {
    format!("rayquota-{index}")
}

async fn is_ready(probes: u16) -> bool {
    matches!(timeout(PROBE_DEADLINE, fetch(probes, "/readyz")).await, Ok(Ok(_)))
}

/// Hands each connection to the next replica that is ready, or to the last that was tried.
async fn route(
    mut client: TcpStream,
    ports: [[u16; 3]; 2],
    mut pinned: watch::Receiver<Option<usize>>,
) {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let first = TURN.fetch_add(1, Ordering::Relaxed) % 2;
    let only = *pinned.borrow_and_update();
    let chosen = match only {
        Some(index) => index,
        None if is_ready(ports[first][2]).await => first,
        None => 1 - first,
    };
    if let Ok(mut replica) = TcpStream::connect(("127.0.0.1", ports[chosen][0])).await {
        replica.set_nodelay(true).ok();
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut replica) => {}
            _ = pinned.changed() => {}
        }
    }
}

impl<'a> Replicas<'a> {
    /// They take the place of the stack's own process, and the first takes over its Lease.
    pub async fn start(stack: &'a Stack, kubeconfig: &Path) -> Self {
        let replicas = Self::prepare(stack, kubeconfig).await;
        stack.install_with_webhook_at(replicas.service.port).await;
        replicas.revive(0).await;
        replicas.revive(1).await;
        stack.await_webhook().await;
        replicas
    }

    /// Ends the stack's own process and starts the Service, with nothing behind it yet.
    pub async fn prepare(stack: &'a Stack, kubeconfig: &Path) -> Self {
        stack.kill_rayquota();
        let ports = [
            [stack.webhook_port, stack.metrics_port, stack.probe_port],
            [(); 3].map(|()| free_port()),
        ];
        let (pinned, receiver) = watch::channel(None);
        let service = Server::tcp(move |client| route(client, ports, receiver.clone())).await;
        let kubeconfig = kubeconfig.to_owned();
        Self {
            stack,
            kubeconfig,
            program: binary_path(),
            flags: Vec::new(),
            ports,
            service,
            pinned,
        }
    }

    /// Returns once all of the API server's reviews reach that replica.
    pub async fn take_reviews(&self, index: usize) {
        let reviews = async || self.metric(index, "rayquota_webhook_requests_total", &[]).await;
        let before = reviews().await;
        // This also closes the connections that the API server would go on using.
        self.pinned.send_replace(Some(index));
        until("a review by that replica", async || {
            self.stack.await_webhook().await;
            expect(reviews().await > before, true)
        })
        .await;
    }

    pub fn spawn(&self, index: usize) {
        self.kill(index);
        let mut command = outside_the_checkout(&self.program);
        command
            .args(self.stack.run_command(&self.kubeconfig, self.ports[index]).get_args())
            .arg("--shutdown-delay=3s")
            .args(&self.flags)
            .args(self.stack.upstream.is_none().then_some("--admission=embedded"));
        self.stack.plane.processes.spawn(&name(index), &mut command);
    }

    pub async fn revive(&self, index: usize) {
        self.spawn(index);
        until("a replica ready", async || expect(is_ready(self.ports[index][2]).await, true)).await;
    }

    pub fn kill(&self, index: usize) {
        self.stack.plane.processes.kill(&name(index));
    }

    pub fn signal(&self, index: usize, which: &str) {
        signal(self.stack.plane.processes.id(&name(index)), which);
    }

    pub fn exit_code(&self, index: usize) -> Option<Option<i32>> {
        self.stack.plane.processes.exit_status(&name(index)).map(|status| status.code())
    }

    pub async fn terminate(&self, index: usize) {
        self.signal(index, "TERM");
        assert_eq!(
            until("its exit", async || self.exit_code(index).ok_or(String::new())).await,
            Some(0)
        );
    }

    /// 0 for a replica that does not answer.
    pub async fn metric(&self, index: usize, series: &str, labels: &[&str]) -> f64 {
        let scraped = timeout(PROBE_DEADLINE, metric(self.ports[index][1], series, labels)).await;
        scraped.ok().and_then(Result::ok).unwrap_or(0.0)
    }

    pub async fn leader(&self) -> usize {
        until("one leader", async || {
            match [
                self.metric(0, "rayquota_leader", &[]).await,
                self.metric(1, "rayquota_leader", &[]).await,
            ] {
                [1.0, 0.0] => Ok(0),
                [0.0, 1.0] => Ok(1),
                other => Err(format!("{other:?}")),
            }
        })
        .await
    }

    /// Leaves the Lease free for the next test.
    pub async fn stop(self) {
        tokio::join!(self.terminate(0), self.terminate(1));
    }
}
