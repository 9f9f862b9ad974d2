use std::sync::Arc;

use foldhash::HashMap;

use super::NodeId;
use crate::model::{Pod, Requests, Resources, Sym};

/// A resource's column in the cache. Look it up once per pod, then read it for each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ResourceId(u32);

impl ResourceId {
    /// Each pod requests one.
    pub const PODS: Self = Self(0);
    /// In millicores.
    pub const CPU: Self = Self(1);
    /// In bytes.
    pub const MEMORY: Self = Self(2);
    /// CPU, with requests counted as [`Floored`](crate::Floored) counts them.
    pub const FLOORED_CPU: Self = Self(3);
    /// Memory, counted likewise.
    pub const FLOORED_MEMORY: Self = Self(4);
    /// Stands for any resource that no node has ever offered.
    pub const ABSENT: Self = Self(5);

    const FIXED_NAMES: [&str; 6] = ["pods", "cpu", "memory", "cpu", "memory", ""];
}

/// Allocatable and requested amounts, one column per resource and one row per node.
pub(super) struct Columns {
    columns: Vec<Column>,
    by_name: HashMap<Sym, ResourceId>,
}

struct Column {
    name: Sym,
    /// Rows past its end are 0.
    rows: Vec<Amounts>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Amounts {
    pub allocatable: i64,
    /// Saturates. A saturated sum is counted afresh when a pod leaves.
    pub requested: i64,
}

impl Column {
    fn new(name: Sym) -> Self {
        Self { name, rows: Vec::new() }
    }

    fn row(&mut self, node: NodeId) -> &mut Amounts {
        self.rows.resize(self.rows.len().max(node.index() + 1), Amounts::default());
        &mut self.rows[node.index()]
    }
}

impl Default for Columns {
    fn default() -> Self {
        let named = [("pods", ResourceId::PODS), ("cpu", ResourceId::CPU), ("memory", ResourceId::MEMORY)];
        Self {
            columns: ResourceId::FIXED_NAMES.map(|name| Column::new(name.into())).into(),
            by_name: named.into_iter().map(|(name, id)| (name.into(), id)).collect(),
        }
    }
}

impl Columns {
    pub fn id(&self, name: &Sym) -> ResourceId {
        self.by_name.get(name).copied().unwrap_or(ResourceId::ABSENT)
    }

    #[inline(always)]
    pub fn amounts(&self, resource: ResourceId, node: NodeId) -> Amounts {
        self.columns[resource.0 as usize].rows.get(node.index()).copied().unwrap_or_default()
    }

    /// What one pod adds to a column.
    pub fn demand(&self, resource: ResourceId, requests: &Requests) -> i64 {
        self.demands(requests).find(|(id, _)| *id == resource).map_or(0, |(_, amount)| amount)
    }

    pub fn demands(&self, requests: &Requests) -> impl Iterator<Item = (ResourceId, i64)> {
        demands(&self.by_name, requests)
    }

    /// Rewrites a node's row. Only offered resources get a column, so pods cannot make the table grow.
    pub fn set_node(&mut self, node: NodeId, allocatable: &Resources, pods: &[Arc<Pod>]) {
        for (name, _) in allocatable.iter() {
            self.by_name.entry(name.clone()).or_insert_with(|| {
                self.columns.push(Column::new(name.clone()));
                ResourceId(self.columns.len() as u32 - 1)
            });
        }
        for column in &mut self.columns {
            // One below the largest, so that a saturated request fits nowhere.
            let amount = allocatable.get(&column.name).min(i64::MAX - 1);
            if amount > 0 || node.index() < column.rows.len() {
                column.row(node).allocatable = amount;
            }
        }
        self.recount(node, pods);
    }

    pub fn add(&mut self, node: NodeId, requests: &Requests) {
        for (resource, amount) in demands(&self.by_name, requests) {
            let row = self.columns[resource.0 as usize].row(node);
            row.requested = row.requested.saturating_add(amount);
        }
    }

    pub fn remove(&mut self, node: NodeId, requests: &Requests, remaining: &[Arc<Pod>]) {
        // A sum is short if its column came later than the pod, and too low to subtract from if it saturated.
        let exact = |(resource, amount)| (amount..i64::MAX).contains(&self.amounts(resource, node).requested);
        if !demands(&self.by_name, requests).all(exact) {
            return self.recount(node, remaining);
        }
        for (resource, amount) in demands(&self.by_name, requests) {
            self.columns[resource.0 as usize].row(node).requested -= amount;
        }
    }

    fn recount(&mut self, node: NodeId, pods: &[Arc<Pod>]) {
        let rows = self.columns.iter_mut().filter_map(|column| column.rows.get_mut(node.index()));
        rows.for_each(|row| row.requested = 0);
        pods.iter().for_each(|pod| self.add(node, &pod.shape.requests));
    }
}

fn demands(
    by_name: &HashMap<Sym, ResourceId>,
    requests: &Requests,
) -> impl Iterator<Item = (ResourceId, i64)> {
    let derived = [
        (ResourceId::PODS, 1),
        (ResourceId::FLOORED_CPU, requests.floored.cpu),
        (ResourceId::FLOORED_MEMORY, requests.floored.memory),
    ];
    let named = requests.exact.iter().filter_map(|(name, amount)| Some((*by_name.get(name)?, amount)));
    named
        .filter(|(resource, _)| *resource != ResourceId::PODS)
        .chain(derived)
        .filter(|(_, amount)| *amount > 0)
}
