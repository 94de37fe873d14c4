//! The HTTP client behind Pulsar's REST API, OAuth2 and Astra's metadata service.

use std::time::Duration;

use anyhow::Context;

/// Redirects are left to the caller, who knows where credentials may go.
pub fn client(tls: rustls::ClientConfig) -> anyhow::Result<reqwest::Client> {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(3))
        .timeout(Duration::from_secs(20))
        .user_agent(crate::CLIENT_NAME)
        .build()
        .context("cannot set up an HTTP client")
}
