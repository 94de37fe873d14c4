//! The seam between the tables and the topics.

use std::sync::Arc;
use std::time::Instant;

use super::key::Unsendable;
use crate::pulsar::MessageTemplate;
use crate::table::Rows;

/// A kind of message. It gives the schema, the payload and the routing, so the code that sends knows nothing of tables.
pub trait Format: Send + Sync {
    fn template(&self) -> Arc<MessageTemplate>;

    /// Appends a message for each row to `out`, except for the rows whose indices it returns with the reason.
    /// `read_at` is when the reading of the rows began.
    fn encode(&self, rows: &Rows, read_at: Instant, out: &mut Vec<u8>) -> Vec<(usize, Unsendable)>;
}
