//! `rayquota status`: what runs, what waits, and why.

mod lookups;
mod queue_table;
mod tables;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use clap::Args;
use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{Notify, oneshot};

use super::Installation;
use super::output::{self, Format};
use super::snapshot::Snapshot;
use crate::client::watch;
use crate::model::api::{Kind, Target};
use crate::model::claim::Context;
use crate::report::entry::Entry;
use crate::report::status as report;
use crate::report::status::{Query, StatusReport};
use tables::MOST_HOLDERS;

/// Long enough for a working controller to have given back what a first look caught in passing.
const SECOND_LOOK: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Options {
    /// One object in detail, or all of a kind. Kinds: raycluster, rayjob, rayservice; or cluster, job, service, rc, rj, rs
    #[arg(value_name = "KIND[/NAME]", num_args = 0..=2)]
    object: Vec<String>,
    /// The namespace to show [default: the context's]
    #[arg(short, long, value_parser = super::namespace)]
    namespace: Option<String>,
    /// Show all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    /// Print again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// Fail if any pod is uncovered or any quota leaked
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    #[command(flatten)]
    installation: Installation,
}

pub fn kind_and_name(text: &str) -> anyhow::Result<(Option<Kind>, Option<&str>)> {
    if text.is_empty() {
        return Ok((None, None));
    }
    let (kind, name) = match text.split_once('/') {
        Some((_, "")) => bail!("give a name after {text}"),
        Some((kind, name)) => (kind, Some(name)),
        None => (text, None),
    };
    let short = kind.to_lowercase();
    let kind = match short.split('.').next().unwrap_or_default().trim_start_matches("ray") {
        "cluster" | "clusters" | "rc" => Kind::RayCluster,
        "job" | "jobs" | "rj" => Kind::RayJob,
        "service" | "services" | "svc" | "rs" => Kind::RayService,
        _ if name.is_none() => bail!("write KIND or KIND/NAME, such as rayjobs or rayjob/{text}"),
        _ => bail!("unknown kind {kind:?}; use raycluster, rayjob or rayservice"),
    };
    Ok((Some(kind), name))
}

pub async fn status(options: &Options) -> anyhow::Result<ExitCode> {
    let words = options.object.join("/");
    let (kind, name) = kind_and_name(&words)?;
    if name.is_some() && options.all_namespaces {
        bail!("a name needs one namespace; give --namespace in place of --all-namespaces");
    }
    let usual = options.installation.connection.open().await?.client.default_namespace().to_owned();
    let home = options.namespace.as_deref().unwrap_or(&usual);
    let only = kind.zip(name).map(|(kind, name)| Target::new(kind, home, name));
    let is_table = options.output == Format::Table;
    let most_holders = match only {
        Some(_) => usize::MAX,
        None if is_table => 0,
        None => MOST_HOLDERS,
    };
    let namespace = if options.all_namespaces { None } else { Some(home) };
    let query = Query { namespace, kind, name, most_holders };

    // Only JSON and YAML say what the other pods of an object's queue use.
    let take = async || match &only {
        Some(target) if !options.watch => {
            Snapshot::around_object(&options.installation, target, !is_table).await
        }
        Some(_) if is_table => Snapshot::around_namespace(&options.installation, home).await,
        _ => Snapshot::take(&options.installation, Some(home)).await,
    };
    let render = |status: &StatusReport| {
        output::render(options.output, &json!(status), || match only {
            Some(_) => {
                status.objects.iter().map(|one| tables::details(one, Timestamp::now())).join("\n")
            }
            None => tables::overview(status, query, Timestamp::now()),
        })
    };
    let snapshot = take().await?;
    if options.check && options.all_namespaces && snapshot.is_partial() {
        bail!("you may not read all namespaces, so they cannot be checked");
    }
    snapshot.print_notes();
    if options.watch {
        return follow(&snapshot, options.output, async || render(&look(&snapshot, query).await))
            .await;
    }
    let mut status = look(&snapshot, query).await;
    if status.objects.iter().any(|entry| entry.leaked || (options.check && entry.is_unsound())) {
        tokio::time::sleep(SECOND_LOOK).await;
        status = look(&take().await?, query).await;
    }
    if let Some(target) = &only
        && status.objects.is_empty()
    {
        bail!("{target} is not in namespace {home}, and no quota is held for it");
    }
    output::say(&render(&status)?)?;
    let name = |entry: &Entry| format!("{}/{}/{}", entry.namespace, entry.kind, entry.name);
    let unsound = status.objects.iter().filter(|entry| entry.is_unsound()).map(name).join(", ");
    if options.check && !unsound.is_empty() {
        bail!(
            "pods are uncovered or quota is leaked: {unsound}; `rayquota status KIND/NAME` gives the cause"
        );
    }
    Ok(ExitCode::SUCCESS)
}

async fn look(snapshot: &Snapshot, query: Query<'_>) -> StatusReport {
    let queues = lookups::queues_with_a_line(&snapshot.cache.read(), query);
    let positions = lookups::positions(&snapshot.api, queues).await;
    let mut status = {
        let cache = snapshot.cache.read();
        let config = &snapshot.config;
        let context = Context { config, catalog: &cache.catalog, now: Timestamp::now() };
        report::status(&cache, &context, query, &positions)
    };
    lookups::note_events(snapshot, &mut status.objects, query).await;
    lookups::note_pods(&snapshot.api, &mut status.objects).await;
    if query.name.is_some() {
        lookups::name_preemptors(&snapshot.api, &mut status.objects).await;
    }
    status
}

async fn follow(
    snapshot: &Snapshot,
    format: Format,
    render: impl AsyncFn() -> anyhow::Result<String>,
) -> anyhow::Result<ExitCode> {
    let changed = Notify::new();
    let watches = snapshot.sources.iter().map(|(source, namespace)| {
        watch::follow(
            &snapshot.api,
            &snapshot.cache,
            *source,
            namespace.as_deref(),
            oneshot::channel().0,
            |_| changed.notify_one(),
        )
    });
    let (before, after) = match format {
        Format::Table if std::io::stdout().is_terminal() => ("\x1b[H\x1b[2J", ""),
        Format::Table => ("", "\n"),
        Format::Yaml => ("---\n", ""),
        Format::Json => ("", ""),
    };
    let show = async {
        let mut shown = None;
        loop {
            let text = render().await?;
            if shown.as_ref() != Some(&text) {
                output::say(&[before, &text, after].concat())?;
                shown = Some(text);
            }
            // Changes in quick succession are shown as one, and some reasons change with time alone.
            tokio::time::sleep(Duration::from_millis(200)).await;
            tokio::time::timeout(Duration::from_secs(5), changed.notified()).await.ok();
        }
    };
    tokio::select! {
        failure = show => failure,
        _ = join_all(watches) => bail!("the watches ended"),
    }
}
