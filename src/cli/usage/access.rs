//! How to reach Prometheus. A header may hold a secret, so no error here quotes one.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use clap::Args;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use itertools::Itertools;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::cli::files::read_text;
use crate::client::prometheus::Prometheus;

#[derive(Args)]
pub struct Access {
    /// The Prometheus that scrapes rayquota, or a Thanos or Mimir that has its data
    #[arg(long, value_parser = url, value_name = "URL")]
    pub prometheus: Uri,
    /// A file with a bearer token for Prometheus
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A header to send, such as 'X-Scope-OrgID: ml'. Give secret ones with --header-file
    // It takes several words, so that clap does not print the value of one that lacks its quotes.
    #[arg(long, short = 'H', num_args = 1.., value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// A file with one header on each line, or - for standard input
    #[arg(long, value_name = "FILE")]
    header_file: Option<PathBuf>,
    /// A PEM file with the CA of Prometheus's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
}

impl Access {
    pub fn open(&self) -> anyhow::Result<Prometheus> {
        let mut headers = match &self.header_file {
            Some(path) => named(path, read_headers)?,
            None => HeaderMap::new(),
        };
        for (number, line) in (1..).zip(&self.header) {
            add_header(&mut headers, line).with_context(|| format!("--header number {number}"))?;
        }
        if let Some(path) = &self.token_file {
            ensure!(
                !headers.contains_key(AUTHORIZATION),
                "give either --token-file or the header Authorization"
            );
            add_header(
                &mut headers,
                &format!("Authorization: Bearer {}", named(path, read_token)?),
            )?;
        }
        let authorities = self.certificate_authority.as_deref();
        let authorities = authorities.map(|path| named(path, read_certificates)).transpose()?;
        Prometheus::new(&self.prometheus, headers, authorities)
    }
}

fn read_headers(path: &Path) -> anyhow::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (number, line) in (1..).zip(read_text(path)?.lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            add_header(&mut headers, line).with_context(|| format!("line {number}"))?;
        }
    }
    ensure!(!headers.is_empty(), "it holds no header");
    Ok(headers)
}

fn add_header(headers: &mut HeaderMap, line: &str) -> anyhow::Result<()> {
    const EXPECTED: &str = "expected one header, as in 'X-Scope-OrgID: ml'";
    let (name, value) = line.split_once(':').context(EXPECTED)?;
    let name = HeaderName::try_from(name.trim()).ok().context(EXPECTED)?;
    let mut value = HeaderValue::try_from(value.trim()).ok().context(EXPECTED)?;
    ensure!(!value.is_empty(), EXPECTED);
    value.set_sensitive(true);
    headers.try_append(name, value)?;
    Ok(())
}

fn url(text: &str) -> Result<Uri, &'static str> {
    const EXPECTED: &str = "expected a URL such as http://localhost:9090";
    let Ok(url) = text.parse::<Uri>() else { return Err(EXPECTED) };
    if !matches!(url.scheme_str(), Some("http" | "https")) || url.query().is_some() {
        return Err(EXPECTED);
    }
    if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err("a user and password are not supported; use --token-file");
    }
    Ok(url)
}

fn named<T>(path: &Path, read: fn(&Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    read(path).with_context(|| path.display().to_string())
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let token = read_text(path)?.trim().to_owned();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_token, "it must hold a token and nothing else");
    Ok(token)
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<Vec<u8>>> {
    let pem = fs::read(path)?;
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(&pem).map_ok(|der| der.to_vec()).try_collect()?;
    ensure!(!all.is_empty(), "it holds no PEM certificate");
    Ok(all)
}
