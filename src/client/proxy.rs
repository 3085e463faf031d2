//! `proxy-url`, `HTTPS_PROXY` and `NO_PROXY`, by kubectl's rules.
//!
//! kube's own support refuses a `NO_PROXY` with a stray comma, lets it override `proxy-url`, and
//! sends loopback traffic to the proxy.

use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use tower::{BoxError, Service, ServiceBuilder};

const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use a proxy with the scheme {0}; use http, https or socks5")]
    Scheme(String),
    #[error(transparent)]
    Client(#[from] kube::Error),
}

pub fn client(mut config: kube::Config) -> Result<kube::Client, ConnectError> {
    // kube fills this in from `proxy-url`, or else from the environment.
    let Some(url) = config.proxy_url.take() else { return Ok(config.try_into()?) };
    let is_from_environment = variable("HTTPS_PROXY").parse::<Uri>().is_ok_and(|set| set == url);
    let no_proxy = if is_from_environment { Some(variable("NO_PROXY")) } else { None };
    let Some(proxy) = choose(&url, no_proxy.as_deref(), &config.cluster_url)? else {
        return Ok(config.try_into()?);
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return through(socks, &config);
    }
    // `tls-server-name` is the API server's, not the proxy's.
    let mut for_proxy = config.clone();
    for_proxy.tls_server_name = None;
    let mut tunnel =
        Tunnel::new(proxy.uri().clone(), for_proxy.rustls_https_connector_with_connector(tcp)?);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    through(tunnel, &config)
}

pub fn variable(name: &str) -> String {
    let mut values = [name.to_owned(), name.to_lowercase()].into_iter().flat_map(std::env::var);
    values.find(|value| !value.is_empty()).unwrap_or_default()
}

/// `no_proxy` is `None` for a `proxy-url`, which has no exceptions.
fn choose(
    url: &Uri,
    no_proxy: Option<&str>,
    server: &Uri,
) -> Result<Option<Intercept>, ConnectError> {
    let matcher = match no_proxy {
        None => Matcher::builder().all(url.to_string()),
        Some(list) => Matcher::builder().https(url.to_string()).no(exceptions(list, server)),
    };
    match url.scheme_str() {
        None | Some("http" | "https" | "socks5" | "socks5h") => {
            Ok(matcher.build().intercept(server))
        }
        Some(other) => Err(ConnectError::Scheme(other.to_owned())),
    }
}

/// Respells the forms that Go knows and the matcher does not: `*`, `*.domain` and `host:port`.
fn exceptions(no_proxy: &str, server: &Uri) -> String {
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let entries = no_proxy.split(',').map(|entry| match entry.trim() {
        "*" => "*,0.0.0.0/0,::/0",
        entry => {
            let host = entry.strip_suffix(&port).unwrap_or(entry);
            host.trim_start_matches('*').trim_matches(['[', ']'])
        }
    });
    Vec::from_iter(entries.chain([LOOPBACK])).join(",")
}

fn through<C>(connector: C, config: &kube::Config) -> Result<kube::Client, ConnectError>
where
    C: Service<Uri, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
{
    let https = config.rustls_https_connector_with_connector(connector)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(https));
    Ok(kube::Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(server: &str, no_proxy: Option<&str>) -> bool {
        let (url, server) = (Uri::from_static("proxy:3128"), server.parse().unwrap());
        choose(&url, no_proxy, &server).unwrap().is_some()
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (server, no_proxy, expected) in [
            ("https://api.corp.example", "", true),
            ("https://api.corp.example", ",other, corp.example,", false),
            ("https://api.corp.example", "orp.example,<local>", true),
            ("https://api.corp.example", "*.corp.example", false),
            ("https://api.corp.example", "api.corp.example:443", false),
            ("https://api.corp.example:6443", "api.corp.example:443", true),
            ("https://192.0.2.1:6443", "192.0.2.0/24", false),
            ("https://192.0.2.1:6443", "*", false),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("http://api.corp.example", "", false),
        ] {
            assert_eq!(is_proxied(server, Some(no_proxy)), expected, "{server} {no_proxy}");
        }
    }

    #[test]
    fn proxy_url_has_no_exceptions() {
        assert!(is_proxied("https://127.0.0.1:6443", None));
    }

    #[test]
    fn an_unknown_scheme_is_refused_and_not_bypassed() {
        let (url, server) = (Uri::from_static("ftp://proxy"), Uri::from_static("https://api"));
        assert!(matches!(choose(&url, None, &server), Err(ConnectError::Scheme(_))));
    }
}
