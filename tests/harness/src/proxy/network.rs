//! A stand-in for the network between a client and both servers, which delays every byte by the same time.
//!
//! [`Fault::Delay`](super::Fault::Delay) holds up all frames behind the one that it delays. Here many bytes are on their
//! way at once, as on a wire, so a client that keeps enough requests in flight loses no throughput.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::{Protocol, pulsar};
use crate::{Cassandra, Pulsar, free_port};

const CHUNK_BYTES: usize = 256 << 10;
/// At 20 ms of round trip, this allows 100,000 reads a second on each connection.
const CHUNKS_IN_FLIGHT: usize = 1024;

/// Closes its ports when dropped.
pub struct Network {
    cassandra: Link,
    pulsar: Link,
    admin: Link,
}

impl Network {
    /// Lookups in Pulsar's binary protocol name this network as the topic's broker; those over REST name the broker.
    pub fn new(cassandra: &Cassandra, pulsar: &Pulsar, round_trip: Duration) -> Self {
        assert_eq!(cassandra.addresses().len(), 1, "a client would reach the other nodes without the delay");
        let admin = pulsar.admin_url().trim_start_matches("http://").parse().expect("the URL holds an address");
        Self {
            cassandra: Link::open(cassandra.address(), round_trip, Answers::Unchanged),
            pulsar: Link::open(pulsar.address(), round_trip, Answers::WithLookupsRewritten),
            admin: Link::open(admin, round_trip, Answers::Unchanged),
        }
    }

    pub fn cassandra_address(&self) -> SocketAddr {
        self.cassandra.address
    }

    pub fn service_url(&self) -> String {
        format!("pulsar://{}", self.pulsar.address)
    }

    pub fn admin_url(&self) -> String {
        format!("http://{}", self.admin.address)
    }

    /// The bytes so far to and from Cassandra. They show that a client did not go around the network.
    pub fn cassandra_bytes(&self) -> u64 {
        self.cassandra.bytes.load(Relaxed)
    }

    /// The bytes so far to and from the broker's binary port.
    pub fn pulsar_bytes(&self) -> u64 {
        self.pulsar.bytes.load(Relaxed)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Answers {
    Unchanged,
    WithLookupsRewritten,
}

/// The way to one port of a server.
struct Link {
    address: SocketAddr,
    bytes: Arc<AtomicU64>,
    is_closed: Arc<AtomicBool>,
}

impl Link {
    fn open(server: SocketAddr, round_trip: Duration, answers: Answers) -> Self {
        let address = SocketAddr::new(server.ip(), free_port());
        let listener = TcpListener::bind(address).expect("the port was free");
        let link = Self { address, bytes: Arc::default(), is_closed: Arc::default() };
        let (wire, is_closed) = (Wire { delay: round_trip / 2, bytes: link.bytes.clone() }, link.is_closed.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !is_closed.load(Relaxed)) {
                let lookups = (answers == Answers::WithLookupsRewritten)
                    .then(|| pulsar::Binary { proxy_url: format!("pulsar://{address}"), max_message_size: None });
                let wire = wire.clone();
                thread::spawn(move || {
                    // On a real network, TCP's handshake takes this long.
                    thread::sleep(round_trip);
                    // While the server is down, the client's connection is simply closed.
                    let _ = wire.connect(&client, server, lookups);
                });
            }
        });
        link
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.is_closed.store(true, Relaxed);
        // Wakes the thread that waits in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

#[derive(Clone)]
struct Wire {
    /// Of each direction.
    delay: Duration,
    bytes: Arc<AtomicU64>,
}

impl Wire {
    /// Returns when both sides have closed.
    fn connect(&self, client: &TcpStream, server: SocketAddr, lookups: Option<pulsar::Binary>) -> io::Result<()> {
        let server = &TcpStream::connect(server)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        thread::scope(|scope| {
            scope.spawn(|| self.carry(client, server, None));
            self.carry(server, client, lookups.as_ref());
        });
        Ok(())
    }

    /// One thread reads and notes the time, so that the other's sleep does not add to the delay of later bytes.
    fn carry(&self, from: &TcpStream, mut to: &TcpStream, lookups: Option<&pulsar::Binary>) {
        let (queue, chunks) = mpsc::sync_channel::<(Instant, Vec<u8>)>(CHUNKS_IN_FLIGHT);
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut source = BufReader::with_capacity(CHUNK_BYTES, from);
                while let Ok(chunk) = read_chunk(&mut source, lookups) {
                    self.bytes.fetch_add(chunk.len() as u64, Relaxed);
                    if chunk.is_empty() || queue.send((Instant::now() + self.delay, chunk)).is_err() {
                        break;
                    }
                }
            });
            for (due, chunk) in chunks {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if to.write_all(&chunk).is_err() {
                    let _ = from.shutdown(Shutdown::Both);
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });
    }
}

/// Returns what has arrived, which is nothing at the end of the stream. With `lookups`, that is whole frames.
fn read_chunk(source: &mut BufReader<&TcpStream>, lookups: Option<&pulsar::Binary>) -> io::Result<Vec<u8>> {
    let Some(protocol) = lookups else {
        let chunk = source.fill_buf()?.to_vec();
        source.consume(chunk.len());
        return Ok(chunk);
    };
    let mut chunk = Vec::new();
    while chunk.is_empty() || (!source.buffer().is_empty() && chunk.len() < CHUNK_BYTES) {
        let mut frame = protocol.read(source)?;
        protocol.inspect(&mut frame, false);
        chunk.append(&mut frame);
    }
    Ok(chunk)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn bytes_come_back_after_a_round_trip_and_do_not_wait_for_each_other() {
        const ROUND_TRIP: Duration = Duration::from_millis(400);
        let echo = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let link = Link::open(echo.local_addr().unwrap(), ROUND_TRIP, Answers::Unchanged);
        thread::spawn(move || {
            let (socket, _) = echo.accept().unwrap();
            io::copy(&mut &socket, &mut &socket).unwrap();
        });
        let mut client = TcpStream::connect(link.address).unwrap();
        client.set_nodelay(true).unwrap();
        client.write_all(b"?").unwrap();
        client.read_exact(&mut [0]).unwrap();

        let (started, sent) = (Instant::now(), Vec::from_iter(0..50));
        for byte in &sent {
            client.write_all(&[*byte]).unwrap();
            thread::sleep(Duration::from_millis(2));
        }
        client.shutdown(Shutdown::Write).unwrap();
        let mut received = Vec::new();
        client.read_to_end(&mut received).unwrap();
        assert_eq!((received, link.bytes.load(Relaxed)), (sent, 102));
        // One after the other, the bytes would take 25 round trips.
        assert!((ROUND_TRIP..ROUND_TRIP * 10).contains(&started.elapsed()), "{:?}", started.elapsed());
    }
}
