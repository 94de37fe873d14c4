//! Looks out for lost messages on a run's topics, and gives the journal what it must know of them.

use std::sync::Arc;

use futures::future::OptionFuture;

use crate::delivery::{Backlog, Loss, LossMonitor, Sent};
use crate::journal::State;

pub struct Watched {
    pub backlog: Arc<Backlog>,
    pub monitor: LossMonitor,
}

pub struct Watcher {
    pub main: Watched,
    /// Whole rows depend on the events topic too, since a row stays stale if its live or repair event is lost.
    pub events: Option<Watched>,
}

impl Watched {
    async fn watch(&self) -> anyhow::Error {
        self.monitor.watch(self.backlog.clone()).await
    }

    async fn check(&self) -> anyhow::Result<()> {
        self.monitor.insist(&self.backlog.topic.info(), Some(&self.backlog), false).await
    }
}

impl Watcher {
    /// Returns only with a [`Loss`].
    pub async fn watch(&self) -> anyhow::Error {
        tokio::select! {
            loss = self.main.watch() => loss,
            Some(loss) = OptionFuture::from(self.events.as_ref().map(Watched::watch)) => of_events_topic(loss),
        }
    }

    pub async fn check(&self) -> anyhow::Result<()> {
        let events = async {
            OptionFuture::from(self.events.as_ref().map(Watched::check)).await.transpose().map_err(of_events_topic)
        };
        tokio::try_join!(self.main.check(), events).map(drop)
    }

    /// `is_last` says that the main topic's cursors were seen after its last message was acknowledged.
    pub fn record(&self, state: &mut State, is_last: bool) {
        Sent { entries: state.entries, messages: state.acknowledged } =
            self.main.backlog.acknowledged_with_prior_runs();
        state.cursors = self.main.monitor.snapshot(is_last);
        state.event_cursors = self.events.as_ref().and_then(|events| events.monitor.snapshot(false));
    }
}

/// Takes the subscription's name out of a loss on the events topic, since a resume would look for it on the data topic.
pub fn of_events_topic(error: anyhow::Error) -> anyhow::Error {
    error.downcast().map_or_else(|other| other, |loss| Loss { subscription: None, ..loss }.into())
}
