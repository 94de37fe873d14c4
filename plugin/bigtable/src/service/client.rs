//! The connections to Bigtable, and what every call to it has in common.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bigtable_data::google::bigtable::v2::bigtable_client::BigtableClient;
use engine::Backoff;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Response, Status};

use crate::cli::Job;
use crate::credentials::{self, Credentials};
use crate::environment::{EMULATOR_VARIABLE, endpoint, variable};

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
    /// The emulator needs none.
    credentials: Option<Credentials>,
    pub(super) max_stall: Duration,
}

impl Service {
    pub async fn connect(Job { instance, storage, .. }: &Job) -> anyhow::Result<Service> {
        if instance.beam_jar_path.is_some() {
            tracing::info!("--beam-jar-path is not used: neither Java nor Dataflow is needed");
        }
        let (admin, data, credentials) = match variable(EMULATOR_VARIABLE) {
            Some(host) => {
                let emulator = Endpoint::from_shared(format!("http://{host}"))
                    .with_context(|| format!("{EMULATOR_VARIABLE} must be HOST:PORT"))?;
                (emulator.clone(), emulator, None)
            }
            None => {
                let google = |name, default| {
                    let endpoint = Endpoint::from_shared(endpoint(name, default)?).context(name)?;
                    let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(30));
                    anyhow::Ok(endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?)
                };
                let admin = google("BIGTABLE_BACKUP_ADMIN_ENDPOINT", "https://bigtableadmin.googleapis.com")?;
                let data = google("BIGTABLE_BACKUP_DATA_ENDPOINT", "https://bigtable.googleapis.com")?;
                let credentials = Credentials::find()?;
                // Where there are no credentials at all, waiting for --max-stall would not help.
                credentials.token().await.context(credentials::ADVICE)?;
                (admin, data, Some(credentials))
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
            credentials,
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
        if let Some(credentials) = &self.credentials {
            let token = credentials.token().await.map_err(|error| {
                let code = if error.is_transient() { Code::Unavailable } else { Code::Unauthenticated };
                Status::new(code, format!("there is no access token: {}", credentials::cause(error)))
            })?;
            let mut bearer = header(format!("Bearer {token}"))?;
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
            |error: &anyhow::Error| !error.downcast_ref().is_some_and(|Failed(status)| self.prepare_retry(status));
        let attempt = || async { Ok(backoff.watch(&awaited, attempt()).await?.map_err(Failed)?.into_inner()) };
        backoff.retry(&awaited, is_final, attempt).await.map_err(|error| match error.is::<Failed>() {
            true => error.context(format!("Bigtable refused to {task}")),
            false => error,
        })
    }

    /// Waits before another try, or gives the error if none can help.
    pub(super) async fn back_off(&self, backoff: &Backoff, task: &str, status: Status) -> anyhow::Result<()> {
        let (may_retry, cause) = (self.prepare_retry(&status), Failed(status));
        ensure!(may_retry, anyhow!(cause).context(format!("Bigtable refused to {task}")));
        backoff.sleep(format!("Bigtable to {task}: {cause}")).await
    }

    /// Returns whether another try can help. If the token was refused, that try gets a new one.
    fn prepare_retry(&self, status: &Status) -> bool {
        match (&self.credentials, status.code()) {
            (Some(credentials), Code::Unauthenticated) => credentials.renew(),
            (_, code) => is_transient(code),
        }
    }
}

/// A call's status, shown without its metadata.
#[derive(Debug, thiserror::Error)]
#[error("{:?}: {}", .0.code(), .0.message())]
pub struct Failed(pub Status);

pub(super) fn is_transient(code: Code) -> bool {
    matches!(code, Code::Unavailable | Code::DeadlineExceeded | Code::Aborted | Code::ResourceExhausted)
        // A broken connection or stream shows as one of these.
        || matches!(code, Code::Internal | Code::Unknown | Code::Cancelled)
}
