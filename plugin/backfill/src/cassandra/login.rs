//! Password login, to Cassandra's PasswordAuthenticator and to DSE's DseAuthenticator.

use async_trait::async_trait;
use engine::Failure;
use engine::secret::{self, ExposeSecret, SecretString};
use scylla::authentication::{AuthError, AuthenticatorProvider, AuthenticatorSession};

use super::options::CassandraOptions;

const DSE_AUTHENTICATOR: &str = "com.datastax.bdp.cassandra.auth.DseAuthenticator";

/// A user and a password, held as the SASL PLAIN message.
#[derive(Clone)]
pub struct Login(SecretString);

impl Login {
    /// Asks for the password if only the user is known.
    pub fn from_options(options: &CassandraOptions) -> anyhow::Result<Option<Login>> {
        let password = match &options.password_file {
            Some(path) => Some(secret::read(path, "--export-password-file")?),
            None => options.password.clone(),
        };
        let Some(user) = &options.username else {
            return password.map_or(Ok(None), |_| Err(Failure::usage("a Cassandra password needs --export-username")));
        };
        let password = match password {
            Some(password) => password,
            None => secret::ask(&format!("Cassandra password for {user}: "))?.ok_or_else(|| {
                Failure::usage(
                    "--export-username needs a password, and there is no terminal to ask on; \
                     use --export-password-file or CASSANDRA_CDC_EXPORT_PASSWORD",
                )
            })?,
        };
        let acting_as = options.driver.authorization_id.as_deref().unwrap_or_default();
        Ok(Some(Login(format!("{acting_as}\0{user}\0{}", password.expose_secret()).into())))
    }

    fn message(&self) -> Vec<u8> {
        self.0.expose_secret().into()
    }
}

#[async_trait]
impl AuthenticatorProvider for Login {
    async fn start_authentication_session(
        &self,
        authenticator: &str,
    ) -> Result<(Option<Vec<u8>>, Box<dyn AuthenticatorSession>), AuthError> {
        let first = if authenticator == DSE_AUTHENTICATOR { b"PLAIN".to_vec() } else { self.message() };
        Ok((Some(first), Box::new(self.clone())))
    }
}

#[async_trait]
impl AuthenticatorSession for Login {
    async fn evaluate_challenge(&mut self, challenge: Option<&[u8]>) -> Result<Option<Vec<u8>>, AuthError> {
        match challenge {
            Some(b"PLAIN-START") => Ok(Some(self.message())),
            _ => Err("the server asks for another kind of login than a password".into()),
        }
    }

    async fn success(&mut self, _: Option<&[u8]>) -> Result<(), AuthError> {
        Ok(())
    }
}
