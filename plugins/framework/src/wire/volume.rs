use serde::{Deserialize, de::IgnoredAny};

use crate::model::{Disk, DiskKind, List, Sym, VolumeClaim, Volumes};

/// An entry of a pod's `spec.volumes`. A PersistentVolume's spec names its disk with the same fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSource {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    aws_elastic_block_store: Option<Box<DiskSource>>,
    azure_disk: Option<Box<DiskSource>>,
    cinder: Option<Box<DiskSource>>,
    gce_persistent_disk: Option<Box<DiskSource>>,
    iscsi: Option<Box<DiskSource>>,
    portworx_volume: Option<Box<DiskSource>>,
    rbd: Option<Box<DiskSource>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Sym,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskSource {
    #[serde(rename = "volumeID", alias = "diskURI", alias = "pdName", alias = "iqn", alias = "image")]
    name: Sym,
    read_only: Option<bool>,
    pool: Option<String>,
    monitors: List<Sym>,
}

impl VolumeSource {
    /// `None` unless it is one of the in-tree types in [`DiskKind`].
    pub fn disk(&self) -> Option<Disk> {
        let sources = [
            (DiskKind::AwsElasticBlockStore, &self.aws_elastic_block_store),
            (DiskKind::AzureDisk, &self.azure_disk),
            (DiskKind::Cinder, &self.cinder),
            (DiskKind::GcePersistentDisk, &self.gce_persistent_disk),
            (DiskKind::Iscsi, &self.iscsi),
            (DiskKind::Portworx, &self.portworx_volume),
            (DiskKind::Rbd, &self.rbd),
        ];
        let (kind, source) = sources.into_iter().find_map(|(kind, source)| Some((kind, source.as_ref()?)))?;
        let name = match kind {
            // `aws://zone/vol-1` is the same disk as `vol-1`.
            DiskKind::AwsElasticBlockStore => source.name.rsplit('/').next().unwrap_or_default().into(),
            DiskKind::Rbd => format!("{}/{}", source.pool.as_deref().unwrap_or("rbd"), source.name).into(),
            _ => source.name.clone(),
        };
        Some(Disk {
            kind,
            name,
            read_only: source.read_only == Some(true),
            monitors: source.monitors.clone(),
        })
    }

    fn claim(&self, pod_name: &str) -> Option<VolumeClaim> {
        let name = match &self.persistent_volume_claim {
            Some(source) => source.claim_name.clone(),
            None => self.ephemeral.map(|_| format!("{pod_name}-{}", self.name))?.into(),
        };
        Some(VolumeClaim { name, ephemeral: self.ephemeral.is_some() })
    }
}

/// `None` for the many pods whose volumes need nothing of a node.
pub(super) fn volumes(sources: &[VolumeSource], pod_name: &str) -> Option<Box<Volumes>> {
    let mut claims = Vec::<VolumeClaim>::new();
    for claim in sources.iter().filter_map(|source| source.claim(pod_name)) {
        match claims.iter_mut().find(|other| other.name == claim.name) {
            Some(same) => same.ephemeral |= claim.ephemeral,
            None => claims.push(claim),
        }
    }
    let disks: List<_> = sources.iter().filter_map(VolumeSource::disk).collect();
    (!claims.is_empty() || !disks.is_empty()).then(|| Box::new(Volumes { claims: claims.into(), disks }))
}
