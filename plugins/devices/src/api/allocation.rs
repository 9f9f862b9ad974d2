use berth_framework::{List, NodeSelector, Sym};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::{Amounts, PoolId, nullable};

/// The devices that a claim has.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocation {
    #[serde(deserialize_with = "nullable")]
    devices: Devices,
    /// `None` is every node.
    pub node_selector: Option<NodeSelector>,
    pub allocation_timestamp: Option<Time>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Devices {
    results: List<Assignment>,
}

/// One device, or one share of it, given to one request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignment {
    pub request: Sym,
    pub driver: Sym,
    pub pool: Sym,
    pub device: Sym,
    #[serde(deserialize_with = "nullable")]
    pub admin_access: bool,
    #[serde(rename = "shareID")]
    pub share_id: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub consumed_capacity: Amounts,
    pub binding_conditions: List<Sym>,
    pub binding_failure_conditions: List<Sym>,
}

/// What a driver says of an allocated device.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceStatus {
    driver: Sym,
    pool: Sym,
    device: Sym,
    #[serde(rename = "shareID")]
    share_id: Option<String>,
    conditions: List<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Sym,
    status: Sym,
}

/// Where an allocation stands with its binding conditions.
#[derive(Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Waiting,
    Failed(String),
}

impl Allocation {
    pub fn new(results: List<Assignment>, node_selector: Option<NodeSelector>) -> Self {
        Self { devices: Devices { results }, node_selector, allocation_timestamp: None }
    }

    pub fn results(&self) -> &[Assignment] {
        &self.devices.results
    }

    /// The results that keep others from a device. Admin access does not.
    pub fn holdings(&self) -> impl Iterator<Item = &Assignment> {
        self.results().iter().filter(|result| !result.admin_access)
    }

    /// Whether both give the same devices on the same nodes, whatever the API server added or dropped.
    pub fn is_same(&self, other: &Self) -> bool {
        fn essence(it: &Assignment) -> impl PartialEq {
            (&it.request, &it.driver, &it.pool, &it.device, it.admin_access, &it.share_id)
        }
        self.node_selector == other.node_selector
            && self.results().iter().map(essence).eq(other.results().iter().map(essence))
    }

    pub fn has_binding_conditions(&self) -> bool {
        self.results().iter().any(|result| !result.binding_conditions.is_empty())
    }

    pub(super) fn readiness(&self, statuses: &[DeviceStatus]) -> Readiness {
        let mut readiness = Readiness::Ready;
        for result in self.results().iter().filter(|result| !result.binding_conditions.is_empty()) {
            let holds = |wanted: &Sym| {
                let own = statuses.iter().filter(|status| status.is_of(result));
                own.flat_map(|it| &it.conditions).any(|it| it.r#type == *wanted && &*it.status == "True")
            };
            if let Some(failure) = result.binding_failure_conditions.iter().find(|it| holds(it)) {
                return Readiness::Failed(format!("device {} reports {failure}", result.device));
            }
            if !result.binding_conditions.iter().all(holds) {
                readiness = Readiness::Waiting;
            }
        }
        readiness
    }
}

impl Assignment {
    pub fn pool_id(&self) -> PoolId {
        PoolId { driver: self.driver.clone(), name: self.pool.clone() }
    }
}

impl DeviceStatus {
    fn is_of(&self, result: &Assignment) -> bool {
        (&self.driver, &self.pool, &self.device) == (&result.driver, &result.pool, &result.device)
            && (self.share_id.is_none() || self.share_id == result.share_id)
    }
}
