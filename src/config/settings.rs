//! Defaults and checks for the fields outside the profiles.

use std::{ops::RangeInclusive, time::Duration};

use super::{
    error::Invalid,
    file::{ClientConnection, File},
    suggest,
};

const DEFAULT_BURST: u32 = 100;
/// Decades, yet small enough to add to any clock.
const MAX_BACKOFF_SECONDS: i64 = i32::MAX as i64;
const CONTENT_TYPES: [&str; 4] =
    ["application/json", "application/vnd.kubernetes.protobuf", "application/yaml", "application/cbor"];

/// Passes a number that is unset or in the range.
pub fn in_range(path: &str, value: Option<i32>, range: RangeInclusive<i64>) -> Result<Option<i64>, Invalid> {
    value.map(|value| Invalid::check_range(path, value.into(), range)).transpose()
}

/// Refuses a name that would bring control characters into logs and messages.
pub fn plain(path: &str, text: &str) -> Result<(), Invalid> {
    if text.contains(char::is_control) {
        return Err(Invalid::new(path, format!("`{text}` holds a control character: remove it")));
    }
    Ok(())
}

impl File {
    /// The initial and the longest backoff.
    pub fn backoff(&self) -> Result<(Duration, Duration), Invalid> {
        let seconds = |path, value| Invalid::check_range(path, value, 1..=MAX_BACKOFF_SECONDS);
        let initial = seconds("podInitialBackoffSeconds", self.pod_initial_backoff_seconds.unwrap_or(1))?;
        let max = seconds("podMaxBackoffSeconds", self.pod_max_backoff_seconds.unwrap_or(10))?;
        if max < initial {
            let problem = format!("`{max}` is less than podInitialBackoffSeconds: use {initial} or more");
            return Err(Invalid::new("podMaxBackoffSeconds", problem));
        }
        Ok((Duration::from_secs(initial.unsigned_abs()), Duration::from_secs(max.unsigned_abs())))
    }
}

impl ClientConnection {
    pub fn check(&self) -> Result<(), Invalid> {
        plain("clientConnection.kubeconfig", self.kubeconfig.as_deref().unwrap_or_default())?;
        in_range("clientConnection.burst", self.burst, 0..=i64::MAX)?;
        let accepted = self.accept_content_types.iter().flat_map(|list| list.split(','));
        let accepted = accepted.map(|entry| ("acceptContentTypes", entry));
        for (field, entry) in accepted.chain(self.content_type.as_deref().map(|entry| ("contentType", entry)))
        {
            let media_type = entry.split(';').next().unwrap_or_default().trim();
            if !matches!(media_type, "" | "*/*" | "application/*") && !CONTENT_TYPES.contains(&media_type) {
                let problem = suggest::unknown("content type", media_type, &CONTENT_TYPES);
                return Err(Invalid::new(format!("clientConnection.{field}"), problem));
            }
        }
        Ok(())
    }

    pub fn burst(&self) -> u32 {
        self.burst.filter(|burst| *burst > 0).map_or(DEFAULT_BURST, i32::unsigned_abs)
    }
}

/// A Go duration, in seconds. Zero counts as unset.
pub fn duration(path: &str, text: Option<&str>, default: f64) -> Result<f64, Invalid> {
    let Some(text) = text else { return Ok(default) };
    let parsed: kube::core::Duration = text.parse().map_err(|_| {
        let problem = format!("`{text}` is not a duration: write it like `15s` or `1m30s`");
        Invalid::new(path, problem)
    })?;
    Ok(match Duration::from(parsed) {
        Duration::ZERO => default,
        length if parsed.is_negative() => -length.as_secs_f64(),
        length => length.as_secs_f64(),
    })
}
