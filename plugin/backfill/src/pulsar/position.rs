//! Places in a partition.

use pulsar::proto::MessageIdData;
use serde::{Deserialize, Serialize};

/// An entry of a BookKeeper ledger. The entry -1 stands for the place before a ledger's first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Position {
    pub ledger: i64,
    pub entry: i64,
}

impl Position {
    pub const EARLIEST: Position = Position { ledger: -1, entry: -1 };
}

/// Ids are unsigned on the wire, where -1 travels as the largest number.
impl From<&MessageIdData> for Position {
    fn from(id: &MessageIdData) -> Position {
        Position { ledger: id.ledger_id as i64, entry: id.entry_id as i64 }
    }
}

impl From<Position> for MessageIdData {
    fn from(position: Position) -> MessageIdData {
        MessageIdData { ledger_id: position.ledger as u64, entry_id: position.entry as u64, ..Default::default() }
    }
}

impl TryFrom<String> for Position {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Position, Self::Error> {
        text.split_once(':')
            .and_then(|(ledger, entry)| Some(Position { ledger: ledger.parse().ok()?, entry: entry.parse().ok()? }))
            .ok_or("expected a position as LEDGER:ENTRY")
    }
}

impl From<Position> for String {
    fn from(position: Position) -> String {
        format!("{}:{}", position.ledger, position.entry)
    }
}
