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
use pulsar::proto::{BaseCommand, CommandAuthResponse, CommandConnect, CommandPong, FeatureFlags, ServerError};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::auth::{self, Credentials};
use super::frame::{self, Frame};

/// The first to have schemas, their lookup and challenges; every supported broker has it.
const PROTOCOL_VERSION: i32 = 15;
const DEFAULT_MAX_MESSAGE_SIZE: usize = 5 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 128 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A broker's "no".
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct BrokerError {
    pub code: ServerError,
    message: String,
}

impl BrokerError {
    pub fn from_code(code: i32, message: &str) -> anyhow::Error {
        let code = ServerError::try_from(code).unwrap_or(ServerError::UnknownError);
        let advice = match code {
            ServerError::AuthorizationError => "; the role is not authorized: grant it the permission on this topic",
            ServerError::ProducerBlockedQuotaExceededError | ServerError::ProducerBlockedQuotaExceededException => {
                "; the topic's backlog quota is full"
            }
            _ => "",
        };
        BrokerError { code, message: format!("{}{advice}", message.trim_end_matches('.')) }.into()
    }

    pub fn code_of(error: &anyhow::Error) -> Option<ServerError> {
        error.downcast_ref::<BrokerError>().map(|refusal| refusal.code)
    }

    /// Whether trying again cannot help. A refused login can be mended while a run waits, by renewing the token's file.
    pub fn is_final(error: &anyhow::Error) -> bool {
        use ServerError::*;
        let is_final = |code| {
            matches!(
                code,
                AuthorizationError
                    | IncompatibleSchema
                    | InvalidTopicName
                    | NotAllowedError
                    | TopicNotFound
                    | TopicTerminatedError
            )
        };
        error.is::<engine::Failure>() || BrokerError::code_of(error).is_some_and(is_final)
    }
}

pub struct Connection {
    socket: Box<dyn Socket>,
    credentials: Arc<Credentials>,
    incoming: BytesMut,
    /// Frames to write. The first `written` bytes have been.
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
        let proof = credentials.auth_data().await?;
        let connect = CommandConnect {
            client_version: crate::CLIENT_NAME.into(),
            protocol_version: Some(PROTOCOL_VERSION),
            auth_method_name: Some(proof.method.into()),
            auth_data: Some(proof.data.expose_secret().into()),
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
        let connected = answer.map_err(|error| match BrokerError::code_of(&error) {
            Some(code @ ServerError::AuthenticationError) => {
                BrokerError::from_code(code.into(), &format!("authentication failed: {}", auth::diagnose(&proof)))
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

    /// The next frame that has arrived already. Upkeep is dealt with here, and a broker's error is returned as one.
    pub async fn next_frame(&mut self) -> anyhow::Result<Option<Frame>> {
        loop {
            let command = match frame::decode(&mut self.incoming)? {
                Some(Frame::Other(command)) => command,
                other => return Ok(other),
            };
            if let Some(error) = &command.error {
                return Err(BrokerError::from_code(error.error, &error.message));
            } else if let Some(error) = &command.send_error {
                return Err(BrokerError::from_code(error.error, &error.message));
            }
            match command.r#type() {
                Type::Ping => self.send(Type::Pong, |command| command.pong = Some(CommandPong {})),
                Type::AuthChallenge => self.renew_login().await?,
                Type::CloseProducer | Type::CloseConsumer => bail!("the broker let go of the topic"),
                _ => return Ok(Some(Frame::Other(command))),
            }
        }
    }

    async fn renew_login(&mut self) -> anyhow::Result<()> {
        let proof = self.credentials.auth_data().await?;
        let response = CommandAuthResponse {
            client_version: Some(crate::CLIENT_NAME.into()),
            response: Some(pulsar::proto::AuthData {
                auth_method_name: Some(proof.method.into()),
                auth_data: Some(proof.data.expose_secret().into()),
            }),
            protocol_version: Some(PROTOCOL_VERSION),
        };
        self.send(Type::AuthResponse, |command| command.auth_response = Some(response));
        Ok(())
    }

    /// Writes and reads until something has arrived, or `outgoing` has just run empty. Safe to cancel.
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
        .context("the connection broke")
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
