use serde::Deserialize;

use super::{Interned, Labelled, Labels, List, Sym};

/// How a [`Requirement`] judges a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub enum Operator {
    /// It has one of the values.
    In,
    /// It has none of them, or is absent.
    NotIn,
    /// It is there, with any value.
    Exists,
    /// It is absent.
    DoesNotExist,
    /// It is a whole number above the one value. Only for nodes.
    Gt,
    /// It is a whole number below the one value. Only for nodes.
    Lt,
    /// From a newer API than this one. It matches nothing.
    #[serde(other)]
    Unknown,
}

/// A condition on one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub struct Requirement {
    /// The label's key, or in `matchFields` a field's path.
    pub key: Sym,
    /// How the label is held against the values.
    pub operator: Operator,
    /// Empty for `Exists` and `DoesNotExist`.
    #[serde(default)]
    pub values: List<Sym>,
}

impl Requirement {
    /// A condition with a single value.
    pub fn new(key: &Sym, operator: Operator, value: &Sym) -> Self {
        Self { key: key.clone(), operator, values: vec![value.clone()].into() }
    }

    /// Whether the label's value, or its absence, meets the condition.
    pub fn accepts(&self, value: Option<&Sym>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let compared = || match &*self.values {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compared().is_some_and(|order| order.is_gt()),
            Operator::Lt => compared().is_some_and(|order| order.is_lt()),
            Operator::Unknown => false,
        }
    }

    /// The only value that can meet the condition, if there is just one.
    pub(crate) fn sole_value(&self) -> Option<&Sym> {
        match (self.operator, &*self.values) {
            (Operator::In, [value]) => Some(value),
            _ => None,
        }
    }
}

/// Requirements that must all hold. An empty selector matches everything.
///
/// It is kept in a canonical order and interned, so equal selectors share counts and caches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireSelector")]
pub struct Selector(Interned<List<Requirement>>);

impl Selector {
    /// Sorted, without repeats. Each of `matchLabels` is an `In`.
    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    /// Whether it matches everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the object's labels meet every requirement.
    pub fn matches(&self, object: &impl Labelled) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(object.label(&requirement.key)))
    }

    /// Selects what both select.
    pub fn and(&self, other: &Self) -> Self {
        if self.is_empty() {
            other.clone()
        } else if other.is_empty() || self == other {
            self.clone()
        } else {
            self.0.iter().chain(other.requirements()).cloned().collect()
        }
    }

    /// Adds a requirement on the object's own value for each of the keys that it has.
    pub fn and_own_values(&self, keys: &[Sym], operator: Operator, object: &impl Labelled) -> Self {
        let own = keys.iter().filter_map(|key| Some(Requirement::new(key, operator, object.label(key)?)));
        if keys.is_empty() { self.clone() } else { self.and(&own.collect()) }
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        let mut requirements: Vec<_> = requirements.into_iter().collect();
        requirements.sort();
        requirements.dedup();
        Self(Interned::new(requirements.into()))
    }
}

impl From<Labels> for Selector {
    fn from(labels: Labels) -> Self {
        equalities(&labels).collect()
    }
}

fn equalities(labels: &Labels) -> impl Iterator<Item = Requirement> {
    labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, value))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSelector {
    match_labels: Labels,
    match_expressions: List<Requirement>,
}

impl From<WireSelector> for Selector {
    fn from(wire: WireSelector) -> Self {
        equalities(&wire.match_labels).chain(wire.match_expressions).collect()
    }
}
