//! The flags that say how to reach Pulsar.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use engine::secret::{self, SecretString};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Pulsar (each flag wins over its client.conf setting)")]
pub struct PulsarOptions {
    /// Read Pulsar's settings from this client.conf. pulsar-admin uses its own
    #[arg(long = "pulsar-client-conf", value_name = "FILE")]
    pub client_conf: Option<PathBuf>,

    /// The service URL, which may list several hosts [default: pulsar://localhost:6650]
    #[arg(long = "pulsar-url", value_name = "URL")]
    pub url: Option<String>,

    /// The REST API's URL, for batching and for the checks of the topic [default: the broker's host, if on the standard ports]
    #[arg(long = "pulsar-admin-url", value_name = "URL")]
    pub admin_url: Option<String>,

    /// The advertised listener through which to reach the brokers
    #[arg(long = "pulsar-listener-name", value_name = "NAME")]
    pub listener_name: Option<String>,

    /// AuthenticationToken, AuthenticationBasic, AuthenticationOAuth2, AuthenticationTls or AuthenticationKeyStoreTls,
    /// with or without its Java package
    #[arg(long = "pulsar-auth-plugin-class-name", value_name = "CLASS")]
    pub auth_plugin: Option<String>,

    /// The plugin's parameters, such as token:... or file:///path/to/token
    #[arg(long = "pulsar-auth-params", value_name = "PARAMS", value_parser = secret::parse)]
    #[arg(env = "CASSANDRA_CDC_PULSAR_AUTH_PARAMS", hide_env_values = true)]
    pub auth_params: Option<SecretString>,

    /// The authorities to trust, as PEM [default: the system's]
    #[arg(long = "pulsar-ssl-tls-trust-certs-path", value_name = "FILE")]
    pub trust_certificates: Option<PathBuf>,

    /// The client certificate, as PEM
    #[arg(long = "pulsar-ssl-certificate-path", value_name = "FILE")]
    pub certificate: Option<PathBuf>,

    /// The client certificate's key, as PEM
    #[arg(id = "pulsar_key", long = "pulsar-ssl-key-path", value_name = "FILE")]
    pub key: Option<PathBuf>,

    /// Use the trust store and key store in place of the PEM files
    #[arg(long = "pulsar-ssl-use-key-store-tls", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub use_key_store: Option<bool>,

    /// The authorities to trust, as JKS or PKCS12 [default: the key store]
    #[arg(id = "pulsar_truststore", long = "pulsar-ssl-truststore-path", value_name = "FILE")]
    pub truststore: Option<PathBuf>,

    /// The trust store's password
    #[arg(id = "pulsar_truststore_password", long = "pulsar-ssl-truststore-password", value_name = "PASSWORD", value_parser = secret::parse)]
    #[arg(env = "CASSANDRA_CDC_PULSAR_SSL_TRUSTSTORE_PASSWORD", hide_env_values = true)]
    pub truststore_password: Option<SecretString>,

    /// Ignored; kept for compatibility. A store's type is read from the file
    #[arg(long = "pulsar-ssl-truststore-type", value_name = "TYPE")]
    pub truststore_type: Option<String>,

    /// The client certificate and its key, as JKS or PKCS12
    #[arg(id = "pulsar_keystore", long = "pulsar-ssl-keystore-path", value_name = "FILE")]
    pub keystore: Option<PathBuf>,

    /// The key store's password
    #[arg(id = "pulsar_keystore_password", long = "pulsar-ssl-keystore-password", value_name = "PASSWORD", value_parser = secret::parse)]
    #[arg(env = "CASSANDRA_CDC_PULSAR_SSL_KEYSTORE_PASSWORD", hide_env_values = true)]
    pub keystore_password: Option<SecretString>,

    /// The cipher suites to offer, in Java's names
    #[arg(id = "pulsar_cipher_suites", long = "pulsar-ssl-cipher-suites", value_name = "NAMES")]
    pub cipher_suites: Option<String>,

    /// The protocols to offer. Those older than TLSv1.2 are left out [default: TLSv1.3,TLSv1.2]
    #[arg(long = "pulsar-ssl-enabled-protocols", value_name = "NAMES")]
    pub protocols: Option<String>,

    /// Accept any server certificate [default: false]
    #[arg(long = "pulsar-ssl-allow-insecure-connections", value_name = "BOOL", num_args = 0..=1)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub allow_insecure: Option<bool>,

    /// Check that each broker's certificate names it [default: true]
    #[arg(long = "pulsar-ssl-enable-hostname-verification", value_name = "BOOL", num_args = 0..=1)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub verify_host_name: Option<bool>,

    /// Ignored; kept for compatibility. It names a Java library
    #[arg(long = "pulsar-ssl-provider", value_name = "NAME")]
    pub provider: Option<String>,

    /// client.conf's `proxyServiceUrl`: a proxy that routes by the TLS server name.
    #[arg(skip)]
    pub sni_proxy: Option<String>,
}
