//! The three forms in which the connector writes rows.

use std::fmt;

use clap::ValueEnum;

/// The connector's setting `outputFormat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OutputFormat {
    KeyValueAvro,
    KeyValueJson,
    Json,
}

impl OutputFormat {
    pub fn is_avro(self) -> bool {
        self == OutputFormat::KeyValueAvro
    }
}

impl fmt::Display for OutputFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().expect("every format has a name").get_name())
    }
}
