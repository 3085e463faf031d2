//! Keeps the webhook's certificate in its Secret, trusted by the API server, and served.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, Uri};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

pub use super::configuration::WEBHOOK_CONFIGURATION;
use super::rotation::{Credential, rotate, to_serve};
use super::{configuration, secret_path};
use crate::client::ApiClient;

pub const SECRET: &str = "rayquota-webhook-certificates";
const SECRET_KEY: &str = "certificates.json";
/// This is also how long the webhook is out of reach if someone replaces its configuration.
const CHECK_EVERY: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
struct Served(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

pub struct Certificates {
    api: ApiClient,
    namespace: String,
    /// Where something else, such as cert-manager, keeps a certificate for us.
    folder: Option<PathBuf>,
    served: Arc<Served>,
}

impl Certificates {
    pub async fn start(
        api: ApiClient,
        namespace: &str,
        folder: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let certificates =
            Self { api, namespace: namespace.to_owned(), folder, served: Arc::default() };
        // An attempt can lose a race with another replica, or with whatever is still installing us.
        for _ in 0..3 {
            if certificates.refresh().await.is_ok() {
                return Ok(certificates);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        certificates.refresh().await.context("cannot set up the webhook's certificate")?;
        Ok(certificates)
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor, rustls::Error> {
        let config = rustls::ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.served.clone());
        Ok(Arc::new(config).into())
    }

    pub async fn keep_fresh(self) {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            if let Err(error) = self.refresh().await {
                tracing::warn!("cannot refresh the webhook's certificate: {error:#}");
            }
        }
    }

    async fn refresh(&self) -> anyhow::Result<()> {
        let path = configuration::path();
        let mut configuration = self.api.get::<Value>(&path).await?.with_context(|| {
            missing(&format!("MutatingWebhookConfiguration {WEBHOOK_CONFIGURATION}"))
        })?;
        if let Some(patch) = secret_path::patch_if_missing(&configuration)
            .map_err(|_| anyhow::anyhow!("the system gave no random numbers"))?
        {
            configuration = self.patch(&path, &configuration, patch).await?;
        }
        if let Some(folder) = &self.folder {
            let key = load_folder(folder).with_context(|| {
                format!("cannot use tls.crt and tls.key in {}", folder.display())
            })?;
            *self.served.0.write() = Some(key.into());
            return Ok(());
        }
        let hooks = configuration["webhooks"].as_array().cloned().unwrap_or_default();
        let hosts: BTreeSet<String> =
            hooks.iter().filter_map(|hook| host(&hook["clientConfig"])).collect();
        let now = Timestamp::now();
        let kept = self.store(&Vec::from_iter(hosts), now).await?;

        let bundle =
            BASE64_STANDARD.encode(kept.iter().map(|c| c.certificate.as_str()).collect::<String>());
        if hooks.iter().any(|hook| hook["clientConfig"]["caBundle"] != bundle.as_str()) {
            let trust =
                |hook: &Value| json!({"name": hook["name"], "clientConfig": {"caBundle": bundle}});
            self.patch(
                &path,
                &configuration,
                json!({"webhooks": hooks.iter().map(trust).collect::<Value>()}),
            )
            .await?;
        }
        *self.served.0.write() = to_serve(&kept, now)
            .map(|own| load(&own.certificate, &own.key))
            .transpose()?
            .map(Arc::new);
        Ok(())
    }

    async fn store(&self, hosts: &[String], now: Timestamp) -> anyhow::Result<Vec<Credential>> {
        let secrets = self.api.namespaced::<Secret>(&self.namespace);
        let secret = secrets.get(SECRET).await?;
        let secret =
            secret.with_context(|| missing(&format!("Secret {}/{SECRET}", self.namespace)))?;
        let stored = secret.data.and_then(|mut data| data.remove(SECRET_KEY));
        let mut stored: Vec<Credential> =
            stored.and_then(|json| serde_json::from_slice(&json.0).ok()).unwrap_or_default();
        stored.retain(|own| load(&own.certificate, &own.key).is_ok());
        let kept = rotate(&stored, hosts, now)?;
        if kept != stored {
            let data = [(SECRET_KEY.to_owned(), ByteString(serde_json::to_vec(&kept)?))];
            let mut changes = Secret { data: Some(data.into()), ..Secret::default() };
            changes.metadata.resource_version = secret.metadata.resource_version;
            secrets.patch(SECRET, &changes).await?;
            tracing::info!("updated the webhook's certificates");
        }
        Ok(kept)
    }

    async fn patch(&self, path: &str, seen: &Value, mut patch: Value) -> anyhow::Result<Value> {
        patch["metadata"] = json!({"resourceVersion": seen["metadata"]["resourceVersion"]});
        let body = Some(("application/strategic-merge-patch+json", &patch));
        Ok(self.api.call(Method::PATCH, path, body).await?)
    }
}

fn missing(what: &str) -> String {
    format!("{what} does not exist; apply manifests/install.yaml")
}

/// The name that the API server expects the certificate to have.
fn host(client_config: &Value) -> Option<String> {
    let service = &client_config["service"];
    match client_config["url"].as_str() {
        Some(url) => Some(url.parse::<Uri>().ok()?.host()?.to_owned()),
        None => {
            Some(format!("{}.{}.svc", service["name"].as_str()?, service["namespace"].as_str()?))
        }
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it too")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn load(chain: &str, key: &str) -> anyhow::Result<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
    Ok(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?, &provider())?)
}

fn load_folder(folder: &Path) -> anyhow::Result<CertifiedKey> {
    let chain = std::fs::read_to_string(folder.join("tls.crt"))?;
    load(&chain, &std::fs::read_to_string(folder.join("tls.key"))?)
}
