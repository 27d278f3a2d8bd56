//! HTTP clients for the servers that tests start.

use crate::wait::timeout;

/// A client that uses no proxy, and trusts only the authority in `ca_pem`.
pub fn http_client(ca_pem: Option<&str>) -> reqwest::Client {
    use_ring();
    let roots = ca_pem
        .map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).expect("a PEM certificate"));
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only(roots)
        .timeout(timeout())
        .build()
        .expect("an HTTP client")
}

#[allow(deprecated, reason = "the product uses ring too")]
pub(crate) fn use_ring() {
    let mut provider = rustls::crypto::ring::default_provider();
    // P-384 would come first, and a handshake with it costs several times as much CPU.
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    // Fails only if a provider is already installed.
    let _ = provider.install_default();
}

/// The status and body of a reply, or why none came.
pub(crate) async fn exchange(request: reqwest::RequestBuilder) -> Result<(u16, String), String> {
    let response = request.send().await.map_err(|error| format!("{error:?}"))?;
    let status = response.status().as_u16();
    Ok((status, response.text().await.map_err(|error| format!("{error:?}"))?))
}

/// The body of a 200 reply.
pub(crate) async fn fetch(request: reqwest::RequestBuilder) -> Result<String, String> {
    match exchange(request).await? {
        (200, body) => Ok(body),
        (status, body) => Err(format!("{status}: {body}")),
    }
}
