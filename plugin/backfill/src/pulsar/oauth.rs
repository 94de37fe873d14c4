//! OAuth2's client credentials flow.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use engine::secret::{self, ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use super::auth::{Parameters, path_of};
use crate::tls::{Store, TlsSettings, stores};

/// A token is renewed once this share of its life has passed.
const RENEWAL: f64 = 0.9;
const ASSUMED_LIFE_SECONDS: f64 = 300.0;

pub struct OAuth {
    issuer: String,
    /// A file, or a `data:` URL, that holds the client's id and secret.
    key: SecretString,
    audience: Option<String>,
    scope: Option<String>,
    tls: TlsSettings,
    /// With the time to renew it.
    token: Mutex<Option<(SecretString, Instant)>>,
}

#[derive(Deserialize)]
struct ClientKey {
    client_id: String,
    client_secret: String,
}

impl OAuth {
    pub fn new(parameters: &Parameters<'_>, pulsar_tls: &TlsSettings) -> anyhow::Result<OAuth> {
        if let Some(flow) = parameters.optional("type").filter(|flow| *flow != "client_credentials") {
            bail!("the OAuth2 type {flow} is not supported; use client_credentials");
        }
        // The issuer is another server than the brokers, and gets the client's secret: its checks are never relaxed.
        let mut tls = TlsSettings {
            identity: Vec::new(),
            protocols: Vec::new(),
            cipher_suites: Vec::new(),
            ..pulsar_tls.clone()
        };
        tls.trust = parameters.optional("trustCertsFilePath").map(|path| Store::new(path, None)).or(tls.trust);
        (tls.checks.chain, tls.checks.host_name) = (true, true);
        (tls.checks.trust_setting, tls.checks.host_name_setting) =
            ("trustCertsFilePath in the auth parameters", "another issuerUrl");
        Ok(OAuth {
            issuer: parameters.required("issuerUrl")?.trim_end_matches('/').to_owned(),
            key: parameters.required("privateKey")?.into(),
            audience: parameters.optional("audience").map(String::from),
            scope: parameters.optional("scope").map(String::from),
            tls,
            token: Mutex::default(),
        })
    }

    pub async fn token(&self) -> anyhow::Result<SecretString> {
        let mut held = self.token.lock().await;
        if let Some((token, _)) = held.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(token.clone());
        }
        let asked = Instant::now();
        let (token, life) =
            self.request().await.with_context(|| format!("cannot get an OAuth2 token from {}", self.issuer))?;
        *held = Some((token.clone(), asked + life.mul_f64(RENEWAL)));
        Ok(token)
    }

    async fn request(&self) -> anyhow::Result<(SecretString, Duration)> {
        let key = self.client_key()?;
        let mut trusted = rustls_native_certs::load_native_certs().certs;
        trusted.extend(self.tls.trust.as_ref().map(stores::read_certificates).transpose()?.into_iter().flatten());
        let http = crate::http::client(self.tls.config_from(trusted, None)?)?;

        let discovery = http.get(format!("{}/.well-known/openid-configuration", self.issuer)).send().await?;
        let discovery: Value = discovery.error_for_status()?.json().await?;
        let endpoint = discovery["token_endpoint"].as_str().context("it names no token endpoint")?;
        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", &key.client_id),
            ("client_secret", &key.client_secret),
        ];
        form.extend(self.audience.as_deref().map(|audience| ("audience", audience)));
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let response = http.post(endpoint).form(&form).send().await?;
        let (status, reply) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        let Some(token) = reply["access_token"].as_str() else {
            let words = ["error", "error_description"].map(|member| reply[member].as_str().unwrap_or_default());
            bail!("it refused the client {} ({status}): {}", key.client_id, words.join(" ").trim());
        };
        let life = reply["expires_in"].as_f64().unwrap_or(ASSUMED_LIFE_SECONDS).clamp(0.0, 86_400.0);
        Ok((token.into(), Duration::from_secs_f64(life)))
    }

    fn client_key(&self) -> anyhow::Result<ClientKey> {
        let json = match self.key.expose_secret().strip_prefix("data:").and_then(|url| url.split_once(',')) {
            Some((kind, data)) if kind.ends_with(";base64") => base64_simd::forgiving_decode_to_vec(data.as_bytes())?,
            Some((_, data)) => data.into(),
            None => secret::read(&path_of(self.key.expose_secret())?)?.expose_secret().into(),
        };
        serde_json::from_slice(&json)
            .map_err(|_| anyhow!("privateKey does not hold JSON with client_id and client_secret"))
    }
}
