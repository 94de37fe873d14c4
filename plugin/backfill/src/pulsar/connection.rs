//! One connection to a broker: framing, keep-alive and the renewal of credentials.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use bytes::BytesMut;
use engine::secret::ExposeSecret;
use pulsar::proto::base_command::Type;
use pulsar::proto::{BaseCommand, CommandAuthResponse, CommandConnect, CommandPong, FeatureFlags};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::auth::{self, Credentials};
use super::error::{BrokerError, BrokerErrorKind};
use super::frame::{self, Frame};

/// A broker tells only clients of this version or later where a topic has migrated. Older brokers accept it too.
const PROTOCOL_VERSION: i32 = 20;
pub const DEFAULT_MAX_MESSAGE_SIZE: usize = 5 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 128 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Debug, thiserror::Error)]
#[error("the connection broke")]
pub struct ConnectionBroke;

pub struct Connection {
    socket: Box<dyn Socket>,
    credentials: Arc<Credentials>,
    incoming: BytesMut,
    /// The frames to write, of which the first `written` bytes are written already.
    pub outgoing: Vec<u8>,
    written: usize,
    pub max_message_size: usize,
}

impl Connection {
    /// Logs in. `behind_proxy` is the broker that a Pulsar proxy is to connect us to.
    pub async fn start(
        socket: Box<dyn Socket>,
        credentials: Arc<Credentials>,
        behind_proxy: Option<String>,
    ) -> anyhow::Result<Connection> {
        let auth_data = credentials.auth_data().await?;
        let connect = CommandConnect {
            client_version: crate::CLIENT_NAME.into(),
            protocol_version: Some(PROTOCOL_VERSION),
            auth_method_name: Some(auth_data.method.into()),
            auth_data: Some(auth_data.data.expose_secret().into()),
            proxy_to_broker_url: behind_proxy,
            feature_flags: Some(FeatureFlags { supports_auth_refresh: Some(true), ..FeatureFlags::default() }),
            ..CommandConnect::default()
        };
        let (incoming, outgoing) = (BytesMut::new(), Vec::new());
        let mut connection = Connection {
            socket,
            credentials,
            incoming,
            outgoing,
            written: 0,
            max_message_size: DEFAULT_MAX_MESSAGE_SIZE,
        };
        let answer =
            connection.ask(Type::Connect, |command| command.connect = Some(connect), |answer| answer.connected).await;
        let connected = answer.map_err(|error| match BrokerError::kind_of(&error) {
            Some(kind @ BrokerErrorKind::Authentication) => {
                BrokerError::new(kind, format!("authentication failed: {}", auth::diagnose(&auth_data))).into()
            }
            _ => error,
        })?;
        connection.max_message_size = connected.max_message_size.map_or(DEFAULT_MAX_MESSAGE_SIZE, |size| size as usize);
        Ok(connection)
    }

    pub fn send(&mut self, kind: Type, fill: impl FnOnce(&mut BaseCommand)) {
        frame::encode(kind, fill, &mut self.outgoing);
    }

    /// Sends a command and waits for the answer that `pick` finds. Only one is ever outstanding, so ids do not matter.
    pub async fn ask<T>(
        &mut self,
        kind: Type,
        fill: impl FnOnce(&mut BaseCommand),
        pick: impl Fn(BaseCommand) -> Option<T>,
    ) -> anyhow::Result<T> {
        self.send(kind, fill);
        let answer = async {
            loop {
                match self.next_frame().await? {
                    Some(Frame::Other(command)) => {
                        if let Some(answer) = pick(*command) {
                            return Ok(answer);
                        }
                    }
                    Some(_) => {}
                    None => self.exchange().await?,
                }
            }
        };
        tokio::time::timeout(ANSWER_TIMEOUT, answer).await.map_err(|_| anyhow!("the broker does not answer"))?
    }

    /// The next frame that has arrived already. Pings and challenges are answered here, and a broker's error becomes ours.
    pub async fn next_frame(&mut self) -> anyhow::Result<Option<Frame>> {
        loop {
            let command = match frame::decode(&mut self.incoming)? {
                Some(Frame::Other(command)) => command,
                Some(Frame::TopicMigrated(url)) => return Err(BrokerError::migrated(&url)),
                other => return Ok(other),
            };
            if let Some(error) = &command.error {
                return Err(BrokerError::from_reply(error.error, &error.message));
            } else if let Some(error) = &command.send_error {
                return Err(BrokerError::from_reply(error.error, &error.message));
            }
            match command.r#type() {
                Type::Ping => self.send(Type::Pong, |command| command.pong = Some(CommandPong {})),
                Type::AuthChallenge => self.renew_login().await?,
                kind @ (Type::CloseProducer | Type::CloseConsumer) => {
                    bail!("the broker sent {kind:?}, as it does when a topic is unloaded or its backlog quota is full")
                }
                _ => return Ok(Some(Frame::Other(command))),
            }
        }
    }

    async fn renew_login(&mut self) -> anyhow::Result<()> {
        let auth_data = self.credentials.auth_data().await?;
        let response = CommandAuthResponse {
            client_version: Some(crate::CLIENT_NAME.into()),
            response: Some(pulsar::proto::AuthData {
                auth_method_name: Some(auth_data.method.into()),
                auth_data: Some(auth_data.data.expose_secret().into()),
            }),
            protocol_version: Some(PROTOCOL_VERSION),
        };
        self.send(Type::AuthResponse, |command| command.auth_response = Some(response));
        Ok(())
    }

    /// Writes and reads until something has arrived, or `outgoing` has just run empty. It is safe to cancel.
    pub async fn exchange(&mut self) -> anyhow::Result<()> {
        // A broker says why before it hangs up, so a failed write must not hide what can still be read.
        poll_fn(|context| {
            let drained = self.write(context);
            self.incoming.reserve(READ_BYTES);
            match pin!(self.socket.read_buf(&mut self.incoming)).poll(context) {
                Poll::Ready(Ok(0)) => Poll::Ready(Err(io::Error::other("closed by the other end"))),
                Poll::Ready(read) => Poll::Ready(read.map(drop)),
                Poll::Pending if matches!(drained, Ok(false)) => Poll::Pending,
                Poll::Pending => Poll::Ready(drained.map(drop)),
            }
        })
        .await
        .context(ConnectionBroke)
    }

    /// Returns whether this call emptied `outgoing`.
    fn write(&mut self, context: &mut Context<'_>) -> io::Result<bool> {
        while self.written < self.outgoing.len() {
            match Pin::new(&mut self.socket).poll_write(context, &self.outgoing[self.written..])? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(count) => self.written += count,
                Poll::Pending => return Ok(false),
            }
        }
        if Pin::new(&mut self.socket).poll_flush(context)?.is_pending() {
            return Ok(false);
        }
        self.outgoing.clear();
        Ok(std::mem::take(&mut self.written) > 0)
    }
}
