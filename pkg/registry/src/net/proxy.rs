//! Which proxy, if any, a request goes through.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

use super::Proxy;
use crate::{Error, Result, reference::split_port};

/// Proxy settings, parsed.
#[derive(Clone)]
pub(super) struct Routes {
    http: Option<Url>,
    https: Option<Url>,
    no_proxy: String,
}

impl Routes {
    pub(super) fn new(Proxy { http, https, no_proxy }: &Proxy) -> Result<Self> {
        let http = parse(http)?;
        Ok(Self { https: parse(https)?.or(http.clone()), http, no_proxy: no_proxy.clone() })
    }

    /// Reads the proxy variables. Loopback is never proxied, since a proxy cannot reach it.
    pub(super) fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let read = |name: &str| {
            [variable(name), variable(&name.to_lowercase())]
                .into_iter()
                .flatten()
                .find(|value| !value.is_empty())
        };
        let proxy = |name: &str| {
            let url = read(name).or_else(|| read("ALL_PROXY")).unwrap_or_default();
            parse(&url).map_err(|error| error.context(name))
        };
        Ok(Self {
            http: proxy("HTTP_PROXY")?,
            https: proxy("HTTPS_PROXY")?,
            no_proxy: read("NO_PROXY").unwrap_or_default() + ",localhost,127.0.0.0/8,::1",
        })
    }

    pub(super) fn proxy_for(&self, url: &Url) -> Option<Url> {
        if self.no_proxy.split(',').any(|entry| excepts(entry.trim(), url)) {
            return None;
        }
        if url.scheme() == "https" { self.https.clone() } else { self.http.clone() }
    }
}

fn parse(proxy: &str) -> Result<Option<Url>> {
    let url = match proxy.trim() {
        "" => return Ok(None),
        // As in Go, a SOCKS proxy resolves host names under either scheme.
        text if text.contains("://") => Url::parse(&text.replacen("socks5://", "socks5h://", 1)),
        text => Url::parse(&format!("http://{text}")),
    };
    match url {
        Ok(url) if matches!(url.scheme(), "http" | "https" | "socks5h") && url.has_host() => {
            Ok(Some(url))
        }
        _ => Err(Error::invalid("the proxy's address is not a valid http, https or socks5 URL")),
    }
}

/// Whether one entry of a `noProxy` list covers `url`. The forms are those of Go's `httpproxy`.
fn excepts(entry: &str, url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::from(address)),
        Some(Host::Ipv6(address)) => Some(IpAddr::from(address)),
        _ => None,
    };
    if let Ok(range) = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return address.is_some_and(|address| range.contains(&address));
    }
    let host = match split_port(entry) {
        Some((host, port)) if port.parse().ok() == url.port_or_known_default() => host,
        Some(_) => return false,
        None => entry,
    };
    if host == "*" || address.is_some() {
        return host == "*" || host.trim_matches(['[', ']']).parse().ok() == address;
    }
    let domain = host.trim_start_matches(['*', '.']).to_ascii_lowercase();
    let subdomain = url.host_str().and_then(|name| name.strip_suffix(&domain));
    !domain.is_empty() && subdomain.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_names_addresses_ranges_and_ports() {
        for (entry, url, direct) in [
            ("r.example", "https://r.example:5000", true),
            ("R.Example", "https://a.r.example", true),
            ("r.example", "https://other.example", false),
            (".example", "https://r.example", true),
            ("*.example", "https://r.example", true),
            ("r.example:5000", "https://r.example:5000", true),
            ("r.example:5000", "https://r.example", false),
            (".example:443", "https://r.example", true),
            ("r.example:443", "http://r.example", false),
            ("10.0.0.1:5000", "http://10.0.0.1:5000", true),
            ("10.0.0.1:5000", "http://10.0.0.1:5001", false),
            ("0.0.1", "http://10.0.0.1", false),
            ("10.0.0.0/8", "http://10.1.2.3:5000", true),
            ("fd00::1", "https://[fd00::1]:5000", true),
            ("[fd00::1]", "https://[fd00::1]", true),
            ("[fd00::1]:5000", "https://[fd00::1]:5000", true),
            ("fd00::/8", "https://r.example", false),
            ("*", "https://10.0.0.1", true),
            ("", "https://r.example.", false),
        ] {
            assert_eq!(excepts(entry, &url.parse().unwrap()), direct, "{entry} {url}");
        }
    }

    #[test]
    fn the_environment_is_read_in_either_case() {
        let variables = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "p.example:3128"),
            ("ALL_PROXY", "socks5://s.example:1080"),
            ("no_proxy", "x, r.example:5000"),
        ];
        let routes = Routes::from_environment(|name| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        });
        for (url, proxy) in [
            ("https://r.example", Some("http://p.example:3128/")),
            ("http://r.example", Some("socks5h://s.example:1080")),
            ("https://r.example:5000", None),
            ("https://127.0.0.2", None),
            ("https://[::1]", None),
        ] {
            let chosen = routes.as_ref().unwrap().proxy_for(&url.parse().unwrap());
            assert_eq!(chosen.as_ref().map(Url::as_str), proxy, "{url}");
        }
        assert!(parse("ftp://p.example").is_err());
    }
}
