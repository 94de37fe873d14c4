//! What a run records so that the next one can go on from there. docs/reliability.md describes the stored form.

mod buckets;
mod state;

pub use buckets::{AcknowledgedBuckets, BUCKETS, bucket_of};
pub use state::{Identity, Input, Invocation, LoadLimits, Origin, Pending, Shares, Stage, State, TopicIdentity};
