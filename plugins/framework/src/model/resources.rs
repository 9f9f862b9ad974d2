use std::collections::BTreeMap;

use serde::Deserialize;

use super::{List, Quantity, Sym};

/// Amounts by resource name, as the API writes them. Sums stay exact until they become [`Resources`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Option<BTreeMap<Sym, Quantity>>")]
pub struct ResourceList(pub BTreeMap<Sym, Quantity>);

impl ResourceList {
    pub(crate) fn add(&mut self, other: &Self) {
        self.merge(other, Quantity::saturating_add);
    }

    pub(crate) fn raise_to(&mut self, other: &Self) {
        self.merge(other, Quantity::max);
    }

    /// Takes from `other` the resources that this list does not name.
    pub(crate) fn fill_from(&mut self, other: &Self) {
        self.merge(other, |own, _| own);
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, &amount) in &other.0 {
            self.0.entry(name.clone()).and_modify(|own| *own = combine(*own, amount)).or_insert(amount);
        }
    }
}

impl From<Option<BTreeMap<Sym, Quantity>>> for ResourceList {
    fn from(map: Option<BTreeMap<Sym, Quantity>>) -> Self {
        Self(map.unwrap_or_default())
    }
}

/// Positive amounts, sorted by resource name: millicores for `cpu`, whole units for everything else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "ResourceList")]
pub struct Resources(List<(Sym, i64)>);

impl Resources {
    /// In the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&Sym, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// 0 for a resource that is not named.
    pub fn get(&self, name: &str) -> i64 {
        self.iter().find(|(candidate, _)| candidate.as_str() == name).map_or(0, |(_, amount)| amount)
    }

    /// A copy with this amount of the resource.
    pub fn with(&self, name: &Sym, amount: i64) -> Self {
        let mut amounts: BTreeMap<_, _> = self.0.iter().cloned().collect();
        amounts.insert(name.clone(), amount);
        Self(amounts.into_iter().filter(|(_, amount)| *amount > 0).collect())
    }
}

impl From<ResourceList> for Resources {
    fn from(list: ResourceList) -> Self {
        let amounts = list.0.into_iter().map(|(name, quantity)| {
            let amount = if name.as_str() == "cpu" { quantity.milli() } else { quantity.units() };
            (name, amount)
        });
        Self(amounts.filter(|(_, amount)| *amount > 0).collect())
    }
}

/// What a pod asks for, over all its containers and its overhead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Requests {
    /// What must be free on its node.
    pub exact: Resources,
    /// What the pod weighs in its node's score.
    pub floored: Floored,
    /// What the pod weighs while it is being placed: its floored containers and its overhead. kube-scheduler
    /// leaves pod-level resources out of this one sum.
    pub floored_incoming: Resources,
}

/// Requests in which a container that names no CPU or memory counts as a small one, so that scoring
/// does not pile such pods onto one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Floored {
    /// In millicores. A container that names none counts as 100.
    pub cpu: i64,
    /// In bytes. A container that names none counts as 200 MiB.
    pub memory: i64,
}
