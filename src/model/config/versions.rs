//! What differs between the releases and the feature gates of Kueue and KubeRay.

use std::collections::BTreeMap;

use serde_json::Value;

type Release = [u32; 3];

/// An older Kueue admits a Workload that we have put on hold.
const OLDEST_KUEUE: Release = [0, 18, 3];
/// In an older KubeRay, a RayService is gone before its clusters are, and a failed Redis cleanup
/// can hang for ever.
const OLDEST_KUBERAY: Release = [1, 6, 2];
/// The newest minor releases that the tests have run on.
const TESTED_KUEUE: [u32; 2] = [0, 19];
const TESTED_KUBERAY: [u32; 2] = [1, 7];
const POD_SETS_IN_OLDEST_KUEUE: usize = 10;

/// The installed releases, read once when a command starts. Whatever cannot be read is taken to be
/// as in the newest releases.
#[derive(Clone, Debug)]
pub struct Versions {
    pub kueue: Program,
    pub kuberay: Program,
    /// The most PodSets that the Workload CRD allows.
    pub pod_set_limit: usize,
    pub ray_crds: RayCrds,
}

/// The KubeRay release that the CRDs come from, which is known even if we cannot see the operator's
/// Deployment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RayCrds {
    Older,
    /// KubeRay 1.6 keeps copying a RayService's `rayClusterConfig.suspend` to its cluster.
    V1_6,
    #[default]
    Newer,
}

/// Kueue or the KubeRay operator, as its Deployment shows it.
#[derive(Clone, Debug, Default)]
pub struct Program {
    is_seen: bool,
    /// `None` also for an image whose tag names no release.
    release: Option<Release>,
    gates: BTreeMap<String, bool>,
}

impl Default for Versions {
    fn default() -> Self {
        Self {
            kueue: Program::default(),
            kuberay: Program::default(),
            pod_set_limit: 18,
            ray_crds: RayCrds::default(),
        }
    }
}

impl Program {
    /// Reads the program's configuration file, and its container's image and `--feature-gates`.
    pub fn new(file: &Value, image: &str, gate_flags: &[&str]) -> Self {
        let mut gates: BTreeMap<String, bool> =
            serde_json::from_value(file["featureGates"].clone()).unwrap_or_default();
        let flagged = gate_flags.iter().flat_map(|list| list.split(','));
        for (name, value) in flagged.filter_map(|item| item.split_once('=')) {
            let is_on = matches!(value.trim(), "true" | "True" | "TRUE" | "t" | "T" | "1");
            gates.insert(name.trim().to_owned(), is_on);
        }
        Self { is_seen: !image.is_empty(), release: release(image), gates }
    }

    pub fn defaults_priority_class(&self) -> bool {
        let gate = self.gates.get("WorkloadPriorityClassDefaulting");
        let is_new = self.is_seen && self.release.is_none_or(|release| release >= [0, 20, 0]);
        gate.copied().unwrap_or(is_new)
    }

    /// Whether its image was found, and has a tag that names a release.
    pub fn has_release(&self) -> bool {
        self.release.is_some()
    }

    fn has_off(&self, gate: &str) -> bool {
        self.gates.get(gate) == Some(&false)
    }

    fn older_than(&self, oldest: Release) -> Option<String> {
        self.release.filter(|release| *release < oldest).map(as_tag)
    }
}

fn as_tag([major, minor, patch]: Release) -> String {
    format!("v{major}.{minor}.{patch}")
}

fn release(image: &str) -> Option<Release> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    let numbers = tag.trim_start_matches('v').split(['.', '-', '+', '_']).take(3);
    let numbers: Vec<u32> = numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?;
    // Builds between releases are often tagged 0.0.0.
    Release::try_from(numbers).ok().filter(|release| *release != [0, 0, 0])
}

impl Versions {
    /// The reasons why rayquota cannot work with these releases, each with its fix.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        if let Some(found) = self.outdated_kueue() {
            faults.push(format!(
                "Kueue is {found}, and admits Workloads that are on hold, so stopped Ray objects can take quota; upgrade Kueue and its CRDs to v0.18.3 or later"
            ));
        }
        if let Some(found) = self.outdated_kuberay() {
            faults.push(format!(
                "KubeRay is {found}, so RayServices and Redis cleanups can hang while they hold quota; upgrade KubeRay and its CRDs to v1.6.2 or later"
            ));
        }
        if self.kueue.has_off("ReclaimablePods") {
            faults.push(
                "Kueue's feature gate ReclaimablePods is off, so it keeps charging for pods that have left; turn the gate on, and restart Kueue".to_owned()
            );
        }
        faults
    }

    /// Kueue's release in words, if that release is too old.
    fn outdated_kueue(&self) -> Option<String> {
        match self.kueue.older_than(OLDEST_KUEUE) {
            None if self.pod_set_limit < POD_SETS_IN_OLDEST_KUEUE => {
                Some("older than v0.18, by its Workload CRD".to_owned())
            }
            tag => tag,
        }
    }

    /// KubeRay's release in words, if that release is too old.
    fn outdated_kuberay(&self) -> Option<String> {
        match self.kuberay.older_than(OLDEST_KUBERAY) {
            None if self.ray_crds == RayCrds::Older => {
                Some("older than v1.6, by its CRDs".to_owned())
            }
            tag => tag,
        }
    }

    /// What an admin should know about releases that rayquota can still work with.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.losses();
        for (program, name, [major, minor]) in
            [(&self.kueue, "Kueue", TESTED_KUEUE), (&self.kuberay, "KubeRay", TESTED_KUBERAY)]
        {
            if let Some(release) = program.release
                && release >= [major, minor + 1, 0]
            {
                warnings.push(format!(
                    "{name} is {}, and this rayquota was tested up to v{major}.{minor}; look for a newer rayquota, and watch `rayquota status -A --check`",
                    as_tag(release)
                ));
            }
        }
        warnings
    }

    /// What is lost for lack of a feature gate that rayquota can do without.
    fn losses(&self) -> Vec<String> {
        let losses = [
            (
                &self.kueue,
                "Kueue",
                "PartialAdmission",
                "growth that does not fit whole is found by asking for half after each refusal, which takes seconds each time",
            ),
            (
                &self.kuberay,
                "KubeRay",
                "RayJobDeletionPolicy",
                "RayJobs with a deletionStrategy fail, and so does `rayquota submit` with --keep-for or a policy that deletes",
            ),
        ];
        let lost = losses.into_iter().filter(|(program, _, gate, _)| program.has_off(gate));
        lost.map(|(_, name, gate, loss)| format!("{name}'s feature gate {gate} is off, so {loss}"))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn program(image: &str, flag: &str) -> Program {
        Program::new(&Value::Null, image, &[flag])
    }

    #[test]
    fn only_an_unsupported_release_or_gate_is_a_fault() {
        let kueue = |image, flag| Versions { kueue: program(image, flag), ..Versions::default() };
        let kuberay = |image| Versions { kuberay: program(image, ""), ..Versions::default() };
        let crds =
            |pod_set_limit, ray_crds| Versions { pod_set_limit, ray_crds, ..Versions::default() };
        for (versions, expected) in [
            (kueue("host:5000/kueue:v0.18.3", ""), None),
            (kueue("kueue:main", "ReclaimablePods=true"), None),
            (kueue("kueue@sha256:0a", ""), None),
            (kueue("kueue:v0.0.0-devel", ""), None),
            (kueue("kueue:v0.18.2-gke.1@sha256:0a", ""), Some("Kueue is v0.18.2")),
            (
                kueue("kueue:v0.19.2", "A=true, ReclaimablePods=false"),
                Some("ReclaimablePods is off"),
            ),
            (kuberay("operator:v1.6.2"), None),
            (kuberay("operator:v1.6.1"), Some("KubeRay is v1.6.1")),
            (crds(10, RayCrds::V1_6), None),
            (crds(8, RayCrds::Newer), Some("Kueue is older than v0.18")),
            (crds(18, RayCrds::Older), Some("KubeRay is older than v1.6")),
        ] {
            let faults = versions.faults();
            assert_eq!(faults.len(), expected.iter().len(), "{versions:?}");
            assert!(faults.concat().contains(expected.unwrap_or_default()), "{faults:?}");
        }
    }

    #[test]
    fn a_release_that_is_newer_than_the_tested_ones_gets_a_warning() {
        let warnings = |kueue, kuberay| {
            let (kueue, kuberay) = (program(kueue, ""), program(kuberay, ""));
            Versions { kueue, kuberay, ..Versions::default() }.warnings()
        };
        assert_eq!(warnings("kueue:v0.19.9", "operator:nightly"), [""; 0]);
        let found = warnings("kueue:v0.20.0", "operator:v2.0.1");
        assert!(
            found[0].starts_with("Kueue is v0.20.0") && found[1].contains("up to v1.7"),
            "{found:?}"
        );
    }

    #[test]
    fn each_optional_gate_says_what_is_lost_without_it() {
        assert_eq!(Versions::default().losses(), [""; 0]);
        let versions = Versions {
            kueue: Program::new(&json!({"featureGates": {"PartialAdmission": false}}), "", &[]),
            kuberay: program("", "RayJobDeletionPolicy=false"),
            ..Versions::default()
        };
        let losses = versions.losses();
        assert!(losses[0].contains("half") && losses[1].contains("--keep-for"), "{losses:?}");
        assert_eq!(versions.faults(), [""; 0]);
    }
}
