use berth_framework::{Kind, List, Sym, Taint, Watched};
use serde::Deserialize;

use super::{PoolId, Selector, kind};

/// A DeviceTaintRule. Each supported Kubernetes release serves it under one of `VERSIONS`.
#[derive(Debug, PartialEq, Deserialize)]
pub struct TaintRule<const VERSION: usize> {
    #[serde(default)]
    pub spec: Rule,
}

const VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1alpha3"];

impl<const VERSION: usize> Watched for TaintRule<VERSION> {
    const KIND: Kind = kind(VERSIONS[VERSION], "DeviceTaintRule", "devicetaintrules");
    const NAMESPACED: bool = false;
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    /// `None` selects no device.
    pub device_selector: Option<Scope>,
    pub taint: Taint,
}

/// A field from a newer API could only narrow the scope, so ignoring it errs on the side of tainting.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scope {
    driver: Option<Sym>,
    pool: Option<Sym>,
    device: Option<Sym>,
    pub device_class_name: Option<Sym>,
    pub selectors: List<Selector>,
}

impl Scope {
    pub fn names(&self, pool: &PoolId, device: &Sym) -> bool {
        let parts = [(&self.driver, &pool.driver), (&self.pool, &pool.name), (&self.device, device)];
        parts.into_iter().all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == actual))
    }
}
