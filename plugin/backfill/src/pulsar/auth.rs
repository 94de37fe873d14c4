//! The credentials of Pulsar's Java authentication plugins, in each of their spellings.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Context;
use engine::Failure;
use engine::secret::{self, ExposeSecret, SecretString};

use super::oauth::OAuth;
use super::options::PulsarOptions;
use crate::tls::{Store, TlsSettings};

pub enum Credentials {
    None,
    Token(SecretString),
    /// Read at each use, so that whatever renews the file renews our login.
    TokenFile(PathBuf),
    /// `user:password`.
    Basic(SecretString),
    OAuth(Box<OAuth>),
    /// The client certificate of the connection.
    Certificate,
}

/// What is presented to a broker.
pub struct AuthData {
    pub method: &'static str,
    pub data: SecretString,
}

impl AuthData {
    pub fn http_header(&self) -> Option<String> {
        let data = self.data.expose_secret();
        match self.method {
            "token" => Some(format!("Bearer {data}")),
            "basic" => Some(format!("Basic {}", base64_simd::STANDARD.encode_to_string(data))),
            _ => None,
        }
    }
}

impl Credentials {
    /// A plugin that logs in by certificate puts it in `tls`.
    pub fn from_options(options: &PulsarOptions, tls: &mut TlsSettings) -> anyhow::Result<Credentials> {
        let text = options.auth_params.as_ref().map_or("", |text| text.expose_secret().trim());
        let Some(class) = options.auth_plugin.as_deref().filter(|class| !class.trim().is_empty()) else {
            let unused = "Pulsar's auth parameters are given without a plugin; set --pulsar-auth-plugin-class-name or authPlugin";
            return if text.is_empty() { Ok(Credentials::None) } else { Err(Failure::usage(unused)) };
        };
        let name = class.trim().trim_start_matches("org.apache.pulsar.client.impl.auth.").trim_start_matches("oauth2.");
        let parameters = Parameters::parse(name, text)?;
        Ok(match name {
            "AuthenticationDisabled" => Credentials::None,
            "AuthenticationToken" => {
                let token = if text.starts_with('{') || text.is_empty() { parameters.required("token")? } else { text };
                match token.starts_with("file:") {
                    true => Credentials::TokenFile(path_of(token)?),
                    false => Credentials::Token(token.trim_start_matches("token:").into()),
                }
            }
            "AuthenticationBasic" => Credentials::Basic(
                format!("{}:{}", parameters.required("userId")?, parameters.required("password")?).into(),
            ),
            "AuthenticationOAuth2" => Credentials::OAuth(Box::new(OAuth::new(&parameters, tls)?)),
            "AuthenticationTls" => {
                let pem = |key| anyhow::Ok(Store::new(parameters.required(key)?, None));
                (tls.identity, tls.identity_is_optional) = (vec![pem("tlsCertFile")?, pem("tlsKeyFile")?], false);
                Credentials::Certificate
            }
            "AuthenticationKeyStoreTls" => {
                let store = Store::new(
                    parameters.required("keyStorePath")?,
                    Some(parameters.required("keyStorePassword")?.into()),
                );
                (tls.identity, tls.identity_is_optional) = (vec![store], false);
                Credentials::Certificate
            }
            _ => {
                return Err(Failure::usage(format!(
                    "the Pulsar auth plugin {class} is not supported; use AuthenticationToken, AuthenticationBasic, \
                     AuthenticationOAuth2, AuthenticationTls or AuthenticationKeyStoreTls"
                )));
            }
        })
    }

    pub async fn auth_data(&self) -> anyhow::Result<AuthData> {
        let (method, data) = match self {
            Credentials::None => ("none", "".into()),
            Credentials::Certificate => ("tls", "".into()),
            Credentials::Basic(pair) => ("basic", pair.clone()),
            Credentials::Token(token) => ("token", token.clone()),
            Credentials::TokenFile(path) => ("token", secret::read(path)?.expose_secret().trim().into()),
            Credentials::OAuth(oauth) => ("token", oauth.token().await?),
        };
        Ok(AuthData { method, data })
    }
}

/// Why a broker may have refused a proof. Brokers do not say.
pub fn diagnose(proof: &AuthData) -> String {
    let expiry = || {
        let claims = base64_simd::URL_SAFE_NO_PAD.decode_to_vec(proof.data.expose_secret().split('.').nth(1)?).ok()?;
        jiff::Timestamp::from_second(serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_i64()?).ok()
    };
    match (proof.method, expiry()) {
        ("none", _) => "it requires credentials, and none were given; set --pulsar-auth-plugin-class-name and \
                        --pulsar-auth-params (in client.conf, authPlugin and authParams)"
            .into(),
        ("token", Some(expiry)) if expiry < jiff::Timestamp::now() => {
            format!("the token expired at {expiry}; get a new one")
        }
        ("token", _) => "it does not accept the token; check --pulsar-auth-params (in client.conf, authParams)".into(),
        ("tls", _) => "it does not accept the client certificate as a login".into(),
        _ => "the user or the password is wrong; check --pulsar-auth-params (in client.conf, authParams)".into(),
    }
}

/// A JSON object, or `key:value` pairs with commas between them.
pub struct Parameters<'a> {
    plugin: &'a str,
    values: HashMap<String, String>,
}

impl<'a> Parameters<'a> {
    fn parse(plugin: &'a str, text: &str) -> anyhow::Result<Parameters<'a>> {
        let values = if text.starts_with('{') {
            // The parser's own message may quote a secret.
            let malformed = |_| Failure::usage(format!("the parameters of {plugin} are not a JSON object of strings"));
            serde_json::from_str(text).map_err(malformed)?
        } else {
            let pairs = text.split(',').filter_map(|pair| pair.split_once(':'));
            pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
        };
        Ok(Parameters { plugin, values })
    }

    pub fn optional(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn required(&self, key: &str) -> anyhow::Result<&str> {
        let plugin = self.plugin;
        self.optional(key).ok_or_else(|| {
            Failure::usage(format!("{plugin} needs {key} in --pulsar-auth-params (in client.conf, authParams)"))
        })
    }
}

/// A path, or a `file:` URL.
pub fn path_of(text: &str) -> anyhow::Result<PathBuf> {
    if !text.starts_with("file:") {
        return Ok(text.into());
    }
    let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
    path.with_context(|| format!("{text} is not a file URL; expected file:///absolute/path"))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn proof(plugin: &str, parameters: &str) -> anyhow::Result<String> {
        let options = PulsarOptions {
            auth_plugin: Some(plugin.into()),
            auth_params: Some(parameters.into()),
            ..Default::default()
        };
        let proof = Credentials::from_options(&options, &mut options.tls_settings())?.auth_data().await?;
        Ok(proof.http_header().unwrap_or_default())
    }

    #[tokio::test]
    async fn every_spelling_gives_the_same_login() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, " a.b.c\r\n").unwrap();
        for token in ["a.b.c", "token:a.b.c", r#"{"token": "a.b.c"}"#, &format!("file://{}", file.path().display())] {
            assert_eq!(
                proof("org.apache.pulsar.client.impl.auth.AuthenticationToken", token).await.unwrap(),
                "Bearer a.b.c"
            );
        }
        for pair in [r#"{"userId":"u","password":"p:q"}"#, "userId:u,password:p:q"] {
            assert_eq!(proof("AuthenticationBasic", pair).await.unwrap(), "Basic dTpwOnE=");
        }
    }

    #[tokio::test]
    async fn errors_name_the_cause_and_never_the_secret() {
        assert!(proof("com.example.Kerberos", "").await.unwrap_err().to_string().contains("use AuthenticationToken"));
        let error = proof("AuthenticationBasic", r#"{"password": 12345}"#).await.unwrap_err();
        assert!(!format!("{error:#}").contains("12345"));
    }
}
