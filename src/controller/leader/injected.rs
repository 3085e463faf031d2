//! Faults for the end-to-end tests to inject. A release build has none of this.
//!
//! The variable `RAYQUOTA_FAULTS` names a folder. Its files say which namespaces' claims fail.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("RAYQUOTA_FAULTS").map(PathBuf::from));

/// Panics while `NAMESPACE.panic` exists. Blocks the thread while `NAMESPACE.stall` does, and shows
/// that by creating `NAMESPACE.stalled`.
pub fn strike(namespace: &str) {
    let Some(folder) = &*FOLDER else { return };
    let file = |fault: &str| folder.join(format!("{namespace}.{fault}"));
    assert!(!file("panic").exists(), "an injected panic");
    while file("stall").exists() {
        std::fs::write(file("stalled"), "").ok();
        std::thread::sleep(Duration::from_millis(50));
    }
}
