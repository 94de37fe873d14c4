//! What keeps whole rows right while the table changes and the connector writes to the same topic.
//!
//! A row that is read, then changed and published by the connector, and then published by us, would stay stale for
//! good. So the `follower` reads the live events into a set of `changes`, and a row that changed near its reading gets a
//! repair event, which makes the connector write it once more. Until that is known, its key is in the `doubt_log`.

mod changes;
mod doubt_log;
mod follower;

pub use changes::{ChangeSet, Verdict};
pub use doubt_log::{DoubtLog, EventKeys, LogOwner, LogPosition};
pub use follower::{Follower, FollowerBroke};
