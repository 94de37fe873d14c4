//! Pulsar's REST API.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::auth::{self, Credentials};
use super::error::plain_words;
use super::service_url::is_tls;
use super::stats::{InternalStats, Stats};
use super::topic_name::TopicName;

const MAX_REDIRECTS: usize = 10;
/// A broker with `strictAuthMethod=true` refuses a request that does not name its kind of login in this header.
const AUTH_METHOD_HEADER: &str = "X-Pulsar-Auth-Method-Name";
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Admin {
    pub urls: Vec<Url>,
    http: reqwest::Client,
    credentials: Arc<Credentials>,
    /// Whether we guessed this address, which may then not be Pulsar's at all.
    pub is_guess: bool,
}

/// An answer other than success.
#[derive(Debug, thiserror::Error)]
#[error("{reason} (HTTP {})", status.as_u16())]
pub struct HttpError {
    status: StatusCode,
    reason: String,
    /// Whether Pulsar gave the reason, which shows that it knew the path.
    is_explained: bool,
}

impl HttpError {
    pub fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<HttpError>().map(|error| error.status)
    }

    pub fn is_denial(error: &anyhow::Error) -> bool {
        HttpError::status_of(error).is_some_and(|status| matches!(status.as_u16(), 401 | 403))
    }

    /// Whether the resource does not exist, or this broker has it turned off.
    pub fn is_absence(error: &anyhow::Error) -> bool {
        HttpError::status_of(error).is_some_and(|status| matches!(status.as_u16(), 404 | 405))
    }

    /// Whether asking again would give the same answer.
    pub fn is_lasting(error: &anyhow::Error) -> bool {
        HttpError::status_of(error).is_some_and(|status| matches!(status.as_u16(), 401 | 403 | 404 | 405))
    }
}

/// Where a lookup found a topic's owner.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LookupData {
    pub broker_url: Option<String>,
    pub broker_url_tls: Option<String>,
    pub http_url: Option<String>,
    pub http_url_tls: Option<String>,
}

impl Admin {
    pub fn new(urls: Vec<Url>, http: reqwest::Client, credentials: Arc<Credentials>) -> Admin {
        Admin { urls, http, credentials, is_guess: false }
    }

    pub fn guessed(self) -> Admin {
        Admin { is_guess: true, ..self }
    }

    /// The same API on the broker that a lookup found.
    pub fn of_broker(&self, found: &LookupData) -> anyhow::Result<Admin> {
        let url = if is_tls(&self.urls[0]) { &found.http_url_tls } else { &found.http_url };
        Ok(Admin { urls: vec![url.as_deref().context("the broker has no web port")?.parse()?], ..self.clone() })
    }

    pub async fn ping(&self) -> anyhow::Result<()> {
        match self.get::<Value>(&["clusters"], "").await {
            Err(error) if HttpError::status_of(&error) == Some(StatusCode::UNAUTHORIZED) => {
                bail!(
                    "authentication with Pulsar at {} failed: {}",
                    self.urls[0],
                    auth::diagnose(&self.credentials.auth_data().await?)
                )
            }
            Err(error) if HttpError::status_of(&error).is_none() => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn lookup(&self, topic: &TopicName, listener: Option<&str>) -> anyhow::Result<LookupData> {
        let path: Vec<&str> = ["lookup", "v2", "topic"].into_iter().chain(topic.segments()).collect();
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(listener.map(|name| ("listenerName", name)))
            .finish();
        Ok(serde_json::from_slice(&self.call(Method::GET, &path, &query, "").await?)?)
    }

    /// Returns `None` if the topic does not exist. Older brokers answer zero for that too.
    pub async fn partitions(&self, topic: &TopicName) -> anyhow::Result<Option<u32>> {
        let metadata = unless_missing(self.get_of::<Value>(topic, "partitions", "").await)?;
        Ok(metadata.map(|metadata| metadata["partitions"].as_u64().unwrap_or(0) as u32))
    }

    pub async fn topics_in(&self, namespace: &str) -> anyhow::Result<Vec<String>> {
        let path: Vec<&str> = ["namespaces"].into_iter().chain(namespace.split('/')).chain(["topics"]).collect();
        self.get(&path, "").await
    }

    /// Returns `None` for a partition that does not exist. Each is asked by itself, because the combined call omits
    /// those that it cannot reach.
    pub async fn stats(&self, partitions: &[TopicName], with_age: bool) -> anyhow::Result<Vec<Option<Stats>>> {
        let query = format!("subscriptionBacklogSize=false&getEarliestTimeInBacklog={with_age}");
        each(partitions.len(), async |index| unless_missing(self.get_of(&partitions[index], "stats", &query).await))
            .await
    }

    pub async fn internal_stats(&self, partitions: &[TopicName]) -> anyhow::Result<Vec<InternalStats>> {
        each(partitions.len(), async |index| self.internal_stats_of(&partitions[index]).await).await
    }

    pub async fn internal_stats_of(&self, partition: &TopicName) -> anyhow::Result<InternalStats> {
        let stats: Option<InternalStats> = self.get_of(partition, "internalStats", "").await?;
        stats.context("the answer is not Pulsar's")
    }

    /// The settings in force on the broker that answers. Only a superuser may read them.
    pub async fn broker_settings(&self) -> anyhow::Result<BTreeMap<String, String>> {
        self.get(&["brokers", "configuration", "runtime"], "").await
    }

    /// The version of the broker that answers.
    pub async fn broker_version(&self) -> anyhow::Result<String> {
        Ok(self.get_text(&["brokers", "version"], "").await?.trim().trim_matches('"').to_owned())
    }

    /// The service URL of the cluster that topics migrate to, if one is set and the role may read it.
    pub async fn migration_url(&self) -> Option<String> {
        let cluster = self.broker_settings().await.ok()?.remove("clusterName")?;
        let policies: serde_json::Value = self.get(&["clusters", &cluster, "migrate"], "").await.ok()?;
        let url = |name| policies["migratedClusterUrl"][name].as_str().filter(|url| !url.is_empty());
        url("brokerServiceUrl").or(url("brokerServiceUrlTls")).map(str::to_owned)
    }

    /// Creates a topic without partitions.
    pub async fn create_topic(&self, topic: &TopicName) -> anyhow::Result<()> {
        self.put(topic, &[], "").await
    }

    /// Creates a subscription at the start of a topic or partition, unless it exists.
    pub async fn create_subscription(&self, partition: &TopicName, name: &str) -> anyhow::Result<()> {
        self.put(partition, &["subscription", name], r#"{"ledgerId":-1,"entryId":-1}"#).await
    }

    async fn put(&self, topic: &TopicName, resource: &[&str], body: &'static str) -> anyhow::Result<()> {
        let path: Vec<&str> =
            ["admin", "v2"].into_iter().chain(topic.segments()).chain(resource.iter().copied()).collect();
        match self.call(Method::PUT, &path, "", body).await {
            Err(error) if HttpError::status_of(&error) != Some(StatusCode::CONFLICT) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn get_of<T: DeserializeOwned + Default>(
        &self,
        topic: &TopicName,
        resource: &str,
        query: &str,
    ) -> anyhow::Result<T> {
        self.get(&topic.segments().chain([resource]).collect::<Vec<_>>(), query).await
    }

    /// A setting that is not set comes as an empty body, and is returned as the default.
    pub async fn get<T: DeserializeOwned + Default>(&self, path: &[&str], query: &str) -> anyhow::Result<T> {
        let body = self.get_text(path, query).await?;
        if body.is_empty() {
            Ok(T::default())
        } else {
            serde_json::from_str(&body).context("the answer is not Pulsar's")
        }
    }

    pub async fn get_text(&self, path: &[&str], query: &str) -> anyhow::Result<String> {
        Ok(String::from_utf8(self.call(Method::GET, &[&["admin", "v2"], path].concat(), query, "").await?)?)
    }

    /// A source connector's configuration as JSON, from the functions worker.
    pub async fn source_config(&self, name: [&str; 3]) -> anyhow::Result<Vec<u8>> {
        self.call(Method::GET, &[["admin", "v3", "sources"], name].concat(), "", "").await
    }

    async fn call(&self, method: Method, path: &[&str], query: &str, body: &'static str) -> anyhow::Result<Vec<u8>> {
        let mut failure = None;
        for base in &self.urls {
            let mut url = base.clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
            url.set_query(Some(query).filter(|query| !query.is_empty()));
            // Callers join many requests, whose futures would overflow the stack if they were not boxed.
            match Box::pin(self.follow(method.clone(), url, body)).await {
                Err(error) if !error.is::<HttpError>() => {
                    let is_other_protocol = error
                        .downcast_ref::<reqwest::Error>()
                        .is_some_and(|error| !error.is_connect() && !error.is_timeout());
                    let advice = if is_other_protocol {
                        " (a broker's binary port takes a URL that begins with pulsar://)"
                    } else {
                        ""
                    };
                    failure = Some(anyhow::anyhow!(
                        "cannot reach Pulsar's REST API at {base}: {}{advice}",
                        error.root_cause()
                    ));
                }
                answer => return answer,
            }
        }
        Err(failure.expect("an admin URL has a host"))
    }

    /// A broker redirects to the topic's owner, which needs the credentials too.
    async fn follow(&self, method: Method, mut url: Url, body: &'static str) -> anyhow::Result<Vec<u8>> {
        let auth_data = self.credentials.auth_data().await?;
        let authorization = auth_data.http_header();
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.http.request(method.clone(), url.clone());
            if method == Method::PUT {
                request = request.header(CONTENT_TYPE, "application/json").body(body);
            }
            if let Some(authorization) = &authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            if !matches!(*self.credentials, Credentials::None) {
                request = request.header(AUTH_METHOD_HEADER, auth_data.method);
            }
            let response = request.send().await?;
            let status = response.status();
            if let Some(location) = response.headers().get(LOCATION).filter(|_| status.is_redirection()) {
                let next = url.join(location.to_str()?)?;
                ensure!(is_tls(&next) || !is_tls(&url), "it redirects from HTTPS to {next}");
                url = next;
                continue;
            }
            let body = response.bytes().await?;
            if status.is_success() {
                return Ok(body.into());
            }
            let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
            let reason = reply["reason"].as_str().map(plain_words).filter(|reason| !reason.is_empty());
            let is_explained = reason.is_some();
            let reason = reason.unwrap_or_else(|| {
                format!("{} answers {}", self.urls[0], status.canonical_reason().unwrap_or_default())
            });
            return Err(HttpError { status, reason, is_explained }.into());
        }
        bail!("it redirects in a circle")
    }
}

fn unless_missing<T>(answer: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    let is_missing = |error: &HttpError| error.status == StatusCode::NOT_FOUND && error.is_explained;
    match answer {
        Err(error) if error.downcast_ref().is_some_and(is_missing) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Asks one question for each partition, several at a time.
pub async fn each<T, Reply>(count: usize, ask: impl FnMut(usize) -> Reply) -> anyhow::Result<Vec<T>>
where
    Reply: Future<Output = anyhow::Result<T>>,
{
    stream::iter(0..count).map(ask).buffered(REQUESTS_AT_ONCE).try_collect().await
}
