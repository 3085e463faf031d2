//! Looking at a cluster that has no rayquota.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::checks;
use super::findings::Findings;
use super::next::{self, Next};
use super::site::Site;
use crate::model::api::{Kind, decode};
use crate::model::cache::Cache;
use crate::model::claim::Context;
use crate::model::config::Config;
use crate::report::compatibility::{Difference, as_configuration};
use crate::report::survey::Survey;
use crate::report::trial::{Stranded, TrialNamespaces};

#[derive(Default, Serialize)]
pub struct Look {
    /// The only namespace that was counted, if not all were.
    pub namespace: Option<String>,
    pub survey: Option<Survey>,
    /// Something that the survey rests on could not be read.
    #[serde(rename = "incomplete")]
    pub is_incomplete: bool,
    /// The keys of rayquota's configuration that must not keep their defaults.
    pub configuration: Value,
    #[serde(skip)]
    pub needed: Vec<Difference>,
    pub trial: Option<TrialNamespaces>,
    pub stranded: Option<Stranded>,
    #[serde(skip)]
    pub next: Next,
}

pub fn look(site: &Site, findings: &mut Findings) -> Look {
    checks::crds(site, findings);
    checks::versions(site, findings);
    let mut look = Look { needed: needed_settings(site), ..Look::default() };
    look.configuration = as_configuration(&look.needed);
    let mut config: Config = decode(&look.configuration.to_string()).unwrap_or_default();
    if let Some(kueue) = site.kueue_config() {
        let selector = &kueue.shared.managed_jobs_namespace_selector;
        config.managed_jobs_namespace_selector.clone_from(selector);
    }
    look.is_incomplete = !note_assumptions(site, &config, findings);

    let has_crds = site.missing_crds.as_ref().is_ok_and(Vec::is_empty);
    match &site.cache {
        Ok(cache) => look.add_objects(site, cache, &config, findings),
        Err(why) if has_crds => findings.unknown("objects", why),
        Err(_) => {}
    }
    look.next = if findings.has_fault() {
        vec!["Next, put right the faults above, and run this again.".to_owned()]
    } else {
        next::before_installation(site, look.trial.as_ref())
    };
    look
}

fn needed_settings(site: &Site) -> Vec<Difference> {
    let defaults = Config::default();
    let mut needed = Vec::new();
    if let Some(operator) = site.operators.iter().flatten().next() {
        needed.extend(operator.config.differences(&defaults));
    }
    if let Some(kueue) = site.kueue_config() {
        needed.extend(kueue.label_difference(&defaults));
        needed.extend(kueue.scope_differences(&defaults, site.home));
    }
    needed
}

/// Returns whether all of Kueue's and the operator's settings are known.
fn note_assumptions(site: &Site, config: &Config, findings: &mut Findings) -> bool {
    let mut unread: Vec<(&str, &String)> = Vec::new();
    match &site.kueue {
        Ok(Some(_)) => {}
        Ok(None) => findings.warning("kueue", "it is not installed, so nothing is admitted"),
        Err(why) => unread.push(("kueue", why)),
    }
    match &site.operators {
        Ok(operators) => {
            let reasons = operators.iter().flat_map(|operator| &operator.config.unread);
            unread.extend(reasons.map(|why| ("kuberay", why)));
            if operators.iter().any(|operator| !operator.config.differences(config).is_empty()) {
                let message = "the operators' settings differ, and rayquota can follow only one; the figures go by the first";
                findings.warning("kuberay", message);
            }
        }
        Err(why) => unread.push(("kuberay", why)),
    }
    for (check, why) in &unread {
        findings.unknown(check, format!("assuming the defaults: {why}"));
    }
    unread.is_empty()
}

impl Look {
    fn add_objects(
        &mut self,
        site: &Site,
        cache: &Cache,
        config: &Config,
        findings: &mut Findings,
    ) {
        // Elsewhere, a pod would seem to lack quota only because its Workload is hidden.
        let is_essential = |kind: Kind| kind.is_ray() || matches!(kind, Kind::Workload | Kind::Pod);
        let is_partial = checks::unread(cache, is_essential).is_some();
        let namespace = if is_partial { Some(site.own_namespace()) } else { site.namespace };
        if let Some(why) = checks::unread(cache, |kind| kind != Kind::Cohort) {
            findings.unknown("objects", why);
            self.is_incomplete = true;
        }
        let mut catalog = (*cache.catalog).clone();
        catalog.quota_rules = site.kueue_config().map(|kueue| kueue.quota_rules.clone());
        let context = Context { config, catalog: &catalog, now: Timestamp::now() };
        self.survey = Some(Survey::new(cache, namespace, &context));
        self.namespace = namespace.map(str::to_owned);

        if site.kueue_config().is_some_and(|kueue| !kueue.built_in.is_empty()) {
            self.trial = checks::trial_namespaces(site);
        }
        if let (Some(trial), Some(namespace)) = (&mut self.trial, namespace) {
            trial.retain(|name| name == namespace);
        }
        let stranded = Stranded::find(cache);
        findings.faults("stranded", stranded.faults());
        self.stranded = Some(stranded);
    }
}
