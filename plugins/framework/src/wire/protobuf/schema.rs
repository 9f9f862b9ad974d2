//! The protobuf numbers of the fields that the wire structs read, from Kubernetes' `generated.proto` files.

use Type::{Bool, Inline, List, Map, Message, Number, Quantity, Text, Time};

/// Each field's number, its name in JSON, and its type.
pub type Fields = &'static [(u64, &'static str, Type)];

#[derive(Clone, Copy)]
pub enum Type {
    Text,
    Number,
    Bool,
    Time,
    Quantity,
    Message(Fields),
    /// A message whose fields JSON shows in its parent.
    Inline(Fields),
    List(&'static Type),
    /// From text to this.
    Map(&'static Type),
}

pub fn of_kind(kind: &[u8]) -> Option<Fields> {
    Some(match kind {
        b"Pod" => POD,
        b"Node" => NODE,
        b"PodList" => &[(1, "metadata", LIST_METADATA), (2, "items", List(&Message(POD)))],
        b"NodeList" => &[(1, "metadata", LIST_METADATA), (2, "items", List(&Message(NODE)))],
        b"Status" => &[(2, "status", Text), (3, "message", Text), (4, "reason", Text), (6, "code", Number)],
        _ => return None,
    })
}

const TEXTS: Type = List(&Text);
const LABELS: Type = Map(&Text);
const RESOURCES: Type = Map(&Quantity);
const LIST_METADATA: Type = Message(&[(2, "resourceVersion", Text), (3, "continue", Text)]);

const METADATA: Type = Message(&[
    (1, "name", Text),
    (3, "namespace", Text),
    (5, "uid", Text),
    (6, "resourceVersion", Text),
    (8, "creationTimestamp", Time),
    (9, "deletionTimestamp", Time),
    (11, "labels", LABELS),
    (12, "annotations", LABELS),
    (13, "ownerReferences", List(&OWNER)),
]);
const OWNER: Type = Message(&[
    (1, "kind", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "controller", Bool),
]);

pub const NODE: Fields = &[
    (1, "metadata", METADATA),
    (2, "spec", Message(&[(4, "unschedulable", Bool), (5, "taints", List(&TAINT))])),
    (3, "status", NODE_STATUS),
];
const TAINT: Type = Message(&[(1, "key", Text), (2, "value", Text), (3, "effect", Text)]);
const NODE_STATUS: Type = Message(&[
    (1, "capacity", RESOURCES),
    (2, "allocatable", RESOURCES),
    (7, "nodeInfo", Message(&[(7, "kubeletVersion", Text)])),
    (8, "images", List(&Message(&[(1, "names", TEXTS), (2, "sizeBytes", Number)]))),
    (14, "declaredFeatures", TEXTS),
]);

pub const POD: Fields = &[(1, "metadata", METADATA), (2, "spec", POD_SPEC), (3, "status", POD_STATUS)];
const POD_SPEC: Type = Message(&[
    (1, "volumes", List(&Message(&[(1, "name", Text), (2, "", Inline(VOLUME_SOURCE))]))),
    (2, "containers", List(&CONTAINER)),
    (7, "nodeSelector", LABELS),
    (10, "nodeName", Text),
    (11, "hostNetwork", Bool),
    (18, "affinity", AFFINITY),
    (19, "schedulerName", Text),
    (20, "initContainers", List(&CONTAINER)),
    (22, "tolerations", List(&TOLERATION)),
    (25, "priority", Number),
    (31, "preemptionPolicy", Text),
    (32, "overhead", RESOURCES),
    (33, "topologySpreadConstraints", List(&SPREAD)),
    (37, "hostUsers", Bool),
    (38, "schedulingGates", List(&Message(&[(1, "name", Text)]))),
    (39, "resourceClaims", List(&CLAIM)),
    (40, "resources", REQUIREMENTS),
    (42, "workloadRef", Message(&[])),
    (43, "schedulingGroup", Message(&[(1, "podGroupName", Text)])),
]);
const TOLERATION: Type =
    Message(&[(1, "key", Text), (2, "operator", Text), (3, "value", Text), (4, "effect", Text)]);
const CLAIM: Type =
    Message(&[(1, "name", Text), (3, "resourceClaimName", Text), (4, "resourceClaimTemplateName", Text)]);

const CONTAINER: Type = Message(&[
    (1, "name", Text),
    (2, "image", Text),
    (6, "ports", List(&PORT)),
    (8, "resources", REQUIREMENTS),
    (9, "volumeMounts", List(&Message(&[(8, "bindMountOptions", TEXTS)]))),
    (24, "restartPolicy", Text),
    (25, "restartPolicyRules", List(&Message(&[(1, "action", Text)]))),
]);
const PORT: Type = Message(&[
    (2, "hostPort", Number),
    (3, "containerPort", Number),
    (4, "protocol", Text),
    (5, "hostIP", Text),
]);
const REQUIREMENTS: Type = Message(&[(1, "limits", RESOURCES), (2, "requests", RESOURCES)]);

const VOLUME_SOURCE: Fields = &[
    (3, "gcePersistentDisk", Message(&[(1, "pdName", Text), (4, "readOnly", Bool)])),
    (4, "awsElasticBlockStore", Message(&[(1, "volumeID", Text), (4, "readOnly", Bool)])),
    (8, "iscsi", Message(&[(2, "iqn", Text), (6, "readOnly", Bool)])),
    (10, "persistentVolumeClaim", Message(&[(1, "claimName", Text)])),
    (
        11,
        "rbd",
        Message(&[(1, "monitors", TEXTS), (2, "image", Text), (4, "pool", Text), (8, "readOnly", Bool)]),
    ),
    (13, "cinder", Message(&[(1, "volumeID", Text), (3, "readOnly", Bool)])),
    (22, "azureDisk", Message(&[(2, "diskURI", Text), (5, "readOnly", Bool)])),
    (24, "portworxVolume", Message(&[(1, "volumeID", Text), (3, "readOnly", Bool)])),
    (29, "ephemeral", Message(&[])),
];

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const EXPRESSIONS: Type = List(&Message(&[(1, "key", Text), (2, "operator", Text), (3, "values", TEXTS)]));
const SELECTOR: Type = Message(&[(1, "matchLabels", LABELS), (2, "matchExpressions", EXPRESSIONS)]);
const AFFINITY: Type = Message(&[
    (1, "nodeAffinity", NODE_AFFINITY),
    (2, "podAffinity", POD_TERMS),
    (3, "podAntiAffinity", POD_TERMS),
]);
const NODE_AFFINITY: Type = Message(&[
    (1, REQUIRED, Message(&[(1, "nodeSelectorTerms", List(&NODE_TERM))])),
    (2, PREFERRED, List(&Message(&[(1, "weight", Number), (2, "preference", NODE_TERM)]))),
]);
const NODE_TERM: Type = Message(&[(1, "matchExpressions", EXPRESSIONS), (2, "matchFields", EXPRESSIONS)]);
const POD_TERMS: Type = Message(&[
    (1, REQUIRED, List(&POD_TERM)),
    (2, PREFERRED, List(&Message(&[(1, "weight", Number), (2, "podAffinityTerm", POD_TERM)]))),
]);
const POD_TERM: Type = Message(&[
    (1, "labelSelector", SELECTOR),
    (2, "namespaces", TEXTS),
    (3, "topologyKey", Text),
    (4, "namespaceSelector", SELECTOR),
    (5, "matchLabelKeys", TEXTS),
    (6, "mismatchLabelKeys", TEXTS),
]);
const SPREAD: Type = Message(&[
    (1, "maxSkew", Number),
    (2, "topologyKey", Text),
    (3, "whenUnsatisfiable", Text),
    (4, "labelSelector", SELECTOR),
    (5, "minDomains", Number),
    (6, "nodeAffinityPolicy", Text),
    (7, "nodeTaintsPolicy", Text),
    (8, "matchLabelKeys", TEXTS),
]);

const POD_STATUS: Type = Message(&[
    (1, "phase", Text),
    (2, "conditions", List(&CONDITION)),
    (7, "startTime", Time),
    (8, "containerStatuses", List(&CONTAINER_STATUS)),
    (9, "qosClass", Text),
    (10, "initContainerStatuses", List(&CONTAINER_STATUS)),
    (11, "nominatedNodeName", Text),
    (15, "resourceClaimStatuses", List(&Message(&[(1, "name", Text), (2, "resourceClaimName", Text)]))),
    (18, "extendedResourceClaimStatus", Message(&[])),
    (19, "allocatedResources", RESOURCES),
    (20, "resources", REQUIREMENTS),
]);
const CONDITION: Type =
    Message(&[(1, "type", Text), (2, "status", Text), (5, "reason", Text), (6, "message", Text)]);
const CONTAINER_STATUS: Type =
    Message(&[(1, "name", Text), (10, "allocatedResources", RESOURCES), (11, "resources", REQUIREMENTS)]);
