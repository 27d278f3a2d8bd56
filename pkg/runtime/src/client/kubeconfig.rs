//! Finds the cluster as kubectl does.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::kubeconfig_file;

/// Reads the kubeconfig at `path`. Without one: `$KUBECONFIG`, `~/.kube/config`, then the pod's credentials.
///
/// `context` replaces the kubeconfig's current one. A cluster with no `proxy-url` is reached through
/// `$HTTPS_PROXY`, unless it is on loopback or in `$NO_PROXY`. A pod's own cluster is reached directly.
pub async fn load_kubeconfig(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let load = async |file: anyhow::Result<_>| from_file(file?, context).await;
    if let Some(path) = path {
        let config = load(kubeconfig_file::read(path)).await;
        return config.with_context(|| format!("cannot use the kubeconfig {}", path.display()));
    }
    let config = load(kubeconfig_file::read_default()).await;
    config
        .or_else(|error| match context {
            None => Config::incluster().or(Err(error)),
            Some(_) => Err(error),
        })
        .context("no cluster to talk to: set --kubeconfig or KUBECONFIG")
}

async fn from_file(file: Kubeconfig, context: Option<&str>) -> anyhow::Result<Config> {
    let named_proxy = |proxy: &Uri| {
        let clusters = file.clusters.iter().filter_map(|named| named.cluster.as_ref());
        clusters.filter_map(|cluster| cluster.proxy_url.as_deref()).any(|url| proxy == url)
    };
    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    let mut config = Config::from_custom_kubeconfig(file.clone(), &options).await?;
    // kube takes $HTTPS_PROXY for every cluster, and does not read $NO_PROXY.
    let no_proxy = ["NO_PROXY", "no_proxy"].map(|name| std::env::var(name).unwrap_or_default());
    let direct = is_direct(&config.cluster_url, &no_proxy.join(","));
    let proxy = config.proxy_url.filter(|proxy| !direct || named_proxy(proxy));
    config.proxy_url = proxy.map(usable_proxy).transpose()?;
    Ok(config)
}

fn is_direct(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    // kubectl also takes `host:port` and `*.domain`, which the matcher does not.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let entries = no_proxy.split(',').map(str::trim);
    let entries: Vec<_> = entries
        .map(|entry| {
            entry
                .strip_suffix(&port)
                .unwrap_or(entry)
                .trim_start_matches("*.")
                .trim_matches(['[', ']'])
        })
        .collect();
    let matcher = Matcher::builder().all("http://proxy.invalid").no(entries.join(",")).build();
    loopback || entries.contains(&"*") || matcher.intercept(server).is_none()
}

/// Spells a SOCKS proxy as kube needs it: `socks5://host:port`. The proxy resolves names.
fn usable_proxy(proxy: Uri) -> anyhow::Result<Uri> {
    let (Some("socks5" | "socks5h"), Some(address)) = (proxy.scheme_str(), proxy.authority())
    else {
        return Ok(proxy);
    };
    anyhow::ensure!(!address.as_str().contains('@'), "a SOCKS proxy with a login is not supported");
    Ok(format!("socks5://{}:{}", address.host(), address.port_u16().unwrap_or(1080)).parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socks_proxy_gets_its_default_port_and_no_login() {
        let usable = |url: &str| usable_proxy(url.parse().unwrap()).map(|url| url.to_string());
        assert_eq!(usable("socks5h://p.example").unwrap(), "socks5://p.example:1080/");
        let error = usable("socks5://me:hunter2@p.example").unwrap_err().to_string();
        assert_eq!(error, "a SOCKS proxy with a login is not supported");
    }

    #[test]
    fn loopback_and_no_proxy_hosts_are_reached_directly() {
        let no_proxy = ".svc,192.0.2.0/24, a.example:6443,b.example:443,*.lab,[fd00::1]:6443";
        for (host, direct) in [
            ("api.example", false),
            ("198.51.100.1", false),
            ("kube-apiserver.guest.svc", true),
            ("192.0.2.7", true),
            ("a.example", true),
            ("b.example", false),
            ("api.lab", true),
            ("[fd00::1]", true),
            ("localhost", true),
            ("127.0.0.2", true),
            ("[::1]", true),
        ] {
            let server = format!("https://{host}:6443").parse().unwrap();
            assert_eq!(is_direct(&server, no_proxy), direct, "{host}");
        }
    }
}
