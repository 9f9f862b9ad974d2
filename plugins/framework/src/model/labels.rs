use std::collections::BTreeMap;

use serde::Deserialize;

use super::{List, Sym};

/// Anything that a [`Selector`](super::Selector) can match.
pub trait Labelled {
    /// The value under this key. Make the key once, and not for each node.
    fn label(&self, key: &Sym) -> Option<&Sym>;
}

/// Keys and values, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Option<BTreeMap<Sym, Sym>>")]
pub struct Labels(List<(Sym, Sym)>);

impl Labels {
    /// In the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&Sym, &Sym)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    /// True also where the API had no map at all.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A copy in which the key has this value, or is absent.
    pub fn with(&self, key: &Sym, value: Option<&Sym>) -> Self {
        let labels = self.iter().filter(|(other, _)| *other != key).chain(value.map(|value| (key, value)));
        Some(labels.map(|(key, value)| (key.clone(), value.clone())).collect()).into()
    }

    /// Splits into the labels whose key passes the test, and the rest.
    pub(crate) fn partition(self, test: impl Fn(&str) -> bool) -> (Self, Self) {
        if !self.iter().any(|(key, _)| test(key)) {
            return (Self::default(), self);
        }
        let (passed, rest): (Vec<_>, Vec<_>) = self.0.into_iter().partition(|(key, _)| test(key));
        (Self(passed.into()), Self(rest.into()))
    }
}

impl Labelled for Labels {
    fn label(&self, key: &Sym) -> Option<&Sym> {
        // Comparing a few addresses beats a binary search that has to read the strings.
        self.iter().find_map(|(candidate, value)| (candidate == key).then_some(value))
    }
}

impl From<Option<BTreeMap<Sym, Sym>>> for Labels {
    fn from(map: Option<BTreeMap<Sym, Sym>>) -> Self {
        Self(map.unwrap_or_default().into_iter().collect())
    }
}
