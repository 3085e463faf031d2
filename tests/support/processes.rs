//! Child processes by name, which end when their owner is dropped.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use parking_lot::Mutex;

pub struct Processes {
    logs: PathBuf,
    running: Mutex<Vec<(String, Child)>>,
}

impl Processes {
    pub fn new(logs: &Path) -> Self {
        Self { logs: logs.to_owned(), running: Mutex::default() }
    }

    pub fn spawn(&self, name: &str, command: &mut Command) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.logs.join(format!("{name}.log")))
            .unwrap();
        // Most are written in Go. Here memory is plentiful, and the CPU is not.
        command.env("GOGC", "400");
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        self.running.lock().push((name.to_owned(), child));
    }

    /// Kills those whose name starts with `prefix`, the latest first.
    pub fn kill(&self, prefix: &str) {
        let doomed: Vec<_> =
            self.running.lock().extract_if(.., |(name, _)| name.starts_with(prefix)).collect();
        for (_, mut child) in doomed.into_iter().rev() {
            child.kill().ok();
            child.wait().ok();
        }
    }

    pub fn id(&self, name: &str) -> u32 {
        self.with(name, |child| child.id())
    }

    pub fn exit_status(&self, name: &str) -> Option<ExitStatus> {
        self.with(name, |child| child.try_wait().unwrap())
    }

    fn with<T>(&self, name: &str, action: impl FnOnce(&mut Child) -> T) -> T {
        action(&mut self.running.lock().iter_mut().find(|(other, _)| other == name).unwrap().1)
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.kill("");
    }
}

/// Sends `TERM`, `INT`, `STOP` or `CONT` to a child of ours.
pub fn signal(id: u32, name: &str) {
    let sent = Command::new("sh").arg("-c").arg(format!("kill -{name} {id}")).status();
    assert!(sent.unwrap().success());
}

/// The binary that `RAYQUOTA_BINARY` names, or else the one just built.
pub fn rayquota_binary(just_built: &str) -> PathBuf {
    std::env::var_os("RAYQUOTA_BINARY").map_or(just_built.into(), PathBuf::from)
}
