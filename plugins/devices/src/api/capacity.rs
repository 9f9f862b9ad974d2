use berth_framework::List;
use serde::Deserialize;

use super::{Amount, Unknown};

/// How much a device has of something, and in what shares it gives that out.
#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    pub value: Amount,
    request_policy: Option<Policy>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    default: Option<Amount>,
    valid_values: List<Amount>,
    valid_range: Option<Range>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Range {
    min: Amount,
    max: Option<Amount>,
    step: Option<Amount>,
}

impl Capacity {
    /// What a share takes when it asks for this much. `None` if the policy forbids it.
    pub fn share(&self, asked: Option<Amount>) -> Option<Amount> {
        let policy = self.request_policy.as_ref();
        let Some(asked) = asked else { return Some(policy.and_then(|it| it.default).unwrap_or(self.value)) };
        match policy {
            Some(Policy { valid_range: Some(range), .. }) => range.round_up(asked),
            Some(Policy { valid_values, .. }) if !valid_values.is_empty() => {
                valid_values.iter().copied().filter(|valid| *valid >= asked).min()
            }
            _ => Some(asked),
        }
    }

    pub(super) fn unsupported_field(&self) -> Option<String> {
        let in_policy =
            || self.request_policy.as_ref()?.unknown.under("spec.devices[].capacity.requestPolicy");
        self.unknown.under("spec.devices[].capacity").or_else(in_policy)
    }
}

impl Range {
    fn round_up(&self, asked: Amount) -> Option<Amount> {
        let above = asked.minus(self.min).0.max(0).unsigned_abs();
        let step = self.step.map_or(1, |step| step.0.max(1).unsigned_abs());
        let rounded = self.min.plus(Amount(above.checked_next_multiple_of(step)?.try_into().ok()?));
        self.max.is_none_or(|max| rounded <= max).then_some(rounded)
    }
}
