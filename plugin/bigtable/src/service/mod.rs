//! Bigtable's gRPC interface.

mod admin;
mod merge;
mod scan;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, ensure};
use bigtable_data::google::bigtable::v2::bigtable_client::BigtableClient;
use engine::Backoff;
use gcp_auth::TokenProvider;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Response, Status};

pub use scan::Scan;
pub use write::Batch;

use crate::cli::Job;

pub const EMULATOR_VARIABLE: &str = "BIGTABLE_EMULATOR_HOST";
const SCOPES: [&str; 1] = ["https://www.googleapis.com/auth/cloud-platform"];
const STREAMS_PER_CONNECTION: usize = 4;
const WINDOW_BYTES: u32 = 2 << 20;
/// The emulator sends a whole row as one message.
const MAX_MESSAGE_BYTES: usize = 512 << 20;

pub struct Service {
    /// `projects/P/instances/I`
    instance: String,
    app_profile: String,
    admin: Channel,
    data: Vec<Channel>,
    turn: AtomicUsize,
    tokens: Option<Arc<dyn TokenProvider>>,
    max_stall: Duration,
}

impl Service {
    pub async fn connect(Job { instance, storage, .. }: &Job) -> anyhow::Result<Service> {
        if instance.beam_jar_path.is_some() {
            tracing::info!("--beam-jar-path is not used: neither Java nor Dataflow is needed");
        }
        let (admin, data, tokens) = match crate::variable(EMULATOR_VARIABLE) {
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

    fn table_name(&self, table: &str) -> String {
        format!("{}/tables/{table}", self.instance)
    }

    fn channel(&self) -> Channel {
        self.data[self.turn.fetch_add(1, Relaxed) % self.data.len()].clone()
    }

    fn data(&self) -> BigtableClient<Channel> {
        BigtableClient::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    async fn data_request<T>(&self, table: &str, message: T) -> Result<Request<T>, Status> {
        let route = format!("table_name={}&app_profile_id={}", self.table_name(table), self.app_profile);
        self.request(&route, message).await
    }

    /// Google's front end routes by a header that repeats the resource's name.
    async fn request<T>(&self, route: &str, message: T) -> Result<Request<T>, Status> {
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
    async fn call<T, F>(&self, task: &str, attempt: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let backoff = Backoff::new(self.max_stall);
        loop {
            match backoff.watch(format!("Bigtable to {task}"), attempt()).await? {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => back_off(&backoff, task, &status).await?,
            }
        }
    }
}

/// Waits before another try, or gives the error if none can help.
async fn back_off(backoff: &Backoff, task: &str, status: &Status) -> anyhow::Result<()> {
    let cause = format!("{:?}: {}", status.code(), status.message());
    ensure!(may_pass(status.code()), "Bigtable refused to {task} ({cause})");
    backoff.sleep(format!("Bigtable to {task} ({cause})")).await
}

fn may_pass(code: Code) -> bool {
    matches!(code, Code::Unavailable | Code::DeadlineExceeded | Code::Aborted | Code::ResourceExhausted)
        // A broken connection or stream shows as one of these.
        || matches!(code, Code::Internal | Code::Unknown | Code::Cancelled)
}
