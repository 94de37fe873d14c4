//! The faults of a chaos run, and the order in which they strike.

use fastrand::Rng;
use harness::Pulsar;
use harness::pulsar::topic_path;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    ClientKill,
    NodeKill,
    BrokerKill,
    TopicUnload,
    /// One partition's unread events expire.
    Expiry,
    /// One partition's subscription is deleted, and created again at the latest position.
    LostSubscription,
}

use Fault::*;

const DECK: [Fault; 8] =
    [ClientKill, ClientKill, ClientKill, ClientKill, TopicUnload, TopicUnload, NodeKill, BrokerKill];
const LOSSES: [Fault; 2] = [Expiry, LostSubscription];

/// Deals faults from shuffled decks, so that even a short run meets every kind.
pub struct Dealer {
    random: Rng,
    deck: Vec<Fault>,
}

impl Dealer {
    /// A loss makes a backfill start over, which would hide what earlier faults did. So only the first deck has losses.
    pub fn new(mut random: Rng, with_losses: bool) -> Dealer {
        let mut deck: Vec<Fault> = DECK.into_iter().chain(LOSSES.into_iter().filter(|_| with_losses)).collect();
        random.shuffle(&mut deck);
        Dealer { random, deck }
    }

    pub fn deal(&mut self) -> Fault {
        if self.deck.is_empty() {
            self.deck = DECK.into();
            self.random.shuffle(&mut self.deck);
        }
        self.deck.pop().expect("the deck was just filled")
    }

    /// Keeps a fault that could not strike for the next turn.
    pub fn take_back(&mut self, fault: Fault) {
        self.deck.push(fault);
    }
}

/// Each of these returns whether the broker did as it was told.
pub fn unload(pulsar: &Pulsar, topic: &str) -> bool {
    pulsar.admin().request("PUT", &format!("{}/unload", topic_path(topic)), &Value::Null).is_ok()
}

pub fn expire(pulsar: &Pulsar, partition: &str) -> bool {
    let path = format!("{}/subscription/connector/expireMessages/1", topic_path(partition));
    pulsar.admin().request("POST", &path, &Value::Null).is_ok()
}

pub fn lose_subscription(pulsar: &Pulsar, partition: &str) -> bool {
    let path = format!("{}/subscription/connector?force=true", topic_path(partition));
    let is_deleted = pulsar.admin().request("DELETE", &path, &Value::Null).is_ok();
    if is_deleted {
        pulsar.admin().create_subscription(partition, "connector");
    }
    is_deleted
}
