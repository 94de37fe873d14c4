//! Clients that do next to nothing, to show what the servers allow. They share no code with the product.

pub mod cassandra;
pub mod changes;
pub mod pulsar;
pub mod rows;

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const BUFFER_BYTES: usize = 256 << 10;

/// A socket that writes out what it has gathered only when it has to wait for an answer.
struct Link {
    input: BufReader<TcpStream>,
    output: BufWriter<TcpStream>,
    taken: Vec<u8>,
}

impl Link {
    fn open(address: &str) -> io::Result<Link> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let input = BufReader::with_capacity(BUFFER_BYTES, socket.try_clone()?);
        Ok(Link { input, output: BufWriter::with_capacity(BUFFER_BYTES, socket), taken: Vec::new() })
    }

    fn put(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        parts.iter().try_for_each(|part| self.output.write_all(part))
    }

    fn take(&mut self, length: usize) -> io::Result<&[u8]> {
        if self.input.buffer().len() < length {
            self.output.flush()?;
        }
        self.taken.resize(length, 0);
        self.input.read_exact(&mut self.taken)?;
        Ok(&self.taken)
    }
}

fn length_of(bytes: &[u8]) -> [u8; 4] {
    (bytes.len() as u32).to_be_bytes()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&length_of(bytes), bytes].concat()
}

fn int_at(bytes: &[u8], at: usize) -> usize {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]) as usize
}
