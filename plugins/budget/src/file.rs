//! The budget file.

use std::time::Duration;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BudgetFile {
    #[serde(default)]
    pub range: Vec<RangeBudget>,
    #[serde(default)]
    pub kernel: Vec<KernelBudget>,
}

/// The most that any one run of a range may hold.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RangeBudget {
    pub name: String,
    pub launches: Option<u64>,
    pub kernels: Option<u64>,
    pub syncs: Option<u64>,
    #[serde(default, deserialize_with = "size")]
    pub bytes: Option<u64>,
}

/// The longest that each matching kernel may take, in all but one call of a hundred.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelBudget {
    pub name: String,
    #[serde(deserialize_with = "time")]
    pub p99: Duration,
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    let size: ByteSize = text
        .parse()
        .map_err(|_| Error::custom("expected a size, such as 4096 or \"4 MiB\""))?;
    Ok(Some(size.as_u64()))
}

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let time = value
        .as_str()
        .and_then(|text| humantime::parse_duration(text).ok());
    time.ok_or_else(|| Error::custom("expected a time with its unit, such as \"250us\""))
}
