//! Adds a pod's containers up to what the pod as a whole asks of its node.

use std::sync::LazyLock;

use super::pod::{Container, ContainerStatus, Requirements, Spec, Status};
use crate::model::{ContainerRole, Floored, QosClass, Quantity, Requests, ResourceList, Resources, Sym};

/// What a container that names no CPU or no memory counts as in scores: 100m and 200Mi.
static FLOOR: LazyLock<ResourceList> = LazyLock::new(|| {
    let floors = [("cpu", 100), ("memory", 200 * 1024 * 1024 * 1000)];
    ResourceList(floors.map(|(name, milli)| (name.into(), Quantity::from_milli(milli))).into())
});

/// As a kubelet of 1.37 admits the pod. The second value is for older kubelets, if they count it differently.
pub(super) fn of(spec: &Spec, status: &Status) -> (Requests, Option<Requests>) {
    let depends_on_kubelet = !spec.overhead.0.is_empty() && reported_totals(status).is_some();
    let older = depends_on_kubelet.then(|| sum_requests(spec, status, false));
    (sum_requests(spec, status, true), older)
}

/// The reported totals include the overhead. The kubelet's admission adds it to them again from 1.37, and before
/// that for a pod with pod-level requests. It would reject a pod that was placed in the difference.
fn sum_requests(spec: &Spec, status: &Status, repeats_overhead: bool) -> Requests {
    let sum_containers =
        |floor: &ResourceList| peak(spec, floor, |container, role| held(container, role, status));
    let containers = sum_containers(&ResourceList::default());
    let mut pod_level = pod_level_requests(&spec.resources, &containers);
    let mut reported = get_reported_requests(spec, status, &pod_level);
    if let Some(reported) = reported.as_mut().filter(|_| repeats_overhead || !pod_level.0.is_empty()) {
        reported.add(&spec.overhead);
    }
    if reported.is_some() && status.resize_is_infeasible() {
        pod_level = ResourceList::default();
    }
    let whole_pod = |mut total: ResourceList| {
        total.0.extend(pod_level.0.clone());
        total.add(&spec.overhead);
        reported.iter().for_each(|reported| total.raise_to(reported));
        total
    };
    let cpu_and_memory = |total: &Resources| Floored { cpu: total.get("cpu"), memory: total.get("memory") };
    let exact = whole_pod(containers);
    let mut incoming = sum_containers(&FLOOR);
    incoming.add(&spec.overhead);
    let floored_incoming = incoming.into();
    let floored = if pod_level.0.is_empty() {
        cpu_and_memory(&floored_incoming)
    } else {
        // Such a pod's containers share what it asks for, so only a resource that nothing names is floored.
        let mut floor = FLOOR.clone();
        floor.0.retain(|name, _| !exact.0.contains_key(name));
        cpu_and_memory(&whole_pod(sum_containers(&floor)).into())
    };
    Requests { exact: exact.into(), floored, floored_incoming }
}

/// The most that the containers hold at one time: either during some init step, or once all are running.
fn peak(
    spec: &Spec,
    floor: &ResourceList,
    get_requests: impl Fn(&Container, ContainerRole) -> ResourceList,
) -> ResourceList {
    let floored = |mut requests: ResourceList| {
        requests.fill_from(floor);
        requests
    };
    let mut running = ResourceList::default();
    let mut peak = ResourceList::default();
    for init in &spec.init_containers {
        if init.is_sidecar() {
            running.add(&floored(get_requests(init, ContainerRole::Sidecar)));
        } else {
            let mut step = floored(get_requests(init, ContainerRole::Init));
            step.add(&running);
            peak.raise_to(&step);
        }
    }
    for container in &spec.containers {
        running.add(&floored(get_requests(container, ContainerRole::Main)));
    }
    running.raise_to(&peak);
    running
}

/// A limit stands in for a missing request. The API server has already done this to a stored pod.
pub(super) fn asked(requirements: &Requirements) -> ResourceList {
    let mut requests = requirements.requests.clone();
    requests.fill_from(&requirements.limits);
    requests
}

/// During a resize a container may still hold its old size, and will never get an infeasible new one.
fn held(container: &Container, role: ContainerRole, status: &Status) -> ResourceList {
    let is_resizable = role != ContainerRole::Init || reported_totals(status).is_some();
    let Some((reported, actuated)) = find_container_status(container, status).filter(|_| is_resizable) else {
        return asked(&container.resources);
    };
    // Where the kubelet reports totals, Kubernetes compares whole sizes and not each container's.
    if reported_totals(status).is_some() {
        return if status.resize_is_infeasible() {
            ResourceList::default()
        } else {
            asked(&container.resources)
        };
    }
    let mut held = actuated.requests.clone();
    held.raise_to(&reported.allocated_resources);
    if !status.resize_is_infeasible() {
        held.raise_to(&asked(&container.resources));
    }
    held
}

/// The container's status and its actuated resources, if it has both.
fn find_container_status<'a>(
    container: &Container,
    status: &'a Status,
) -> Option<(&'a ContainerStatus, &'a Requirements)> {
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let reported = statuses.find(|reported| reported.name == container.name)?;
    Some((reported, reported.resources.as_ref()?))
}

/// The maximum of the pod's allocated and actuated totals.
fn get_reported_requests(spec: &Spec, status: &Status, pod_level: &ResourceList) -> Option<ResourceList> {
    let [allocated, actuated] = reported_totals(status)?;
    let (mut requests, memory) = (actuated.clone(), Sym::from("memory"));
    // A 1.36 kubelet never updates the actuated memory total of a running pod. Its admission reads that total
    // if the pod has a pod-level memory request, and the containers' statuses otherwise.
    if !pod_level.0.contains_key(&memory) && requests.0.get(&memory) > allocated.0.get(&memory) {
        let mut containers = peak(spec, &ResourceList::default(), |container, _| {
            find_container_status(container, status).map(|(_, it)| it.requests.clone()).unwrap_or_default()
        });
        requests.0.remove(&memory);
        requests.0.extend(containers.0.remove_entry(&memory));
    }
    requests.raise_to(allocated);
    Some(requests)
}

/// What is allocated to the whole pod and what it runs with, overhead included. Only newer kubelets say.
fn reported_totals(status: &Status) -> Option<[&ResourceList; 2]> {
    let totals = [&status.allocated_resources, &status.resources.as_ref()?.requests];
    totals.iter().all(|total| !total.0.is_empty()).then_some(totals)
}

/// The requests that replace the containers' total. A pod-level limit stands in where nothing is requested.
fn pod_level_requests(requirements: &Requirements, containers: &ResourceList) -> ResourceList {
    let mut requests = requirements.limits.clone();
    requests.0.retain(|name, _| !containers.0.contains_key(name) || name.starts_with("hugepages-"));
    requests.0.extend(requirements.requests.0.clone());
    requests.0.retain(|name, _| FLOOR.0.contains_key(name) || name.starts_with("hugepages-"));
    requests
}

/// For a manifest, which has no `status.qosClass` yet.
pub(super) fn qos_class(spec: &Spec) -> QosClass {
    let pod_level = [&spec.resources].into_iter().filter(|it| !asked(it).0.is_empty());
    let mut parts: Vec<_> = pod_level.collect();
    if parts.is_empty() {
        parts.extend(spec.containers.iter().chain(&spec.init_containers).map(|it| &it.resources));
    }
    let amount = |list: &ResourceList, name: &Sym| list.0.get(name).map_or(0, |quantity| quantity.milli());
    let requests_and_limits: Vec<_> = parts
        .iter()
        .flat_map(|part| FLOOR.0.keys().map(|name| (amount(&asked(part), name), amount(&part.limits, name))))
        .collect();
    if requests_and_limits.iter().all(|&pair| pair == (0, 0)) {
        QosClass::BestEffort
    } else if requests_and_limits.iter().all(|&(request, limit)| limit > 0 && request == limit) {
        QosClass::Guaranteed
    } else {
        QosClass::Burstable
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Needs, Pod};

    fn decode(spec: Value, status: Value) -> Pod {
        Pod::from_json(&json!({"spec": spec, "status": status}).to_string(), &Needs::default()).unwrap()
    }

    fn cpu(spec: Value, status: Value) -> i64 {
        decode(spec, status).shape.requests.exact.get("cpu")
    }

    fn asks(cpu: &str) -> Value {
        json!({"name": "main", "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn an_init_step_runs_beside_the_sidecars_before_it() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        let spec = |init: Value| json!({"initContainers": init, "containers": [asks("2")], "overhead": {"cpu": "10m"}});
        assert_eq!(cpu(spec(json!([sidecar, asks("4")])), json!({})), 5010);
        assert_eq!(cpu(spec(json!([asks("4"), sidecar])), json!({})), 4010);
        assert_eq!(cpu(spec(json!([asks("1"), sidecar])), json!({})), 3010);
    }

    #[test]
    fn pod_level_requests_replace_the_containers_total() {
        let spec = json!({"resources": {"requests": {"cpu": "3"}}, "containers": [asks("1"), {}]});
        let requests = decode(spec, json!({})).shape.requests.clone();
        assert_eq!(requests.exact.get("cpu"), 3000);
        assert_eq!(requests.floored, Floored { cpu: 3000, memory: 400 << 20 });
        assert_eq!(requests.floored_incoming.get("cpu"), 1100);
    }

    #[test]
    fn a_resize_holds_the_larger_size_unless_it_is_infeasible() {
        let status = |conditions: Value| json!({"containerStatuses": [asks("2")], "conditions": conditions});
        let infeasible = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
        assert_eq!(cpu(json!({"containers": [asks("1")]}), status(json!([]))), 2000);
        assert_eq!(cpu(json!({"containers": [asks("8")]}), status(json!([]))), 8000);
        assert_eq!(cpu(json!({"containers": [asks("8")]}), status(infeasible)), 2000);
    }

    #[test]
    fn totals_from_a_newer_kubelet_are_compared_with_the_whole_spec() {
        let named = |name: &str, cpu: &str| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
        let status = |total: &str, conditions: Value| {
            json!({
                "containerStatuses": [named("a", "3"), named("b", "1")],
                "allocatedResources": {"cpu": total},
                "resources": {"requests": {"cpu": total}},
                "conditions": conditions,
            })
        };
        let swapped = json!({"containers": [named("a", "1"), named("b", "3")]});
        assert_eq!(cpu(swapped, status("4", json!([]))), 4000);
        let pod_level =
            |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}, "containers": [named("a", "1")]});
        let infeasible = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
        assert_eq!(cpu(pod_level("2"), status("5", json!([]))), 5000);
        assert_eq!(cpu(pod_level("9"), status("5", json!([]))), 9000);
        assert_eq!(cpu(pod_level("9"), status("5", infeasible)), 5000);
    }

    #[test]
    fn a_stale_memory_total_counts_only_with_a_pod_level_request() {
        let requests = |gibibytes: i64| json!({"requests": {"memory": gibibytes << 30}});
        let get_gibibytes = |pod_level: Value, actuated: i64| {
            let spec =
                json!({"resources": pod_level, "containers": [{"name": "main", "resources": requests(1)}]});
            let status = json!({
                "containerStatuses": [{"name": "main", "resources": requests(actuated)}],
                "allocatedResources": {"memory": "1Gi"},
                "resources": requests(6),
            });
            decode(spec, status).shape.requests.exact.get("memory") >> 30
        };
        assert_eq!(get_gibibytes(Value::Null, 1), 1);
        assert_eq!(get_gibibytes(Value::Null, 4), 4);
        assert_eq!(get_gibibytes(requests(1), 1), 6);
    }

    #[test]
    fn overhead_is_added_to_reported_totals_as_in_kubelet_admission() {
        let spec = json!({"containers": [asks("1")], "overhead": {"cpu": "250m"}});
        let total = json!({"cpu": "1250m"});
        assert_eq!(cpu(spec.clone(), json!({"containerStatuses": [asks("1")]})), 1250);
        assert_eq!(cpu(spec, json!({"allocatedResources": total, "resources": {"requests": total}})), 1500);
    }

    #[test]
    fn fractions_are_summed_before_they_are_rounded() {
        let half = json!({"resources": {"requests": {"memory": "500m"}}});
        assert_eq!(
            decode(json!({"containers": [half, half]}), json!({})).shape.requests.exact.get("memory"),
            1
        );
    }

    #[test]
    fn a_manifest_gets_the_qos_class_that_the_api_server_would_give() {
        let qos =
            |resources: Value| decode(json!({"containers": [{"resources": resources}]}), json!({})).shape.qos;
        assert_eq!(qos(json!({"limits": {"cpu": 1, "memory": "1Gi"}})), QosClass::Guaranteed);
        assert_eq!(qos(json!({"limits": {"cpu": 1}})), QosClass::Burstable);
        assert_eq!(qos(json!({"limits": {"example.com/gpu": 1}})), QosClass::BestEffort);
        assert_eq!(qos(Value::Null), QosClass::BestEffort);
    }
}
