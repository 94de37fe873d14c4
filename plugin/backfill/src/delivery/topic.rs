//! The events topic during a run: what was last learned of it, kept fresh.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use engine::{Exit, Failure, Locked};

use super::options::SendOptions;
use super::{Batching, TopicInfo, TopicRequirements};
use crate::pulsar::Client;
use crate::pulsar::admin::{HttpError, each};

const SURVEY_PERIOD: Duration = Duration::from_secs(15);
/// How soon to look again after a survey that saw less than the one before.
const RETRY_PERIOD: Duration = Duration::from_secs(1);

pub struct Topic {
    pub client: Arc<Client>,
    pub options: SendOptions,
    pub needs: TopicRequirements,
    /// A subscription that the producers are to create, where the REST API could not.
    pub initial_subscription: Option<String>,
    is_lost: AtomicBool,
    survey: Mutex<Arc<TopicInfo>>,
    /// When the last survey began. Held during one, so that producers that reconnect together share it.
    surveyed: tokio::sync::Mutex<Instant>,
}

impl Topic {
    /// Creates what `--create-subscription` asks for. The survey has passed its checks.
    pub async fn open(
        client: Arc<Client>,
        mut survey: TopicInfo,
        options: &SendOptions,
        needs: TopicRequirements,
    ) -> anyhow::Result<Topic> {
        let mut initial_subscription = options.create_subscription.clone();
        if let (Some(admin), Some(subscription)) = (&survey.admin, &options.create_subscription) {
            let parts = survey.parts();
            let create = async {
                if survey.exists == Some(false) {
                    admin.create_topic(&survey.name).await?;
                }
                each(parts.len(), |index| admin.create_subscription(&parts[index], subscription)).await
            };
            match create.await {
                Ok(_) => initial_subscription = None,
                Err(error) if HttpError::is_denial(&error) => {}
                Err(error) => return Err(error.context(format!("cannot create {subscription} on {}", survey.name))),
            }
            survey = TopicInfo::take(&client, &survey.name, options.batching).await?;
        }
        if survey.exists == Some(false) {
            // The broker is about to create it, perhaps with partitions.
            survey.partitions =
                client.partitions(&survey.name).await.with_context(|| format!("cannot create {}", survey.name))?;
        }
        let (survey, surveyed) = (Mutex::new(Arc::new(survey)), Instant::now().into());
        Ok(Topic {
            client,
            options: options.clone(),
            needs,
            initial_subscription,
            is_lost: false.into(),
            survey,
            surveyed,
        })
    }

    pub fn survey(&self) -> Arc<TopicInfo> {
        self.survey.locked().clone()
    }

    pub fn batching(&self) -> Batching {
        self.survey.locked().decision.batching
    }

    /// Surveys the topic now and then. Returns only if it has become unfit.
    pub async fn keep_fresh(&self) -> anyhow::Result<std::convert::Infallible> {
        loop {
            let survey = self.survey();
            let was_guess = survey.admin.is_none() && self.client.admin.as_ref().is_some_and(|admin| admin.is_guess);
            tokio::time::sleep(if survey.is_transient && !was_guess { RETRY_PERIOD } else { SURVEY_PERIOD }).await;
            self.refresh().await?;
        }
    }

    /// Makes the survey newer than this call. What cannot be learned now turns batching off, and lifts no limit.
    pub async fn refresh(&self) -> anyhow::Result<()> {
        let asked = Instant::now();
        let mut surveyed = self.surveyed.lock().await;
        if *surveyed >= asked {
            return Ok(());
        }
        *surveyed = Instant::now();
        let old = self.survey();
        let take = || TopicInfo::take(&self.client, &old.name, self.options.batching);
        let mut taken = take().await;
        // A topic that is being unloaded can look empty for a moment, and a false alarm would cost a whole restart.
        if taken.as_ref().is_ok_and(|new| new.admin.is_some() && new.lacks_any_of(&old)) {
            tokio::time::sleep(RETRY_PERIOD).await;
            taken = take().await;
        }
        let mut new = match taken {
            Ok(new) if new.admin.is_some() || old.admin.is_none() => {
                self.check_still_fit(&old, &new)
                    .inspect_err(|_| self.is_lost.store(true, Relaxed))
                    .map_err(|error| Failure::with_exit(Exit::Fatal, format!("during the run, {error}")))?;
                new
            }
            partial => {
                let decision = super::batching::decide(self.options.batching, &[], None).await;
                TopicInfo {
                    decision,
                    is_transient: true,
                    partitions: partial.map_or(0, |new| new.partitions),
                    ..(*old).clone()
                }
            }
        };
        if new.is_transient {
            new.limits = old.limits.clone();
        }
        new.partitions = new.partitions.max(old.partitions);
        if new.partitions > old.partitions {
            tracing::info!("{} now has {} partitions", new.name, new.partitions);
        }
        if new.decision.batching != old.decision.batching {
            tracing::info!("Batching is now: {}", new.decision);
        }
        *self.survey.locked() = Arc::new(new);
        Ok(())
    }

    /// Whether the topic, or all that kept its events, was deleted during the run.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    fn check_still_fit(&self, old: &TopicInfo, new: &TopicInfo) -> anyhow::Result<()> {
        let name = &new.name;
        let is_same = old.created().zip(new.created()).is_none_or(|(old, new)| old == new);
        let is_gone = old.exists == Some(true) && new.exists == Some(false);
        ensure!(is_same && !is_gone, "{name} was deleted, and the events sent to it are gone; pass --restart");
        let (Some(then), Some(now)) = (old.subscription_names(), new.subscription_names()) else { return Ok(()) };
        let (kept, deleted): (Vec<_>, Vec<_>) = then.into_iter().partition(|subscription| now.contains(subscription));
        if !deleted.is_empty() {
            let loss =
                format!("the subscription {} of {name} was deleted, and its unread events with it", deleted.join(", "));
            let is_retained =
                new.limits.retention.is_some_and(|retention| self.needs.fits(retention, new.parts().len()));
            ensure!(
                !kept.is_empty() || is_retained || self.options.allow_no_subscription,
                "{loss}; create it again, and pass --restart"
            );
            tracing::warn!("{loss}. If it was the connector's, create it again at the earliest position");
        }
        Ok(())
    }
}
