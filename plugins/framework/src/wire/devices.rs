//! The parts of a pod that ask for devices.

use serde::Deserialize;

use super::{
    pod::{Container, Spec, Status},
    requests::asked,
};
use crate::model::{ContainerRole, DeviceClaim, ExtendedRequest, List, Sym};

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimEntry {
    name: Sym,
    resource_claim_name: Option<Sym>,
    resource_claim_template_name: Option<Sym>,
}

pub(super) fn claims(spec: &Spec, status: &Status) -> List<DeviceClaim> {
    let resolve = |entry: &ClaimEntry| {
        let generated = status.resource_claim_statuses.iter().find(|it| it.name == entry.name);
        let claim = match (&entry.resource_claim_name, generated) {
            (None, Some(generated)) => Some(generated.resource_claim_name.clone()?),
            (named, _) => named.clone(),
        };
        Some(DeviceClaim {
            name: entry.name.clone(),
            claim,
            template: entry.resource_claim_template_name.clone(),
        })
    };
    spec.resource_claims.iter().filter_map(resolve).collect()
}

pub(super) fn extended_requests(spec: &Spec) -> List<ExtendedRequest> {
    let is_extended = |name: &Sym| name.contains('/');
    let role =
        |init: &Container| if init.is_sidecar() { ContainerRole::Sidecar } else { ContainerRole::Init };
    let init = spec.init_containers.iter().map(|container| (container, role(container)));
    let mut requests = Vec::new();
    for (container, role) in init.chain(spec.containers.iter().map(|it| (it, ContainerRole::Main))) {
        let resources = &container.resources;
        if !resources.requests.0.keys().chain(resources.limits.0.keys()).any(is_extended) {
            continue;
        }
        for (resource, quantity) in asked(resources).0 {
            let amount = quantity.units();
            if amount > 0 && is_extended(&resource) {
                requests.push(ExtendedRequest {
                    container: container.name.as_str().into(),
                    role,
                    resource,
                    amount,
                });
            }
        }
    }
    requests.into()
}
