use std::{collections::BTreeMap, sync::Arc};

use berth_framework::{Kind, List, NodeSelector, Sym, Watched};
use serde::{Deserialize, de::IgnoredAny};

use super::{Amount, Device, Reach, Unknown, device::WireDevice, kind, nullable};

#[derive(Debug, PartialEq, Deserialize)]
pub struct Slice {
    pub spec: Arc<SliceSpec>,
}

impl Watched for Slice {
    const KIND: Kind = kind("v1", "ResourceSlice", "resourceslices");
    const NAMESPACED: bool = false;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PoolId {
    pub driver: Sym,
    pub name: Sym,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "WireSpec")]
pub struct SliceSpec {
    pub pool: PoolId,
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slice_count: usize,
    pub devices: List<Device>,
    pub counter_sets: List<Counters>,
    /// A field that bears on every device of the pool, and that Berth does not know.
    pub unsupported: Option<String>,
}

/// A counter set as a slice offers it, or as a device draws on it.
#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Counters {
    #[serde(alias = "counterSet")]
    pub name: Sym,
    #[serde(deserialize_with = "nullable")]
    pub counters: BTreeMap<Sym, Counter>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Counter {
    pub value: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    driver: Sym,
    pool: WirePool,
    node_name: Option<Sym>,
    node_selector: Option<NodeSelector>,
    all_nodes: Option<bool>,
    devices: List<WireDevice>,
    shared_counters: List<Counters>,
    /// It shows in the lack of the three fields above.
    #[serde(rename = "perDeviceNodeSelection")]
    _per_device: IgnoredAny,
    /// It only labels devices in reports.
    #[serde(rename = "partitionTypeAttribute")]
    _partition_type: IgnoredAny,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePool {
    name: Sym,
    generation: i64,
    resource_slice_count: Option<usize>,
}

impl SliceSpec {
    /// The nodes that its devices name, and `None` for devices that name none. There may be repeats.
    pub fn homes(&self) -> impl Iterator<Item = Option<&Sym>> {
        self.devices.chunk_by(|a, b| a.reach.home() == b.reach.home()).map(|run| run[0].reach.home())
    }
}

impl From<WireSpec> for SliceSpec {
    fn from(wire: WireSpec) -> Self {
        let reach = Reach::of(wire.node_name, wire.node_selector, wire.all_nodes);
        let mut drawn = wire.devices.iter().flat_map(|device| &device.consumes_counters);
        let unsupported = (wire.unknown.under("spec"))
            .or_else(|| wire.shared_counters.iter().find_map(|it| it.unknown.under("spec.sharedCounters[]")))
            .or_else(|| drawn.find_map(|it| it.unknown.under("spec.devices[].consumesCounters[]")));
        Self {
            devices: wire.devices.into_iter().map(|it| it.into_device(&wire.driver, reach.clone())).collect(),
            pool: PoolId { driver: wire.driver, name: wire.pool.name },
            generation: wire.pool.generation,
            slice_count: wire.pool.resource_slice_count.unwrap_or(1),
            counter_sets: wire.shared_counters,
            unsupported,
        }
    }
}
