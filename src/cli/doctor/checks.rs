//! The checks of an installation.

use itertools::Itertools;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::core::SelectorExt;

use super::findings::Findings;
use super::next::{self, Next};
use super::site::{Kueue, Reading, Site};
use super::webhook;
use crate::cli::snapshot::installed_config;
use crate::client::{ApiClient, Error};
use crate::controller::startup::neighbours::KUEUE_CONFIG_MAP;
use crate::controller::startup::preflight::{self, Grantee};
use crate::model::api::Kind;
use crate::model::cache::Cache;
use crate::model::config::{Config, Versions};
use crate::report::trial::{self, TrialNamespaces};

const NO_CONFIG: &str = "there is no configuration of rayquota's to compare its settings with";

/// Returns the next step, which only a trial has.
pub async fn check_installation(api: &ApiClient, site: &Site<'_>, findings: &mut Findings) -> Next {
    crds(site, findings);
    versions(site, findings);
    let config = configuration(api, site.home, findings).await;
    let config = config.as_ref();
    let binding = api.all::<ClusterRoleBinding>().get("rayquota-embedded").await;
    let is_embedded = binding.map(|found| found.is_some()).map_err(|error| error.to_string());
    permissions(api, site.home, &is_embedded, findings).await;
    let mut namespaces = trial_namespaces(site);
    if let (Some(namespaces), Some(config), Ok(cache)) = (&mut namespaces, config, &site.cache) {
        let selector = &config.managed_jobs_namespace_selector;
        namespaces.retain(|name| selector.matches(&cache.catalog.namespace_labels(name)));
    }
    webhook::check(api, site, config, namespaces.as_ref(), findings).await;
    kueue(site, config, &is_embedded, findings);
    kuberay(site, config, findings);
    objects(site, findings);
    match config {
        Some(config) if config.trial && !findings.has_fault() => {
            next::during_a_trial(site, config, namespaces.as_ref())
        }
        _ => Next::default(),
    }
}

pub fn trial_namespaces(site: &Site) -> Option<TrialNamespaces> {
    TrialNamespaces::new(&site.cache.as_ref().ok()?.catalog, site.kueue_config()?, site.home)
}

pub fn crds(site: &Site, findings: &mut Findings) {
    match &site.missing_crds {
        Ok(missing) => findings.faults("crds", missing.clone()),
        Err(why) => findings.unknown("crds", why),
    }
    findings.conclude("crds", "KubeRay's and Kueue's are there");
}

pub fn versions(site: &Site, findings: &mut Findings) {
    let mut versions = Versions::default();
    let mut unseen = Vec::new();
    match &site.kueue {
        Ok(Some(kueue)) if kueue.program.has_release() => versions.kueue = kueue.program.clone(),
        Ok(Some(kueue)) => {
            versions.kueue = kueue.program.clone();
            unseen.push("Kueue's release, as no image's tag names it");
        }
        Ok(None) => {}
        Err(_) => unseen.push("Kueue's release and feature gates"),
    }
    let operators = site.operators.as_deref().unwrap_or_default();
    if operators.is_empty() {
        unseen.push("KubeRay's release and feature gates");
    } else if !operators.iter().all(|operator| operator.program.has_release()) {
        unseen.push("KubeRay's release, as no image's tag names it");
    }
    match site.crd_releases {
        Ok((limit, ray_crds)) => {
            versions.pod_set_limit = limit.unwrap_or(versions.pod_set_limit);
            versions.ray_crds = ray_crds;
        }
        Err(_) => unseen.push("the CRDs' schemas"),
    }
    let mut each: Vec<Versions> = operators
        .iter()
        .map(|operator| Versions { kuberay: operator.program.clone(), ..versions.clone() })
        .collect();
    each.push(versions);
    findings.faults("versions", each.iter().flat_map(Versions::faults).unique());
    if !unseen.is_empty() {
        findings.unknown("versions", format!("could not read {}", unseen.join(", nor ")));
    }
    findings.conclude(
        "versions",
        "no release or feature gate was found that rayquota cannot work with",
    );
    for warning in each.iter().flat_map(Versions::warnings).unique() {
        findings.warning("versions", warning);
    }
}

async fn configuration(api: &ApiClient, home: &str, findings: &mut Findings) -> Option<Config> {
    let config = installed_config(api, home).await;
    match &config {
        Ok(config) if config.trial => {
            findings.conclude("configuration", "it is valid, for a trial")
        }
        Ok(_) => findings.conclude("configuration", "it is valid"),
        Err(error) if error.is::<Error>() => findings.unknown("configuration", error),
        Err(error) => findings.faults("configuration", [format!("{error:#}")]),
    }
    config.ok()
}

async fn permissions(
    api: &ApiClient,
    home: &str,
    is_embedded: &Reading<bool>,
    findings: &mut Findings,
) {
    let embedded = *is_embedded == Ok(true);
    match preflight::missing_permissions(api, Grantee::ServiceAccount, home, embedded).await {
        Ok(missing) => {
            let account = format!("ServiceAccount {home}/rayquota");
            findings
                .faults("permissions", preflight::describe_missing(&account, &missing, embedded));
            if let Err(why) = is_embedded {
                findings.unknown("permissions", format!("embedded admission needs more: {why}"));
            }
        }
        Err(error) => findings.unknown("permissions", error),
    }
    findings.conclude("permissions", "the ServiceAccount has all that it needs");
}

pub fn kueue(
    site: &Site,
    config: Option<&Config>,
    is_embedded: &Reading<bool>,
    findings: &mut Findings,
) {
    match (&site.kueue, is_embedded) {
        (Err(why), _) => findings.unknown("kueue", why),
        (Ok(Some(kueue)), _) => match config {
            Some(config) => compare_with_kueue(site, kueue, config, findings),
            None => findings.unknown("kueue", NO_CONFIG),
        },
        (Ok(None), Ok(true)) => {}
        (Ok(None), Ok(false)) => {
            let fault = "Kueue is not installed, so nothing is admitted; install it, or use --admission=embedded";
            findings.faults("kueue", [fault.to_owned()]);
        }
        (Ok(None), Err(why)) => {
            findings.unknown(
                "kueue",
                format!("it is not installed, so admission must be embedded: {why}"),
            );
        }
    }
    let all_well = if config.is_some_and(|config| config.trial) {
        "its built-in integration has the Ray objects without rayquota's label"
    } else {
        "nothing but rayquota accounts for Ray objects"
    };
    findings.conclude("kueue", all_well);
}

fn compare_with_kueue(site: &Site, kueue: &Kueue, config: &Config, findings: &mut Findings) {
    let is_manager = site.is_manager();
    findings.faults("kueue", kueue.config.faults(config, site.home, is_manager == Some(true)));
    if kueue.is_misnamed {
        findings.faults("kueue", [format!("rayquota follows afterDeactivatedByKueue and WorkloadPriorityClassDefaulting only from a ConfigMap named {KUEUE_CONFIG_MAP}; install Kueue with fullnameOverride=kueue")]);
    }
    if is_manager.is_none() && !config.trial {
        findings
            .unknown("kueue", "could not read the AdmissionChecks, to see if MultiKueue is used");
    }
}

pub fn kuberay(site: &Site, config: Option<&Config>, findings: &mut Findings) {
    match (&site.operators, config) {
        (Err(why), _) => findings.unknown("kuberay", why),
        (Ok(_), None) => findings.unknown("kuberay", NO_CONFIG),
        (Ok(operators), Some(config)) => {
            for operator in operators {
                let differences = operator.config.differences(config);
                findings.faults("kuberay", differences.into_iter().map(|found| found.fault));
                for why in &operator.config.unread {
                    findings.unknown("kuberay", why);
                }
            }
        }
    }
    findings.conclude("kuberay", "the operator's settings match the configuration");
}

pub fn objects(site: &Site, findings: &mut Findings) {
    match (&site.cache, &site.kueue) {
        // Without Kueue, there is nobody to charge an object again.
        (_, Ok(None)) => return,
        (Err(why), _) => findings.unknown("objects", why),
        (_, Err(_)) => findings.unknown("objects", "Kueue's settings decide which ones it takes"),
        (Ok(cache), Ok(Some(kueue))) => {
            let needed = [Kind::Workload, Kind::LocalQueue, Kind::Namespace];
            match unread(cache, |kind| kind.is_ray() || needed.contains(&kind)) {
                Some(why) => findings.unknown("objects", why),
                None => findings.faults("objects", trial::overlaps(cache, &kueue.config)),
            }
        }
    }
    findings.conclude("objects", "none is charged by both rayquota and Kueue");
}

/// Words which of the kinds that matter the caller may not list.
pub fn unread(cache: &Cache, matters: impl Fn(Kind) -> bool) -> Option<String> {
    let kinds = cache.catalog.unread.iter().filter(|kind| matters(**kind));
    let names = kinds.map(|kind| kind.plural()).unique().join(", ");
    if names.is_empty() { None } else { Some(format!("you may not list all {names}")) }
}
