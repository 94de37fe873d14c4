//! A gRPC server that answers from a script, for what the emulator never does.

use std::sync::{Arc, Mutex};

use bytes::{BufMut, Bytes};
use prost::Message;
use tonic::Code;

/// Messages, and then the status.
pub struct Reply(pub Vec<Vec<u8>>, pub Code);

impl Reply {
    pub fn of(message: impl Message, code: Code) -> Reply {
        Reply(vec![message.encode_to_vec()], code)
    }
}

pub struct FakeBigtable {
    pub host: String,
    _runtime: tokio::runtime::Runtime,
}

impl FakeBigtable {
    /// The script gets each call's method and message.
    pub fn start(mut script: impl FnMut(&str, &[u8]) -> Reply + Send + 'static) -> FakeBigtable {
        FakeBigtable::with_login(move |_, method, message| script(method, message))
    }

    /// The script also gets each call's `authorization` header, first.
    pub fn with_login(script: impl FnMut(&str, &str, &[u8]) -> Reply + Send + 'static) -> FakeBigtable {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (host, script) = (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(script)));
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let script = Arc::clone(&script);
                tokio::spawn(async move {
                    let mut connection = h2::server::handshake(socket).await.unwrap();
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        tokio::spawn(answer(request, respond, Arc::clone(&script)));
                    }
                });
            }
        });
        FakeBigtable { host, _runtime: runtime }
    }
}

async fn answer(
    mut request: http::Request<h2::RecvStream>,
    mut respond: h2::server::SendResponse<Bytes>,
    script: Arc<Mutex<impl FnMut(&str, &str, &[u8]) -> Reply>>,
) -> Result<(), h2::Error> {
    let mut body = Vec::new();
    while let Some(data) = request.body_mut().data().await.transpose()? {
        request.body_mut().flow_control().release_capacity(data.len())?;
        body.extend_from_slice(&data);
    }
    let login = request.headers().get("authorization").map_or("", |header| header.to_str().unwrap());
    let method = request.uri().path().rsplit('/').next().unwrap();
    let Reply(messages, code) = script.lock().unwrap()(login, method, &body[5..]);
    let head = http::Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    let mut stream = respond.send_response(head, false)?;
    for message in messages {
        let mut frame = vec![0];
        frame.put_u32(message.len() as u32);
        frame.extend(message);
        stream.send_data(frame.into(), false)?;
    }
    stream.send_trailers([("grpc-status".parse().unwrap(), (code as i32).into())].into_iter().collect())
}
