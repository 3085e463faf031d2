//! `rayquota detach`: leave nothing behind that needs rayquota.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail};
use clap::Args;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;

use super::layout;
use super::options::Installation;
use super::output::{self, say};
use super::snapshot::installed_config;
use crate::client::watch::{CLUSTER_PODS, SUBMITTER_PODS, Source};
use crate::client::{ApiClient, Error};
use crate::controller::built_in::Kueue;
use crate::controller::lease::LEASE;
use crate::controller::webhook::certificates::WEBHOOK_CONFIGURATION;
use crate::decide::migration::handback::{
    Consequence, Handback, Inventory, check_uninstall, hand_back, stranded, uninstall,
};
use crate::model::api::{Kind, Object, Reply, decode, keys};

/// KubeRay keeps writing meanwhile, so some writes meet a newer version and are made again.
const ROUNDS: usize = 10;
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Options {
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    /// Kueue's built-in integration will not take over, so remove the scheduling gates that it would need
    #[arg(long)]
    no_built_in: bool,
    /// Nothing will take over, so also delete the Workloads; Ray's pods run on without quota
    #[arg(long, conflicts_with = "no_built_in")]
    uninstall: bool,
    /// Go on even if some objects have only rayquota's queue label, or the built-in integration would refuse to update them
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    installation: Installation,
}

impl Options {
    fn plan(&self, inventory: &Inventory) -> anyhow::Result<Handback> {
        if self.uninstall {
            check_uninstall(inventory)?;
            return Ok(uninstall(inventory));
        }
        Ok(hand_back(inventory, !self.no_built_in))
    }
}

pub async fn detach(options: &Options) -> anyhow::Result<ExitCode> {
    let api = options.installation.connection.open().await?;
    let found = inventory(&api, options).await?;
    let plan = options.plan(&found)?;
    let row = |forecast: &Consequence| {
        vec![forecast.namespace.clone(), forecast.object.clone(), forecast.message.clone()]
    };
    let header = output::header("NAMESPACE|OBJECT|WHAT TO EXPECT");
    if !plan.forecasts.is_empty() {
        let rows: Vec<_> = [header].into_iter().chain(plan.forecasts.iter().map(row)).collect();
        say(&layout::table(&rows))?;
    }
    let stranded = stranded(&found);
    if !stranded.is_empty() && !options.force {
        let command = if options.uninstall { "detach --uninstall" } else { "detach" };
        bail!(
            "nothing was changed, since only rayquota knows the label {} of {}; let them end, or delete them and create them with {}. To leave them without quota, run `rayquota {command} --force`",
            keys::OWN_QUEUE,
            stranded.join(", "),
            keys::QUEUE
        );
    }
    let refused = plan.forecasts.iter().filter(|forecast| forecast.is_refusal);
    let refused: Vec<String> =
        refused.map(|forecast| format!("{}/{}", forecast.namespace, forecast.object)).collect();
    if !refused.is_empty() && !options.force {
        bail!(
            "nothing was changed, since the built-in integration would refuse to update {}; change or delete them, let the jobs end, or add --force",
            refused.join(", ")
        );
    }
    if options.dry_run {
        say(&format!(
            "Would stop rayquota, remove its webhook, and change {} objects.\n",
            plan.writes.len()
        ))?;
    } else {
        let home = webhook_namespace(&api).await?;
        stop_rayquota(&api, home.as_ref().unwrap_or(&options.installation.install_namespace))
            .await?;
        let changed = remove_marks(&api, options).await?;
        say(&format!("Stopped rayquota, removed its webhook, and changed {changed} objects.\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// This beats `--install-namespace`: with a wrong flag, the webhook would go and the pods stay.
async fn webhook_namespace(api: &ApiClient) -> Result<Option<String>, Error> {
    let found = api.all::<MutatingWebhookConfiguration>().get(WEBHOOK_CONFIGURATION).await?;
    let mut hooks = found.into_iter().filter_map(|found| found.webhooks).flatten();
    Ok(hooks.find_map(|hook| Some(hook.client_config.service?.namespace)))
}

async fn inventory(api: &ApiClient, options: &Options) -> anyhow::Result<Inventory> {
    let mut inventory = Inventory::default();
    if let Some(kueue) = Kueue::find(api).await? {
        inventory.built_in_kinds = kueue.configured(api).await.unwrap_or_default().kinds;
    }
    // Our configuration repeats Kueue's setting. Ours is gone if rayquota was deleted first.
    if let Ok(config) = installed_config(api, &options.installation.install_namespace).await {
        inventory.manages_jobs_without_queue_name = config.manage_jobs_without_queue_name;
        if config.trial {
            inventory.built_in_kinds = Kind::RAY.into();
        }
    }
    let mut kinds = Vec::from(Kind::RAY);
    kinds.push(Kind::Workload);
    if !options.uninstall {
        kinds.push(Kind::ResourceFlavor);
    }
    let whole = kinds.into_iter().map(|kind| Source { kind, selector: "" });
    for Source { kind, selector } in whole.chain([CLUSTER_PODS, SUBMITTER_PODS]) {
        let listed = match api.undecoded(kind, "").list(selector).await {
            // Kueue or KubeRay was uninstalled first.
            Err(error) if error.code() == Some(404) => continue,
            listed => listed?,
        };
        for raw in listed {
            inventory.add(Object::decode(kind, raw.json())?, &decode(raw.json())?);
        }
    }
    Ok(inventory)
}

/// A running controller would put its marks back, and its webhook would refuse our edits.
async fn stop_rayquota(api: &ApiClient, namespace: &str) -> anyhow::Result<()> {
    api.namespaced::<Deployment>(namespace).scale_to_zero("rayquota").await?;
    let stopped = async {
        while !api.list(Kind::Pod, namespace, "app.kubernetes.io/name=rayquota").await?.is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
        Ok::<_, Error>(())
    };
    tokio::time::timeout(Duration::from_secs(120), stopped)
        .await
        .with_context(|| format!("rayquota's pods in {namespace} did not stop in 2 minutes; see why with kubectl, and run this again"))??;
    api.all::<MutatingWebhookConfiguration>().delete(WEBHOOK_CONFIGURATION).await?;
    Ok(api.namespaced::<Lease>(namespace).delete(LEASE).await?)
}

/// Returns how many objects were changed.
async fn remove_marks(api: &ApiClient, options: &Options) -> anyhow::Result<usize> {
    let mut changed = 0;
    let mut last_failure = "they keep changing; is rayquota still running elsewhere?".to_owned();
    for _ in 0..ROUNDS {
        let writes = options.plan(&inventory(api, options).await?)?.writes;
        if writes.is_empty() {
            return Ok(changed);
        }
        for write in &writes {
            match api.write(write).await {
                Reply::Applied(_) => changed += 1,
                Reply::Outdated => {}
                Reply::Refused(why) | Reply::Unknown(why) => {
                    last_failure = format!("{}/{}: {why}", write.target.namespace, write.target)
                }
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
    bail!("some objects are still marked, so run this again: {last_failure}")
}
