//! Reading as much of a cluster as a question needs, and the caller may.

mod object;

use std::sync::Arc;

use anyhow::{Context as _, bail};
use jiff::Timestamp;
use parking_lot::RwLock;

use super::{Installation, output};
use crate::client::watch::Source;
use crate::client::{ApiClient, Error};
use crate::controller::startup::deployed;
use crate::controller::startup::neighbours::{self, KUEUE_CONFIG_FILE, KUEUE_CONFIG_MAP};
use crate::model::api::{Kind, Object, Target};
use crate::model::cache::Cache;
use crate::model::config::{Config, QuotaRules};
use crate::report::sight::hidden;

pub struct Snapshot {
    pub api: ApiClient,
    pub cache: RwLock<Cache>,
    /// The installed configuration, or the defaults if that cannot be read.
    pub config: Config,
    /// What was read whole, and in which namespace if not in all.
    pub sources: Vec<(Source, Option<String>)>,
    notes: Vec<String>,
}

impl Snapshot {
    /// Reads all namespaces, because queues are shared. A caller who may not gets only `namespace`, or
    /// else the context's.
    pub async fn take(
        installation: &Installation,
        namespace: Option<&str>,
    ) -> anyhow::Result<Self> {
        let mut reader = Reader::open(installation, namespace).await?;
        for source in Source::all(true) {
            reader.read_everywhere(source).await?;
        }
        Ok(reader.finish(installation).await)
    }

    /// Reads one Ray object with its pods, and the Workloads that it competes with. The other Ray objects
    /// and pods of its queue are read only `with_whole_queue`.
    pub async fn around_object(
        installation: &Installation,
        target: &Target,
        with_whole_queue: bool,
    ) -> anyhow::Result<Self> {
        let mut reader = Reader::open(installation, Some(&target.namespace)).await?;
        reader.read_around(target, with_whole_queue).await?;
        Ok(reader.finish(installation).await)
    }

    /// Reads what a watch of one object needs: all that is shared, and one namespace's Ray objects and pods.
    pub async fn around_namespace(
        installation: &Installation,
        namespace: &str,
    ) -> anyhow::Result<Self> {
        let mut reader = Reader::open(installation, Some(namespace)).await?;
        for source in Source::all(true) {
            if source.kind.is_ray() || source.kind == Kind::Pod {
                reader.read_at_home(source).await?;
            } else {
                reader.read_everywhere(source).await?;
            }
        }
        Ok(reader.finish(installation).await)
    }

    pub fn is_partial(&self) -> bool {
        self.cache.read().catalog.unread.contains(&Kind::Workload)
    }

    /// Says what the answer has to do without.
    pub fn print_notes(&self) {
        for note in &self.notes {
            output::complain("note", note);
        }
    }
}

struct Reader {
    api: ApiClient,
    /// The namespace to fall back on.
    home: String,
    cache: Cache,
    sources: Vec<(Source, Option<String>)>,
    unread: Vec<Kind>,
}

impl Reader {
    async fn open(installation: &Installation, namespace: Option<&str>) -> anyhow::Result<Self> {
        let api = installation.connection.open().await?;
        let home = namespace.unwrap_or(api.client.default_namespace()).to_owned();
        Ok(Self { api, home, cache: Cache::default(), sources: Vec::new(), unread: Vec::new() })
    }

    /// Returns whether the caller was allowed to read them.
    fn keep(
        &mut self,
        kind: Kind,
        namespace: &str,
        found: Result<Vec<Object>, Error>,
    ) -> anyhow::Result<bool> {
        // Without Ray objects, Workloads and pods, every answer would be a guess.
        let is_essential = kind.is_ray() || matches!(kind, Kind::Workload | Kind::Pod);
        let error = match found {
            Ok(objects) => {
                // KubeRay is taken to have seen each spec, since we cannot know when it was written.
                for object in objects {
                    self.cache.apply(object, Timestamp::MIN);
                }
                return Ok(true);
            }
            Err(error) => error,
        };
        match error.code() {
            Some(403) if is_essential && namespace == self.home => bail!(
                "you may not read {} in namespace {namespace}; give --namespace, or ask an admin for the role view there",
                kind.plural()
            ),
            Some(403) => self.unread.push(kind),
            // With embedded admission, the Cohort CRD need not be installed.
            Some(404) if kind == Kind::Cohort => {}
            Some(404) => bail!(
                "this cluster has no {} in {}; run `rayquota doctor`",
                kind.plural(),
                kind.api_version()
            ),
            _ => return Err(error.into()),
        }
        Ok(false)
    }

    async fn read(&mut self, kind: Kind, namespace: &str, selector: &str) -> anyhow::Result<bool> {
        let found = self.api.list(kind, namespace, selector).await;
        self.keep(kind, namespace, found)
    }

    async fn read_everywhere(&mut self, source: Source) -> anyhow::Result<()> {
        if self.read(source.kind, "", source.selector).await? {
            self.sources.push((source, None));
        } else if source.kind.is_namespaced() {
            self.read_at_home(source).await?;
        } else if source.kind == Kind::Namespace {
            // The role `view` in a namespace lets its user read that one Namespace.
            self.read_one(Target::new(Kind::Namespace, "", &self.home)).await?;
        }
        Ok(())
    }

    async fn read_at_home(&mut self, source: Source) -> anyhow::Result<()> {
        let home = self.home.clone();
        if self.read(source.kind, &home, source.selector).await? {
            self.sources.push((source, Some(home)));
        }
        Ok(())
    }

    async fn finish(self, installation: &Installation) -> Snapshot {
        let Self { api, mut cache, sources, unread, .. } = self;
        // KubeRay's CRDs are large, and only a RayService depends on what they say.
        let has_service =
            cache.objects().filter_map(Object::as_ray).any(|ray| ray.kind() == Kind::RayService);
        let (ray_crds, limit, rules, config) = tokio::join!(
            async { if has_service { neighbours::ray_crds(&api).await.ok() } else { None } },
            neighbours::pod_set_limit(&api),
            quota_rules(&api),
            installed_config(&api, &installation.install_namespace),
        );
        let catalog = Arc::make_mut(&mut cache.catalog);
        let mut notes = Vec::new();
        let config = config.unwrap_or_else(|error| {
            match error.downcast_ref::<Error>().and_then(Error::code) {
                Some(403) => catalog.are_settings_unread = true,
                _ => notes.push(format!("assuming the default configuration: {error:#}")),
            }
            Config::default()
        });
        catalog.versions.ray_crds = ray_crds.unwrap_or_default();
        catalog.versions.pod_set_limit =
            limit.ok().flatten().unwrap_or(catalog.versions.pod_set_limit);
        catalog.quota_rules = rules;
        catalog.unread = unread;
        let hidden = hidden(catalog);
        if !hidden.is_empty() {
            notes.push(format!("your permissions hide {}", hidden.join(", ")));
        }
        Snapshot { api, cache: cache.into(), config, sources, notes }
    }
}

/// Returns `None` if Kueue's configuration cannot be found or read.
async fn quota_rules(api: &ApiClient) -> Option<QuotaRules> {
    let Some(namespace) = neighbours::kueue_namespace(api).await.ok()? else {
        return Some(QuotaRules::default());
    };
    let file = deployed::file(api, &namespace, KUEUE_CONFIG_MAP, KUEUE_CONFIG_FILE).await;
    QuotaRules::parse(file.ok()??.as_bytes()).ok()
}

/// The configuration in rayquota's ConfigMap, with the feature gates that its Deployment's flags set.
pub async fn installed_config(api: &ApiClient, namespace: &str) -> anyhow::Result<Config> {
    let name = format!("ConfigMap {namespace}/rayquota-config");
    let Some(file) = deployed::file(api, namespace, "rayquota-config", "config.yaml").await? else {
        bail!(
            "{name} does not exist, or has no config.yaml; install the chart or apply manifests/install.yaml, or give --install-namespace"
        );
    };
    let mut config = Config::parse(file.as_bytes()).context(name)?;
    let container = deployed::container(api, namespace, "rayquota").await?;
    for gates in deployed::flag_values(&container, "feature-gates") {
        let gates = gates.parse().with_context(|| format!("Deployment {namespace}/rayquota"))?;
        config.feature_gates.override_with(&gates);
    }
    Ok(config)
}
