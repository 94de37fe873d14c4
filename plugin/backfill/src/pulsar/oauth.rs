//! OAuth2's client credentials flow.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use engine::secret::{self, ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use super::auth_params::{AuthParams, path_of};
use crate::http;
use crate::tls::{self, Store, TlsSettings, stores};

/// A token is renewed once this share of its life has passed.
const RENEWAL: f64 = 0.9;
const ASSUMED_LIFE_SECONDS: f64 = 300.0;
/// The error codes of RFC 6749. Nothing else of an issuer's refusal is shown, since it may quote the request.
const ERROR_CODES: [&str; 7] = [
    "access_denied",
    "invalid_client",
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
];

pub struct OAuth {
    issuer: Url,
    /// The JSON with the client's id and secret: inline, in a `data:` URL or in a file.
    key: SecretString,
    audience: Option<String>,
    scope: Option<String>,
    tls: TlsSettings,
    token: Mutex<Option<AccessToken>>,
}

struct AccessToken {
    value: SecretString,
    renew_at: Instant,
}

#[derive(Deserialize)]
struct ClientKey {
    client_id: String,
    client_secret: String,
}

impl OAuth {
    pub fn new(parameters: &AuthParams<'_>, pulsar_tls: &TlsSettings) -> anyhow::Result<OAuth> {
        ensure!(
            parameters.optional("type").is_none_or(|flow| flow == "client_credentials"),
            "the OAuth2 type in the auth parameters is not supported; use client_credentials"
        );
        // The issuer is another server than the brokers, and gets the client's secret: its checks are never relaxed.
        let mut tls = TlsSettings {
            identity: Vec::new(),
            protocols: Vec::new(),
            cipher_suites: Vec::new(),
            ..pulsar_tls.clone()
        };
        tls.trust = parameters
            .optional("trustCertsFilePath")
            .map(|path| Store::new("trustCertsFilePath", path, None))
            .or(tls.trust);
        (tls.checks.chain, tls.checks.host_name) = (true, true);
        (tls.checks.trust_setting, tls.checks.host_name_setting) =
            ("trustCertsFilePath in the auth parameters", "another issuerUrl");
        Ok(OAuth {
            issuer: parse_issuer(parameters.required("issuerUrl")?)?,
            key: parameters.required("privateKey")?.into(),
            audience: parameters.optional("audience").map(String::from),
            scope: parameters.optional("scope").map(String::from),
            tls,
            token: Mutex::default(),
        })
    }

    pub async fn token(&self) -> anyhow::Result<SecretString> {
        let mut cached = self.token.lock().await;
        if let Some(token) = cached.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.value.clone());
        }
        let token = self.request().await.map_err(|error| {
            let cause = tls::advice(&error).map_or(error, anyhow::Error::from);
            cause.context(format!("cannot get an OAuth2 token from {}", self.issuer))
        })?;
        Ok(cached.insert(token).value.clone())
    }

    async fn request(&self) -> anyhow::Result<AccessToken> {
        let (key, asked_at) = (self.client_key()?, Instant::now());
        let mut trusted = rustls_native_certs::load_native_certs().certs;
        trusted.extend(self.tls.trust.as_ref().map(stores::read_certificates).transpose()?.into_iter().flatten());
        let tls = self.tls.config_from(trusted, None)?;
        let endpoint = self.token_endpoint(tls.clone()).await?;

        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", &key.client_id),
            ("client_secret", &key.client_secret),
        ];
        form.extend(self.audience.as_deref().map(|audience| ("audience", audience)));
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let response = http::client(tls)?.post(endpoint).form(&form).send().await?;
        let (status, reply) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        let Some(token) = reply["access_token"].as_str() else {
            let code = ERROR_CODES.into_iter().find(|code| reply["error"] == *code).unwrap_or("no standard error code");
            bail!("the issuer gave no token (HTTP {status}, {code}); check privateKey, audience and scope");
        };
        let life = reply["expires_in"].as_f64().unwrap_or(ASSUMED_LIFE_SECONDS).clamp(0.0, 86_400.0);
        Ok(AccessToken { value: token.into(), renew_at: asked_at + Duration::from_secs_f64(life * RENEWAL) })
    }

    /// Asks the issuer's discovery document where the client's secret is to go.
    async fn token_endpoint(&self, tls: rustls::ClientConfig) -> anyhow::Result<Url> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.as_str().trim_end_matches('/'));
        let response = http::redirected_client(tls)?.get(url).send().await?.error_for_status()?;
        let is_https = response.url().scheme() == "https";
        let discovery: Value = response.json().await.context("the issuer's discovery document is not JSON")?;
        let endpoint = discovery["token_endpoint"].as_str().and_then(|url| Url::parse(url).ok());
        let endpoint = endpoint.context("the issuer's discovery document names no token_endpoint")?;
        ensure!(
            !is_https || endpoint.scheme() == "https",
            "the issuer uses HTTPS, but its token_endpoint is plain HTTP, so the client's secret was not sent; \
             correct the issuer's public URL"
        );
        Ok(endpoint)
    }

    fn client_key(&self) -> anyhow::Result<ClientKey> {
        let key = self.key.expose_secret().trim();
        let json = match key.strip_prefix("data:") {
            Some(url) => decode_data_url(url).context("privateKey is not a valid data: URL")?,
            None if key.starts_with('{') => key.into(),
            None => secret::read(&path_of(key, "privateKey")?, "privateKey")?.expose_secret().into(),
        };
        // The parser's own message may quote the secret.
        serde_json::from_slice(&json)
            .map_err(|_| anyhow!("privateKey does not hold JSON with client_id and client_secret"))
    }
}

/// Errors show the issuer's URL, so it may have none of the parts in which a secret could stand.
fn parse_issuer(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.filter(|_| !text.contains(['@', '?', '#']))
        .context("issuerUrl must be an https:// or http:// URL without a login or a query")
}

/// `url` is what follows `data:`.
fn decode_data_url(url: &str) -> Option<Vec<u8>> {
    match url.split_once(',')? {
        (kind, data) if kind.ends_with(";base64") => base64_simd::forgiving_decode_to_vec(data.as_bytes()).ok(),
        (_, data) => Some(data.into()),
    }
}
