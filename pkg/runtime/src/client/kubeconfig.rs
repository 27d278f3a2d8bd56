//! Finds the cluster as kubectl does.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

/// Reads the kubeconfig at `path`. Without one: `$KUBECONFIG`, `~/.kube/config`, then the pod's credentials.
///
/// `context` replaces the kubeconfig's current one. A cluster with no `proxy-url` is reached through
/// `$HTTPS_PROXY`, unless it is on loopback or in `$NO_PROXY`. A pod's own cluster is reached directly.
pub async fn load_kubeconfig(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let load = async |file: Result<_, _>| from_file(file.map_err(without_quotes)?, context).await;
    if let Some(path) = path {
        let config = load(Kubeconfig::read_from(path)).await;
        return config.with_context(|| format!("cannot use the kubeconfig {}", path.display()));
    }
    let config = load(Kubeconfig::read()).await;
    config
        .or_else(|error| Config::incluster().ok().filter(|_| context.is_none()).ok_or(error))
        .context("no cluster to talk to: set --kubeconfig or KUBECONFIG")
}

/// The parser's message quotes the lines around a slip, which may hold credentials.
fn without_quotes(error: KubeconfigError) -> anyhow::Error {
    let KubeconfigError::Parse(error) = error else { return error.into() };
    let place =
        error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    anyhow::anyhow!("bad YAML, or a field of the wrong type{}", place.unwrap_or_default())
}

async fn from_file(file: Kubeconfig, context: Option<&str>) -> anyhow::Result<Config> {
    let named_proxy = |proxy: &Uri| {
        let clusters = file.clusters.iter().filter_map(|named| named.cluster.as_ref());
        clusters.filter_map(|cluster| cluster.proxy_url.as_deref()).any(|url| proxy == url)
    };
    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    let mut config = Config::from_custom_kubeconfig(file.clone(), &options).await?;
    // kube takes $HTTPS_PROXY for every cluster, and does not read $NO_PROXY.
    let direct = is_direct(&config.cluster_url, &Matcher::from_env());
    config.proxy_url = config.proxy_url.filter(|proxy| !direct || named_proxy(proxy));
    Ok(config)
}

fn is_direct(server: &Uri, proxies: &Matcher) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    loopback || proxies.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_placed_but_not_quoted() {
        let text = "users:\n- name: me\n  user:\n    token: hunter2\n   oops: [";
        let error = format!("{:#}", without_quotes(Kubeconfig::from_yaml(text).unwrap_err()));
        assert!(error.contains("at line 5") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn loopback_and_no_proxy_hosts_are_reached_directly() {
        let proxies =
            Matcher::builder().https("http://proxy.example:3128").no(".svc,192.0.2.0/24").build();
        for (host, direct) in [
            ("api.example", false),
            ("198.51.100.1", false),
            ("kube-apiserver.guest.svc", true),
            ("192.0.2.7", true),
            ("localhost", true),
            ("127.0.0.2", true),
            ("[::1]", true),
        ] {
            let server = format!("https://{host}:6443").parse().unwrap();
            assert_eq!(is_direct(&server, &proxies), direct, "{host}");
        }
    }
}
