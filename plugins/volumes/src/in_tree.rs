//! The in-tree disk types whose work CSI drivers have taken over.

use berth_framework::{
    DiskKind, Labelled, Labels, NodeSelector, NodeSelectorTerm, Operator, Requirement, Sym,
};

use crate::{
    objects::Reach,
    zone::{BETA_REGION, BETA_ZONE, REGION, ZONE, zones_in},
};

pub struct Migration {
    disk: DiskKind,
    pub plugin: &'static str,
    pub driver: &'static str,
    /// The driver's own label for a node's zone, if it has one.
    zone_label: Option<&'static str>,
}

static MIGRATIONS: [Migration; 5] = [
    Migration {
        disk: DiskKind::AwsElasticBlockStore,
        plugin: "kubernetes.io/aws-ebs",
        driver: "ebs.csi.aws.com",
        zone_label: Some("topology.ebs.csi.aws.com/zone"),
    },
    Migration {
        disk: DiskKind::AzureDisk,
        plugin: "kubernetes.io/azure-disk",
        driver: "disk.csi.azure.com",
        zone_label: None,
    },
    Migration {
        disk: DiskKind::Cinder,
        plugin: "kubernetes.io/cinder",
        driver: "cinder.csi.openstack.org",
        zone_label: Some("topology.cinder.csi.openstack.org/zone"),
    },
    Migration {
        disk: DiskKind::GcePersistentDisk,
        plugin: "kubernetes.io/gce-pd",
        driver: "pd.csi.storage.gke.io",
        zone_label: Some("topology.gke.io/zone"),
    },
    Migration {
        disk: DiskKind::Portworx,
        plugin: "kubernetes.io/portworx-volume",
        driver: "pxd.portworx.com",
        zone_label: None,
    },
];

impl Migration {
    pub fn of_disk(kind: DiskKind) -> Option<&'static Self> {
        MIGRATIONS.iter().find(|migration| migration.disk == kind)
    }

    pub fn of_provisioner(name: &str) -> Option<&'static Self> {
        MIGRATIONS.iter().find(|migration| migration.plugin == name)
    }

    /// A volume's affinity and zone label, restated in the driver's labels. `None` if it has none of its own.
    pub fn reach(&self, affinity: Option<&NodeSelector>, labels: &Labels) -> Option<Reach> {
        let driver_zone = Sym::from(self.zone_label?);
        let mut terms = affinity.map_or_else(Vec::new, |selector| selector.terms.to_vec());
        let requires =
            |key: &&str| terms.iter().flat_map(|it| &it.match_expressions).any(|it| &*it.key == *key);
        let required = [ZONE, BETA_ZONE].into_iter().find(requires);
        let labelled = [ZONE, BETA_ZONE].into_iter().find_map(|key| Some((key, labels.label(&key.into())?)));
        let is_beta = required.or(labelled.map(|(key, _)| key)) == Some(BETA_ZONE);
        let added = labelled.filter(|_| required.is_none()).and_then(|(_, value)| zones_in(value));
        let added =
            added.map(|values| Requirement { key: driver_zone.clone(), operator: Operator::In, values });
        if terms.is_empty() {
            added.as_ref()?;
            terms.push(NodeSelectorTerm::default());
        }
        let restate = |requirement: &Requirement| {
            let key = match &*requirement.key {
                key if Some(key) == required => driver_zone.clone(),
                BETA_REGION if is_beta => REGION.into(),
                _ => requirement.key.clone(),
            };
            Requirement { key, ..requirement.clone() }
        };
        for term in &mut terms {
            term.match_expressions =
                term.match_expressions.iter().map(restate).chain(added.clone()).collect();
        }
        Some(Some(NodeSelector { terms: terms.into() }).into())
    }
}
