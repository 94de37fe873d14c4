//! Topic names.

use std::fmt;

use engine::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicName {
    /// `tenant/namespace`.
    pub namespace: String,
    pub local: String,
}

impl TopicName {
    /// Completes a short name as Pulsar does.
    pub fn parse(text: &str) -> anyhow::Result<TopicName> {
        let path = text.strip_prefix("persistent://").unwrap_or(text);
        match path.split('/').collect::<Vec<_>>()[..] {
            _ if path.contains("://") => {
                Err(Failure::usage(format!("{text} is not a persistent topic, so it would drop messages")))
            }
            [local] if path == text && !local.is_empty() => {
                Ok(TopicName { namespace: "public/default".into(), local: local.into() })
            }
            [tenant, namespace, local]
                if [tenant, namespace, local].iter().all(|part| !matches!(*part, "" | "." | "..")) =>
            {
                Ok(TopicName { namespace: format!("{tenant}/{namespace}"), local: local.into() })
            }
            _ => Err(Failure::usage(format!(
                "{text} is not a topic name; expected NAME or persistent://TENANT/NAMESPACE/NAME"
            ))),
        }
    }

    /// The topics that hold the messages: this one if it has no partitions.
    pub fn partitions(&self, count: u32) -> Vec<TopicName> {
        let partition = |index| TopicName { local: format!("{}-partition-{index}", self.local), ..self.clone() };
        if count == 0 { vec![self.clone()] } else { (0..count).map(partition).collect() }
    }

    /// The topic that a partition belongs to.
    pub fn without_partition(mut self) -> TopicName {
        if let Some((base, _)) = self.local.rsplit_once("-partition-").filter(|(_, index)| index.parse::<u32>().is_ok())
        {
            self.local.truncate(base.len());
        }
        self
    }

    /// The segments that name the topic in the REST API.
    pub fn segments(&self) -> impl Iterator<Item = &str> {
        std::iter::once("persistent").chain(self.namespace.split('/')).chain([self.local.as_str()])
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "persistent://{}/{}", self.namespace, self.local)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed() {
        let full = |text| TopicName::parse(text).map(|name| name.to_string()).ok();
        assert_eq!(full("e-ks.t").unwrap(), "persistent://public/default/e-ks.t");
        assert_eq!(full("a/b/c"), full("persistent://a/b/c"));
        assert_eq!(["a/b", "non-persistent://a/b/c", "persistent://c", "../b/c"].map(full), [None, None, None, None]);
    }
}
