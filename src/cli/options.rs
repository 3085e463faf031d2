//! The flags that several commands share.

use std::path::PathBuf;

use clap::Args;

use super::files;
use crate::client::ApiClient;
use crate::model::api::names::is_dns_label;
use crate::model::config::{Config, Gates};

#[derive(Args)]
pub struct Connection {
    /// The kubeconfig file [default: KUBECONFIG, ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long)]
    pub context: Option<String>,
}

impl Connection {
    pub async fn open(&self) -> anyhow::Result<ApiClient> {
        ApiClient::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

/// For the commands that look at an installed rayquota.
#[derive(Args)]
pub struct Installation {
    #[command(flatten)]
    pub connection: Connection,
    /// The namespace that rayquota is installed in
    #[arg(long, default_value = "rayquota-system", value_parser = namespace, value_name = "NAMESPACE")]
    pub install_namespace: String,
}

pub fn namespace(name: &str) -> Result<String, &'static str> {
    if !is_dns_label(name) {
        return Err("a namespace has only lowercase letters, digits and dashes");
    }
    Ok(name.to_owned())
}

#[derive(Args)]
pub struct ConfigOptions {
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Feature gates, which beat those in the file
    #[arg(long, value_name = "NAME=BOOL,...")]
    pub feature_gates: Vec<Gates>,
}

impl ConfigOptions {
    pub fn load(&self) -> anyhow::Result<Config> {
        self.load_or(Config::default())
    }

    pub fn load_or(&self, fallback: Config) -> anyhow::Result<Config> {
        let mut config = match &self.config {
            None => fallback,
            Some(path) => files::parse(path, Config::parse)?,
        };
        self.feature_gates.iter().for_each(|gates| config.feature_gates.override_with(gates));
        Ok(config)
    }
}
