//! The HTTP client behind Pulsar's REST API, OAuth2 and Astra's metadata service.

use std::time::Duration;

use anyhow::Context;
use reqwest::redirect::Policy;

const MAX_REDIRECTS: usize = 10;

/// A client that leaves redirects to the caller, who knows where credentials may go.
pub fn client(tls: rustls::ClientConfig) -> anyhow::Result<reqwest::Client> {
    build(tls, Policy::none())
}

/// A client for requests that carry no credentials. It follows redirects, but never from HTTPS to plain HTTP.
pub fn redirected_client(tls: rustls::ClientConfig) -> anyhow::Result<reqwest::Client> {
    let policy = Policy::custom(|attempt| {
        if attempt.url().scheme() != "https" && attempt.previous().iter().any(|url| url.scheme() == "https") {
            attempt.error("the server redirects from HTTPS to plain HTTP")
        } else {
            Policy::limited(MAX_REDIRECTS).redirect(attempt)
        }
    });
    build(tls, policy)
}

fn build(tls: rustls::ClientConfig, redirects: Policy) -> anyhow::Result<reqwest::Client> {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(redirects)
        .connect_timeout(Duration::from_secs(3))
        .timeout(Duration::from_secs(20))
        .user_agent(crate::CLIENT_NAME)
        .build()
        .context("cannot set up an HTTP client")
}
