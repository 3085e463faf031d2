//! `rayquota doctor`: what rayquota would change, or once it is installed, each fault with its fix.

mod checks;
mod findings;
mod look;
mod next;
mod presence;
mod screen;
mod site;
#[cfg(test)]
mod tests;
mod webhook;

use std::process::ExitCode;

use clap::Args;
use serde_json::{Value, json};

use super::options::{self, Installation};
use super::output::{self, Format, coloured};
use findings::Findings;
use site::Site;

#[derive(Args)]
pub struct Options {
    /// Before installation, the only namespace to count. After it, the one to try the webhook in
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    installation: Installation,
}

pub async fn doctor(options: &Options) -> anyhow::Result<ExitCode> {
    let Options { namespace, output: format, installation } = options;
    let api = installation.connection.open().await?;
    // A server that is out of reach gets one error, and not one for each check.
    api.get::<Value>("/api").await?;
    let site = Site::read(&api, installation, namespace.as_deref()).await;
    let mut findings = Findings::default();
    let is_installed = presence::is_installed(&api, site.home).await;
    if let Ok(false) = is_installed {
        let look = look::look(&site, &mut findings);
        let data =
            json!({"installed": false, "findings": findings, "look": look, "next": look.next});
        output::print(*format, &data, || screen::before_installation(&look, &findings, coloured))?;
    } else {
        if let Err(error) = &is_installed {
            let why = format!("cannot tell whether rayquota is installed: {error}");
            findings.unknown("installation", why);
        }
        let next = checks::check_installation(&api, &site, &mut findings).await;
        let data = json!({"installed": is_installed.ok(), "findings": findings, "next": next});
        output::print(*format, &data, || screen::after_installation(&findings, &next, coloured))?;
    }
    Ok(if findings.has_fault() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
