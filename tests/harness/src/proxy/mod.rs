//! A proxy before a real server that delays, drops, cuts or forges whole frames, by rules that change while it runs.
//!
//! ```text
//! let proxy = Proxy::pulsar(Pulsar::shared());
//! let lost = proxy.add(Rule::pulsar(pulsar::SEND_RECEIPT, Fault::Drop).after(100).times(1));
//! // ...run a client against proxy.service_url()...
//! assert_eq!(lost.count(), 1);
//! ```

pub mod cql;
mod network;
pub mod pulsar;
mod rule;

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;

pub use network::Network;
pub use rule::{Fault, Fired, Frame, Rule};

use crate::{Cassandra, Pulsar, free_port};

/// What the proxy must know of a protocol. One value serves one connection.
trait Protocol: Send + Sync {
    fn read(&self, from: &mut dyn Read) -> io::Result<Vec<u8>>;

    /// Tells what a frame is, and rewrites whatever would lead the client around the proxy.
    fn inspect(&self, bytes: &mut Vec<u8>, from_client: bool) -> Frame;

    /// The frame that the client gets instead of the real answer. `None` if the fault does not fit the frame.
    fn forge(&self, fault: &Fault, frame: &Frame, bytes: &[u8]) -> Option<Vec<u8>>;
}

#[derive(Default)]
struct State {
    rules: Mutex<Vec<Rule>>,
    connections: Mutex<Vec<Weak<Connection>>>,
    accepted: AtomicUsize,
    refusing: AtomicBool,
    closed: AtomicBool,
}

/// Closes its ports and connections when dropped.
pub struct Proxy {
    addresses: Vec<SocketAddr>,
    state: Arc<State>,
}

impl Proxy {
    /// Listens on each node's own IP address, all on one port: a driver expects peers on its contact point's port.
    pub fn cql(cassandra: &Cassandra) -> Self {
        let statements = cql::Statements::default();
        Self::start(&cassandra.addresses(), move |_| Box::new(cql::Cql::new(statements.clone())))
    }

    /// Lookups through it name the proxy as the topic's broker.
    pub fn pulsar(pulsar: &Pulsar) -> Self {
        Self::pulsar_announcing(pulsar, None)
    }

    /// With a size, the proxy announces that as the broker's `maxMessageSize`, which keeps a client's batches small.
    pub fn pulsar_announcing(pulsar: &Pulsar, max_message_size: Option<u64>) -> Self {
        Self::start(&[pulsar.address()], move |address| {
            Box::new(pulsar::Binary { proxy_url: format!("pulsar://{address}"), max_message_size })
        })
    }

    fn start(
        servers: &[SocketAddr],
        protocol: impl Fn(SocketAddr) -> Box<dyn Protocol> + Clone + Send + 'static,
    ) -> Self {
        let port = free_port();
        let addresses: Vec<_> = servers.iter().map(|server| SocketAddr::new(server.ip(), port)).collect();
        let state = Arc::<State>::default();
        for (&address, &server) in addresses.iter().zip(servers) {
            let listener = TcpListener::bind(address).expect("the port was free");
            let (state, protocol) = (state.clone(), protocol.clone());
            thread::spawn(move || {
                for client in listener.incoming().flatten().take_while(|_| !state.closed.load(SeqCst)) {
                    state.accepted.fetch_add(1, SeqCst);
                    if !state.refusing.load(SeqCst) {
                        // While the server is down, the client's connection is simply closed.
                        let _ = Connection::open(client, server, protocol(address), &state);
                    }
                }
            });
        }
        Self { addresses, state }
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub fn service_url(&self) -> String {
        format!("pulsar://{}", self.address())
    }

    /// Of the rules that match a frame, the one added first fires.
    pub fn add(&self, rule: Rule) -> Fired {
        let fired = rule.fired();
        lock(&self.state.rules).push(rule);
        fired
    }

    pub fn clear_rules(&self) {
        lock(&self.state.rules).clear();
    }

    /// Closes every open connection.
    pub fn cut_all(&self) {
        lock(&self.state.connections)
            .drain(..)
            .filter_map(|connection| connection.upgrade())
            .for_each(|open| open.cut());
    }

    /// Whether to close new connections at once.
    pub fn refuse(&self, refusing: bool) {
        self.state.refusing.store(refusing, SeqCst);
    }

    /// How many connections clients have opened so far.
    pub fn connections(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        // Wakes the threads that wait in `accept`.
        self.addresses.iter().for_each(|address| drop(TcpStream::connect(address)));
        self.cut_all();
    }
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    /// Held while writing to the client, which both directions' threads do.
    client_writes: Mutex<()>,
    silent: AtomicBool,
    protocol: Box<dyn Protocol>,
}

impl Connection {
    fn open(client: TcpStream, server: SocketAddr, protocol: Box<dyn Protocol>, state: &Arc<State>) -> io::Result<()> {
        let server = TcpStream::connect(server)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let connection =
            Arc::new(Self { client, server, client_writes: Mutex::new(()), silent: false.into(), protocol });
        lock(&state.connections).push(Arc::downgrade(&connection));
        for from_client in [true, false] {
            let (connection, state) = (connection.clone(), state.clone());
            thread::spawn(move || {
                let _ = connection.relay(from_client, &state);
                // A black hole hides even the other side's close.
                if !connection.silent.load(SeqCst) {
                    connection.cut();
                }
            });
        }
        Ok(())
    }

    fn relay(&self, from_client: bool, state: &State) -> io::Result<()> {
        let mut source = BufReader::new(if from_client { &self.client } else { &self.server });
        loop {
            let mut bytes = self.protocol.read(&mut source)?;
            if self.silent.load(SeqCst) {
                continue;
            }
            let frame = self.protocol.inspect(&mut bytes, from_client);
            let fault = lock(&state.rules).iter_mut().find_map(|rule| rule.fire(&frame));
            match fault.unwrap_or(Fault::Pass) {
                Fault::Pass => self.send(!from_client, &bytes)?,
                Fault::Delay(delay) => {
                    thread::sleep(delay);
                    self.send(!from_client, &bytes)?;
                }
                Fault::Drop => {}
                Fault::BlackHole => self.silent.store(true, SeqCst),
                Fault::Cut => return Ok(()),
                forged => {
                    let answer = self.protocol.forge(&forged, &frame, &bytes);
                    self.send(true, &answer.unwrap_or_else(|| panic!("{forged:?} does not fit {frame:?}")))?;
                }
            }
        }
    }

    fn send(&self, to_client: bool, bytes: &[u8]) -> io::Result<()> {
        let _turn = to_client.then(|| lock(&self.client_writes));
        (if to_client { &self.client } else { &self.server }).write_all(bytes)
    }

    fn cut(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}

/// Reads a frame whose header of `size` bytes ends in the length of the rest.
fn read_framed(from: &mut dyn Read, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    from.read_exact(&mut bytes)?;
    let length = u32::from_be_bytes(*bytes.last_chunk().expect("a header holds a length"));
    bytes.resize(size + length as usize, 0);
    from.read_exact(&mut bytes[size..])?;
    Ok(bytes)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no rule has panicked")
}
