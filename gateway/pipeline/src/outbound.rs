//! HTTP calls to anything but an agent: key sets, the price catalogue, webhooks and traces.

use std::time::Duration;

use anyhow::ensure;
use usher_policies::backend::AgentUrl;

pub(crate) fn proxy() -> reqwest::Proxy {
    reqwest::Proxy::custom(usher_proxy::proxy_for)
}

/// An error leaves out the URL, which may hold a credential.
pub(crate) async fn download(
    url: &AgentUrl,
    timeout: Duration,
    max_bytes: usize,
) -> anyhow::Result<Vec<u8>> {
    let client = reqwest::Client::builder().proxy(proxy()).timeout(timeout).build()?;
    let response = client.get(url.expose().clone()).send().await;
    let mut response =
        response.and_then(|own| own.error_for_status()).map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(piece);
        ensure!(body.len() <= max_bytes, "it is larger than {max_bytes} bytes");
    }
    Ok(body)
}
