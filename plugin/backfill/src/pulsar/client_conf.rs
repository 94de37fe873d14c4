//! Pulsar's client.conf, as the source of whatever the flags leave unset.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use engine::Failure;
use engine::secret::SecretString;

use super::options::PulsarOptions;
use crate::tls::{Aliases, Checks, Store, TlsSettings};

pub type ClientConf = BTreeMap<String, String>;

// A setting can come from a flag or from client.conf, so errors name both.
const TRUST_CERTIFICATES: &str = "--pulsar-ssl-tls-trust-certs-path (in client.conf, tlsTrustCertsFilePath)";
const CERTIFICATE: &str = "--pulsar-ssl-certificate-path (in client.conf, tlsCertificateFilePath)";
const KEY: &str = "--pulsar-ssl-key-path (in client.conf, tlsKeyFilePath)";
const TRUSTSTORE: &str = "--pulsar-ssl-truststore-path (in client.conf, tlsTrustStorePath)";
const KEYSTORE: &str = "--pulsar-ssl-keystore-path (in client.conf, tlsKeyStorePath)";

/// The settings that name a Java class for TLS, each with its default.
const JAVA_TLS_PLUGINS: [(&str, &str); 2] =
    [("sslFactoryPlugin", "org.apache.pulsar.common.util.DefaultPulsarSslFactory"), ("tlsFactoryClassName", "")];

pub fn read(path: &Path) -> anyhow::Result<ClientConf> {
    let mut entries = ClientConf::new();
    let bytes = engine::secret::read_bytes(path, "--pulsar-client-conf")?;
    java_properties::PropertiesIter::new_with_encoding(&bytes[..], encoding_rs::UTF_8)
        .read_into(|key, value| drop(entries.insert(key, value)))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(entries)
}

impl PulsarOptions {
    /// Fills in what the flags leave unset, from `--pulsar-client-conf` or else from the host's client.conf.
    pub fn completed(mut self, hosts_conf: Option<&ClientConf>) -> anyhow::Result<PulsarOptions> {
        let conf = match &self.client_conf {
            Some(path) => read(path)?,
            None => hosts_conf.cloned().unwrap_or_default(),
        };
        // Java reads a byte-order mark as three letters of the first key.
        let conf: BTreeMap<&str, &str> =
            conf.iter().map(|(key, value)| (key.trim_start_matches("ï»¿"), value.trim())).collect();
        let get = |key: &str| conf.get(key).copied().filter(|value| !value.is_empty());
        fn fill<T: for<'a> From<&'a str>>(option: &mut Option<T>, value: Option<&str>) {
            *option = option.take().or(value.map(T::from));
        }
        let switch = |key| match get(key).map(str::to_lowercase).as_deref() {
            None => Ok(None),
            Some("true") => Ok(Some(true)),
            Some("false") => Ok(Some(false)),
            // A stray backslash joins the next line to a value, so no value is quoted.
            Some(_) => Err(Failure::usage(format!(
                "client.conf's {key} must be true or false, with no quotes and no comment after it"
            ))),
        };

        let web_url = get("webServiceUrl").or(get("serviceUrl"));
        let conf_url = get("brokerServiceUrl").or(web_url);
        // A flag may name another cluster than client.conf does, whose REST API would say nothing about it.
        if conf_url.is_none() || self.url.as_deref().is_none_or(|url| shares_host(url, conf_url, web_url)) {
            fill(&mut self.admin_url, web_url);
        }
        fill(&mut self.url, conf_url);
        fill(&mut self.listener_name, get("listenerName"));
        fill(&mut self.sni_proxy, get("proxyServiceUrl"));
        fill(&mut self.auth_plugin, get("authPlugin"));
        fill(&mut self.auth_params, get("authParams"));
        // The flags choose between PEM and stores before client.conf does.
        self.use_key_store = self.use_key_store.or(self.trust_kind()).or(switch("useKeyStoreTls")?);
        fill(&mut self.trust_certificates, get("tlsTrustCertsFilePath"));
        fill(&mut self.certificate, get("tlsCertificateFilePath"));
        fill(&mut self.key, get("tlsKeyFilePath"));
        fill(&mut self.truststore, get("tlsTrustStorePath"));
        fill(&mut self.truststore_password, get("tlsTrustStorePassword"));
        fill(&mut self.keystore, get("tlsKeyStorePath"));
        fill(&mut self.keystore_password, get("tlsKeyStorePassword"));
        fill(&mut self.cipher_suites, get("tlsCiphers"));
        fill(&mut self.protocols, get("tlsProtocols"));
        self.allow_insecure = self.allow_insecure.or(switch("tlsAllowInsecureConnection")?);
        self.verify_host_name = self.verify_host_name.or(switch("tlsEnableHostnameVerification")?);
        for (key, default) in JAVA_TLS_PLUGINS {
            if get(key).is_some_and(|class| class != default) {
                return Err(Failure::usage(format!(
                    "client.conf's {key} names Java code that we cannot run; use PEM files or stores"
                )));
            }
        }
        Ok(self)
    }

    /// Whether the trusted authorities are given as a Java store rather than as PEM, if they are given.
    fn trust_kind(&self) -> Option<bool> {
        self.trust_certificates.as_ref().map(|_| false).or(self.truststore.as_ref().map(|_| true))
    }

    pub fn tls_settings(&self) -> TlsSettings {
        let list = |names: &Option<String>| names.iter().flat_map(|names| names.split(',')).map(String::from).collect();
        let store = |setting, path: &Option<PathBuf>, password: Option<&SecretString>| {
            path.as_ref().map(|path| Store::new(setting, path, password.cloned()))
        };
        let (trust, identity) = if self.use_key_store.or(self.trust_kind()).unwrap_or(self.keystore.is_some()) {
            // The Java tool takes its trust from the key store's path, with the trust store's password.
            let password = self.truststore_password.as_ref().or(self.keystore_password.as_ref());
            let trust = store(TRUSTSTORE, &self.truststore, password).or(store(KEYSTORE, &self.keystore, password));
            let keystore = self.keystore_password.as_ref().and_then(|own| store(KEYSTORE, &self.keystore, Some(own)));
            (trust, Vec::from_iter(keystore))
        } else {
            let identity = store(CERTIFICATE, &self.certificate, None).into_iter().chain(store(KEY, &self.key, None));
            (store(TRUST_CERTIFICATES, &self.trust_certificates, None), identity.collect())
        };
        TlsSettings {
            identity_is_optional: self.truststore.is_none() && self.keystore.is_some(),
            trust,
            identity,
            protocols: list(&self.protocols),
            cipher_suites: list(&self.cipher_suites),
            checks: Checks {
                chain: !self.allow_insecure.unwrap_or(false),
                host_name: self.verify_host_name.unwrap_or(true),
                aliases: Aliases::None,
                trust_setting: "--pulsar-ssl-tls-trust-certs-path or --pulsar-ssl-truststore-path (in client.conf, \
                                tlsTrustCertsFilePath or tlsTrustStorePath)",
                host_name_setting: "--pulsar-ssl-enable-hostname-verification=false (in client.conf, \
                                    tlsEnableHostnameVerification=false)",
            },
        }
    }
}

fn shares_host(url: &str, first: Option<&str>, second: Option<&str>) -> bool {
    let hosts = |text: &str| {
        super::service_url::parse_urls(text)
            .unwrap_or_default()
            .into_iter()
            .map(|url| super::service_url::host_of(&url))
    };
    hosts(url).any(|host| first.into_iter().chain(second).flat_map(hosts).any(|other| other == host))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pulsar::auth::Credentials;

    fn from_text(text: &str, flags: PulsarOptions) -> PulsarOptions {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        PulsarOptions { client_conf: Some(file.path().into()), ..flags }.completed(None).unwrap()
    }

    #[test]
    fn any_way_of_saving_gives_the_same_settings() {
        let texts = [
            "brokerServiceUrl=pulsar://a:1\nwebServiceUrl=http://a:2\nauthPlugin=\ntlsEnableHostnameVerification=false\n",
            "\u{feff}brokerServiceUrl = pulsar://a:1  \r\n\r\n  webServiceUrl: http://a:2\t\r\nauthPlugin= \r\ntlsEnableHostnameVerification FALSE ",
        ];
        for text in texts {
            let options = from_text(text, PulsarOptions::default());
            assert_eq!(
                (options.url.as_deref(), options.admin_url.as_deref()),
                (Some("pulsar://a:1"), Some("http://a:2"))
            );
            assert_eq!((options.auth_plugin, options.verify_host_name), (None, Some(false)));
        }
    }

    #[test]
    fn a_flag_for_another_cluster_does_not_inherit_the_admin_url() {
        let admin_url = |url: &str| {
            let flags = PulsarOptions { url: Some(url.into()), ..PulsarOptions::default() };
            from_text("brokerServiceUrl=pulsar://a:1\nwebServiceUrl=http://a:2", flags).admin_url
        };
        assert_eq!((admin_url("pulsar+ssl://a:3").as_deref(), admin_url("pulsar://b:1")), (Some("http://a:2"), None));
    }

    #[test]
    fn every_sample_is_understood() {
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../conf").read_dir().unwrap();
        let samples: Vec<_> = samples
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|end| end == "conf"))
            .collect();
        assert!(samples.len() >= 4);
        for sample in samples {
            let options =
                PulsarOptions { client_conf: Some(sample), ..PulsarOptions::default() }.completed(None).unwrap();
            for url in [&options.url, &options.admin_url] {
                crate::pulsar::service_url::parse_urls(url.as_ref().unwrap()).unwrap();
            }
            Credentials::from_options(&options, &mut options.tls_settings()).unwrap();
        }
    }
}
