use serde::Deserialize;

use super::{Interned, List, Sym};

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum Effect {
    /// Keeps new ones off.
    NoSchedule,
    /// Lowers the node's score for them.
    PreferNoSchedule,
    /// Keeps new ones off, and has a controller evict those that run.
    NoExecute,
    /// In a toleration: every effect.
    #[default]
    #[serde(rename = "")]
    Unset,
    /// From a newer API than this one. It keeps no pod off.
    #[serde(other)]
    Unknown,
}

/// A mark on a node or a device that repels pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Taint {
    /// Like `node.kubernetes.io/not-ready`.
    pub key: Sym,
    /// Often empty.
    pub value: Sym,
    /// How firmly it repels.
    pub effect: Effect,
}

/// How a toleration judges a taint's value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum TolerationOperator {
    /// It is the same as the toleration's.
    #[default]
    #[serde(alias = "")]
    Equal,
    /// Any value will do.
    Exists,
    /// The taint's value is a greater whole number than the toleration's.
    Gt,
    /// The taint's value is a smaller whole number than the toleration's.
    Lt,
    /// It tolerates nothing.
    #[serde(other)]
    Unknown,
}

/// An entry of `spec.tolerations`, without `tolerationSeconds`, which has no bearing on placement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    /// Empty means every key.
    pub key: Sym,
    /// `Equal` if unset.
    pub operator: TolerationOperator,
    /// Ignored with `Exists`.
    pub value: Sym,
    /// The one effect that it covers, or all if unset.
    pub effect: Effect,
}

impl Toleration {
    /// Whether it covers the taint's key, value and effect.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let compared = || Some(taint.value.parse::<i64>().ok()?.cmp(&self.value.parse().ok()?));
        let value_matches = match self.operator {
            TolerationOperator::Equal => self.value == taint.value,
            TolerationOperator::Exists => true,
            TolerationOperator::Gt => compared().is_some_and(|order| order.is_gt()),
            TolerationOperator::Lt => compared().is_some_and(|order| order.is_lt()),
            TolerationOperator::Unknown => false,
        };
        value_matches
            && (self.effect == Effect::Unset || self.effect == taint.effect)
            && (self.key == taint.key || self.key.is_empty())
    }
}

/// A pod's tolerations. Most pods of a cluster share one such list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "List<Toleration>")]
pub struct Tolerations(Interned<List<Toleration>>);

impl Tolerations {
    /// In the pod's order.
    pub fn iter(&self) -> impl Iterator<Item = &Toleration> {
        self.0.iter()
    }

    /// Whether any of them covers the taint.
    pub fn tolerate(&self, taint: &Taint) -> bool {
        self.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// Whether every taint that keeps pods off a node is tolerated.
    pub fn allow_entry(&self, taints: &[Taint]) -> bool {
        taints.iter().all(|taint| {
            !matches!(taint.effect, Effect::NoSchedule | Effect::NoExecute) || self.tolerate(taint)
        })
    }
}

impl From<List<Toleration>> for Tolerations {
    fn from(list: List<Toleration>) -> Self {
        Self(Interned::new(list))
    }
}
