//! The next step from looking, by way of a trial, to the switch.

use super::site::Site;
use crate::model::api::keys;
use crate::model::config::Config;
use crate::report::compatibility::Difference;
use crate::report::naming::some_of;
use crate::report::trial::{Obstacle, TrialNamespaces, leave_to_us};

/// Lines of text. Those that are indented are to be copied.
pub type Next = Vec<String>;

/// A longer value would push the rest off the screen.
const LONGEST_VALUE: usize = 160;

pub fn before_installation(site: &Site, namespaces: Option<&TrialNamespaces>) -> Next {
    let home = site.home;
    let helm = format!("  helm install rayquota CHART --namespace {home} --create-namespace");
    if site.kueue.as_ref().is_ok_and(Option::is_none) {
        return vec![
            "Next, install Kueue, or use embedded admission; see docs/install.md.".to_owned(),
        ];
    }
    if site.kueue_config().is_some_and(|kueue| kueue.built_in.is_empty()) {
        return vec![
            "Kueue's Ray integration is off, so there is no need of a trial. Next, install rayquota (docs/install.md):".to_owned(),
            helm,
        ];
    }
    let mut next = vec![
        "Next, install a trial, which leaves Kueue as it is (docs/trial.md):".to_owned(),
        format!("{helm} --set trial=true"),
        "  # or: kubectl apply -f target/dist/trial.yaml".to_owned(),
    ];
    next.extend(namespaces.and_then(first_object).map(|how| format!("Then {how}.")));
    next
}

pub fn during_a_trial(site: &Site, config: &Config, namespaces: Option<&TrialNamespaces>) -> Next {
    let home = site.home;
    let mut next = Vec::new();
    if let Some(namespaces) = namespaces {
        next.extend(where_a_trial_works(namespaces));
        next.extend(first_object(namespaces).map(|how| format!("To try it, {how}.")));
    }
    let needed = site.kueue_config().map(|kueue| kueue.scope_differences(config, home));
    if let Some(needed) = needed
        && !needed.is_empty()
    {
        next.push("Before the switch, rayquota's configuration needs:".to_owned());
        next.extend(needed.iter().map(setting));
    }
    let lists = if site.is_manager() == Some(true) {
        "the externalFrameworks of both integrations and multiKueue"
    } else {
        "externalFrameworks"
    };
    next.extend([
        "Next, switch (docs/trial.md):".to_owned(),
        format!(
            "  helm upgrade rayquota CHART --namespace {home} --reuse-values --set trial=false"
        ),
        "  # or: kubectl apply -f target/dist/install.yaml".to_owned(),
        format!("Then move the Ray kinds from Kueue's frameworks to {lists}, and restart Kueue."),
    ]);
    next
}

pub fn where_a_trial_works(TrialNamespaces { works, blocked }: &TrialNamespaces) -> Vec<String> {
    let mut lines = Vec::new();
    if !works.is_empty() {
        lines.push(format!("A trial works in {}.", some_of(&Vec::from_iter(works.keys()), 5)));
    } else if blocked.is_empty() {
        lines.push("A trial needs a namespace with a LocalQueue, and none was found.".to_owned());
    }
    for (obstacle, names) in blocked {
        let names = some_of(&Vec::from_iter(names), 3);
        lines.push(format!("A trial does not work in {names}: {obstacle}."));
    }
    if blocked.keys().any(|obstacle| *obstacle != Obstacle::OnlyMultiKueue) {
        lines.push(format!("To leave a whole namespace to rayquota, {}.", leave_to_us("it")));
    }
    lines
}

fn first_object(namespaces: &TrialNamespaces) -> Option<String> {
    let (namespace, queues) = namespaces.works.first_key_value()?;
    Some(format!(
        "label a new Ray object in {namespace} with {}={} in place of Kueue's label",
        keys::OWN_QUEUE,
        queues.first()?
    ))
}

pub fn setting(Difference { key, value, .. }: &Difference) -> String {
    let value = value.to_string();
    if value.len() > LONGEST_VALUE {
        let source = if key.starts_with("kuberay.") { "the operator" } else { "Kueue" };
        return format!("  {key}: (the same as {source} has)");
    }
    format!("  {key}: {value}")
}
