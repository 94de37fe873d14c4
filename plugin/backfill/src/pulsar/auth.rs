//! The credentials of Pulsar's Java authentication plugins, in each of their spellings.

use std::path::PathBuf;

use engine::Failure;
use engine::secret::{self, ExposeSecret, SecretString};

use super::auth_params::{AuthParams, path_of};
use super::oauth::OAuth;
use super::options::PulsarOptions;
use crate::tls::{Store, TlsSettings};

const TOKEN_FILE: &str = "the token's file: URL in --pulsar-auth-params (in client.conf, authParams)";

pub enum Credentials {
    None,
    Token(SecretString),
    /// The file is read at each use, so that whatever renews the file renews our login.
    TokenFile(PathBuf),
    /// `user:password`.
    Basic(SecretString),
    OAuth(Box<OAuth>),
    /// The client certificate of the connection.
    Certificate,
}

/// What a client presents to a broker in order to log in.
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
        let parameters = AuthParams::parse(name, text)?;
        Ok(match name {
            "AuthenticationDisabled" => Credentials::None,
            "AuthenticationToken" => {
                let token = if text.starts_with('{') || text.is_empty() { parameters.required("token")? } else { text };
                match token.starts_with("file:") {
                    true => Credentials::TokenFile(path_of(token, TOKEN_FILE)?),
                    false => Credentials::Token(token.trim_start_matches("token:").into()),
                }
            }
            "AuthenticationBasic" => Credentials::Basic(
                format!("{}:{}", parameters.required("userId")?, parameters.required("password")?).into(),
            ),
            "AuthenticationOAuth2" => Credentials::OAuth(Box::new(OAuth::new(&parameters, tls)?)),
            "AuthenticationTls" => {
                let pem = |key| anyhow::Ok(Store::new(key, parameters.required(key)?, None));
                (tls.identity, tls.identity_is_optional) = (vec![pem("tlsCertFile")?, pem("tlsKeyFile")?], false);
                Credentials::Certificate
            }
            "AuthenticationKeyStoreTls" => {
                let store = Store::new(
                    "keyStorePath",
                    parameters.required("keyStorePath")?,
                    Some(parameters.required("keyStorePassword")?.into()),
                );
                (tls.identity, tls.identity_is_optional) = (vec![store], false);
                Credentials::Certificate
            }
            _ => {
                // The name is not quoted, since the plugin and its parameters are easily swapped.
                return Err(Failure::usage(
                    "the plugin in --pulsar-auth-plugin-class-name (in client.conf, authPlugin) is not supported; \
                     use AuthenticationToken, AuthenticationBasic, AuthenticationOAuth2, AuthenticationTls or \
                     AuthenticationKeyStoreTls",
                ));
            }
        })
    }

    pub async fn auth_data(&self) -> anyhow::Result<AuthData> {
        let (method, data) = match self {
            Credentials::None => ("none", "".into()),
            Credentials::Certificate => ("tls", "".into()),
            Credentials::Basic(pair) => ("basic", pair.clone()),
            Credentials::Token(token) => ("token", token.clone()),
            Credentials::TokenFile(path) => ("token", secret::read(path, TOKEN_FILE)?.expose_secret().trim().into()),
            Credentials::OAuth(oauth) => ("token", oauth.token().await?),
        };
        Ok(AuthData { method, data })
    }
}

/// Guesses why a broker refused a login, since brokers do not say.
pub fn diagnose(login: &AuthData) -> String {
    let expiry = || {
        let claims = base64_simd::URL_SAFE_NO_PAD.decode_to_vec(login.data.expose_secret().split('.').nth(1)?).ok()?;
        jiff::Timestamp::from_second(serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_i64()?).ok()
    };
    match (login.method, expiry()) {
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

#[cfg(test)]
mod tests {
    use super::*;

    async fn header(plugin: &str, parameters: &str) -> anyhow::Result<String> {
        let options = PulsarOptions {
            auth_plugin: Some(plugin.into()),
            auth_params: Some(parameters.into()),
            ..Default::default()
        };
        let login = Credentials::from_options(&options, &mut options.tls_settings())?.auth_data().await?;
        Ok(login.http_header().unwrap_or_default())
    }

    #[tokio::test]
    async fn every_spelling_gives_the_same_login() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, " a.b.c\r\n").unwrap();
        for token in ["a.b.c", "token:a.b.c", r#"{"token": "a.b.c"}"#, &format!("file://{}", file.path().display())] {
            assert_eq!(
                header("org.apache.pulsar.client.impl.auth.AuthenticationToken", token).await.unwrap(),
                "Bearer a.b.c"
            );
        }
        for pair in [r#"{"userId":"u","password":"p:q"}"#, "userId:u,password:p:q"] {
            assert_eq!(header("AuthenticationBasic", pair).await.unwrap(), "Basic dTpwOnE=");
        }
    }

    #[tokio::test]
    async fn errors_name_the_cause_and_never_the_secret() {
        assert!(header("com.example.Kerberos", "").await.unwrap_err().to_string().contains("use AuthenticationToken"));
        let error = header("AuthenticationBasic", r#"{"password": 12345}"#).await.unwrap_err();
        assert!(!format!("{error:#}").contains("12345"));
    }
}
