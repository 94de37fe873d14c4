//! The connections to Bigtable, and what every call to it has in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, ensure};
use bigtable_data::google::bigtable::v2::bigtable_client::BigtableClient;
use engine::Backoff;
use gcp_auth::TokenProvider;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Response, Status};

use crate::cli::Job;
use crate::environment::{EMULATOR_VARIABLE, variable};

const SCOPES: [&str; 1] = ["https://www.googleapis.com/auth/cloud-platform"];
const STREAMS_PER_CONNECTION: usize = 4;
const WINDOW_BYTES: u32 = 2 << 20;
/// The emulator sends a whole row as one message.
pub(super) const MAX_MESSAGE_BYTES: usize = 512 << 20;

pub struct Service {
    /// `projects/P/instances/I`
    pub(super) instance: String,
    pub(super) app_profile: String,
    pub(super) admin: Channel,
    data: Vec<Channel>,
    turn: AtomicUsize,
    tokens: Option<Arc<dyn TokenProvider>>,
    pub(super) max_stall: Duration,
}

impl Service {
    pub async fn connect(Job { instance, storage, .. }: &Job) -> anyhow::Result<Service> {
        if instance.beam_jar_path.is_some() {
            tracing::info!("--beam-jar-path is not used: neither Java nor Dataflow is needed");
        }
        let (admin, data, tokens) = match variable(EMULATOR_VARIABLE) {
            Some(host) => {
                let emulator = Endpoint::from_shared(format!("http://{host}"))
                    .with_context(|| format!("{EMULATOR_VARIABLE} must be HOST:PORT"))?;
                (emulator.clone(), emulator, None)
            }
            None => {
                let tokens = gcp_auth::provider().await.context(
                    "found no Google credentials; set GOOGLE_APPLICATION_CREDENTIALS to a service account's key file",
                )?;
                let google = |url| {
                    let endpoint = Endpoint::from_static(url).http2_keep_alive_interval(Duration::from_secs(30));
                    endpoint.tls_config(ClientTlsConfig::new().with_native_roots())
                };
                let admin = google("https://bigtableadmin.googleapis.com")?;
                (admin, google("https://bigtable.googleapis.com")?, Some(tokens))
            }
        };
        let open = |endpoint: &Endpoint| {
            (endpoint.clone().connect_timeout(Duration::from_secs(10)))
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES * 4 * STREAMS_PER_CONNECTION as u32)
                .connect_lazy()
        };
        Ok(Service {
            instance: instance.name(),
            app_profile: instance.app_profile.clone().unwrap_or_default(),
            admin: open(&admin),
            data: (0..usize::from(storage.concurrency).div_ceil(STREAMS_PER_CONNECTION)).map(|_| open(&data)).collect(),
            turn: AtomicUsize::new(0),
            tokens,
            max_stall: storage.stall.max_stall,
        })
    }

    pub(super) fn table_name(&self, table: &str) -> String {
        format!("{}/tables/{table}", self.instance)
    }

    pub(super) fn channel(&self) -> Channel {
        self.data[self.turn.fetch_add(1, Relaxed) % self.data.len()].clone()
    }

    pub(super) fn data(&self) -> BigtableClient<Channel> {
        BigtableClient::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(super) async fn data_request<T>(&self, table: &str, message: T) -> Result<Request<T>, Status> {
        let route = format!("table_name={}&app_profile_id={}", self.table_name(table), self.app_profile);
        self.request(&route, message).await
    }

    /// Google's front end routes by a header that repeats the resource's name.
    pub(super) async fn request<T>(&self, route: &str, message: T) -> Result<Request<T>, Status> {
        let header = |text: String| text.parse().map_err(|_| Status::invalid_argument("a header is not plain text"));
        let mut request = Request::new(message);
        request.metadata_mut().insert("x-goog-request-params", header(route.replace('/', "%2F"))?);
        if let Some(tokens) = &self.tokens {
            let token = tokens.token(&SCOPES).await;
            let token = token.map_err(|error| Status::unavailable(format!("no access token: {error}")))?;
            let mut bearer = header(format!("Bearer {}", token.as_str()))?;
            bearer.set_sensitive(true);
            request.metadata_mut().insert("authorization", bearer);
        }
        Ok(request)
    }

    /// Repeats a call until it works, or fails for good.
    pub(super) async fn call<T, F>(&self, task: &str, attempt: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let backoff = Backoff::new(self.max_stall);
        let awaited = format!("Bigtable to {task}");
        let is_final =
            |error: &anyhow::Error| !error.downcast_ref().is_some_and(|Failed(status)| is_transient(status.code()));
        let attempt = || async { Ok(backoff.watch(&awaited, attempt()).await?.map_err(Failed)?.into_inner()) };
        backoff.retry(&awaited, is_final, attempt).await.map_err(|error| match error.is::<Failed>() {
            true => error.context(format!("Bigtable refused to {task}")),
            false => error,
        })
    }
}

/// A call's status, shown without its metadata.
#[derive(Debug, thiserror::Error)]
#[error("{:?}: {}", .0.code(), .0.message())]
pub struct Failed(pub Status);

/// Waits before another try, or gives the error if none can help.
pub(super) async fn back_off(backoff: &Backoff, task: &str, status: &Status) -> anyhow::Result<()> {
    let cause = format!("{:?}: {}", status.code(), status.message());
    ensure!(is_transient(status.code()), "Bigtable refused to {task} ({cause})");
    backoff.sleep(format!("Bigtable to {task} ({cause})")).await
}

pub(super) fn is_transient(code: Code) -> bool {
    matches!(code, Code::Unavailable | Code::DeadlineExceeded | Code::Aborted | Code::ResourceExhausted)
        // A broken connection or stream shows as one of these.
        || matches!(code, Code::Internal | Code::Unknown | Code::Cancelled)
}
