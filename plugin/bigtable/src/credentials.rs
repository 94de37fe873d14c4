//! Google's application default credentials, for Bigtable and GCS alike.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use engine::{Failure, Locked};
use google_cloud_auth::credentials::{AccessTokenCredentials, Builder};
use google_cloud_auth::errors::CredentialsError;
use object_store::gcp::GcpCredential;

use crate::environment::variable;

pub const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
pub const ADVICE: &str = "cannot get a token with Google's default credentials; set GOOGLE_APPLICATION_CREDENTIALS to \
    a credentials file, or run `gcloud auth application-default login`";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Other tools take an identity from these. To ignore one would be to run as somebody else.
const UNSUPPORTED_VARIABLES: [&str; 4] = [
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",
];
/// Calls that were under way with the old token may still be refused for this long after a renewal.
const RENEWAL_GRACE: Duration = Duration::from_secs(5);
/// A token that is refused at a lower age than this has not lapsed, and another would be refused too.
const MIN_TOKEN_LIFE: Duration = Duration::from_secs(60);

/// The library renews the token in the background before it expires.
#[derive(Debug)]
pub struct Credentials(Mutex<Current>);

#[derive(Debug)]
struct Current {
    source: AccessTokenCredentials,
    renewed: Option<Instant>,
}

impl Credentials {
    /// A credentials file that cannot be used is an error, and never a reason to try the machine's own account.
    pub fn find() -> anyhow::Result<Credentials> {
        if variable(FILE_VARIABLE).is_none() {
            refuse_ignored_identity()?;
        }
        Ok(Credentials(Mutex::new(Current { source: load()?, renewed: None })))
    }

    pub async fn token(&self) -> Result<String, CredentialsError> {
        let source = self.0.locked().source.clone();
        Ok(source.access_token().await?.token)
    }

    /// Drops a token that a server has refused. Returns whether another try could go better.
    pub fn renew(&self) -> bool {
        let mut current = self.0.locked();
        if let Some(age) = current.renewed.map(|time| time.elapsed()).filter(|age| *age < MIN_TOKEN_LIFE) {
            return age < RENEWAL_GRACE;
        }
        let loaded = load().inspect_err(|error| tracing::warn!("{error:#}"));
        loaded.map(|source| *current = Current { source, renewed: Some(Instant::now()) }).is_ok()
    }
}

fn load() -> anyhow::Result<AccessTokenCredentials> {
    Builder::default().with_scopes([SCOPE]).build_access_token_credentials().context("cannot load Google's credentials")
}

fn refuse_ignored_identity() -> anyhow::Result<()> {
    if let Some(name) = UNSUPPORTED_VARIABLES.into_iter().find(|name| variable(name).is_some()) {
        return Err(Failure::usage(format!("{name} is not supported; name a credentials file in {FILE_VARIABLE}")));
    }
    // The library looks for gcloud's file only in the usual folder.
    let moved =
        variable("CLOUDSDK_CONFIG").map(|folder| Path::new(&folder).join("application_default_credentials.json"));
    match moved.filter(|file| file.exists()) {
        Some(file) => {
            Err(Failure::usage(format!("CLOUDSDK_CONFIG is not read; set {FILE_VARIABLE}={}", file.display())))
        }
        None => Ok(()),
    }
}

#[async_trait::async_trait]
impl object_store::CredentialProvider for Credentials {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let failed =
            |error| object_store::Error::Generic { store: "GCS", source: format!("{ADVICE}: {}", cause(error)).into() };
        Ok(Arc::new(GcpCredential { bearer: self.token().await.map_err(failed)? }))
    }
}

/// The error with its sources, which hold the token server's answer.
pub fn cause(error: CredentialsError) -> String {
    format!("{:#}", anyhow::Error::from(error))
}
