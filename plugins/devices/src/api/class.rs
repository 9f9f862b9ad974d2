use berth_framework::{Kind, List, Sym, Watched};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::{Config, Selector, Unknown, kind, nullable};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Class {
    pub metadata: Metadata,
    #[serde(deserialize_with = "nullable")]
    pub spec: ClassSpec,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub creation_timestamp: Option<Time>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassSpec {
    pub selectors: List<Selector>,
    pub config: List<Config>,
    pub extended_resource_name: Option<Sym>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Watched for Class {
    const KIND: Kind = kind("v1", "DeviceClass", "deviceclasses");
    const NAMESPACED: bool = false;
}

impl Class {
    pub fn unsupported_field(&self) -> Option<String> {
        let ClassSpec { selectors, config, unknown, .. } = &self.spec;
        (unknown.under("spec"))
            .or_else(|| selectors.iter().find_map(|it| it.unknown.under("spec.selectors[]")))
            .or_else(|| config.iter().find_map(|it| it.unknown.under("spec.config[]")))
    }
}
