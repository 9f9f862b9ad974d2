//! The kinds that a simulation reads or makes itself, whatever the plugins watch.

use berth_framework::Kind;

const fn v1(group: &'static str, kind: &'static str, plural: &'static str) -> Kind {
    Kind { group, version: "v1", kind, plural }
}

pub const DEPLOYMENT: Kind = v1("apps", "Deployment", "deployments");
pub const REPLICA_SET: Kind = v1("apps", "ReplicaSet", "replicasets");
pub const STATEFUL_SET: Kind = v1("apps", "StatefulSet", "statefulsets");
pub const DAEMON_SET: Kind = v1("apps", "DaemonSet", "daemonsets");
pub const JOB: Kind = v1("batch", "Job", "jobs");
pub const WORKLOADS: [Kind; 5] = [DEPLOYMENT, REPLICA_SET, STATEFUL_SET, DAEMON_SET, JOB];

pub const PRIORITY_CLASS: Kind = v1("scheduling.k8s.io", "PriorityClass", "priorityclasses");
pub const RUNTIME_CLASS: Kind = v1("node.k8s.io", "RuntimeClass", "runtimeclasses");
pub const LIMIT_RANGE: Kind = Kind::core("LimitRange", "limitranges");
pub const FOR_ADMISSION: [Kind; 3] = [PRIORITY_CLASS, RUNTIME_CLASS, LIMIT_RANGE];

pub const NAMESPACE: Kind = Kind::core("Namespace", "namespaces");
pub const CLAIM: Kind = Kind::core("PersistentVolumeClaim", "persistentvolumeclaims");
pub const CSI_NODE: Kind = v1("storage.k8s.io", "CSINode", "csinodes");
pub const DEVICE_CLAIM: Kind = v1("resource.k8s.io", "ResourceClaim", "resourceclaims");
pub const SLICE: Kind = v1("resource.k8s.io", "ResourceSlice", "resourceslices");
