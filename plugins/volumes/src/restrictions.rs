use std::slice;

use berth_framework::{
    Cache, Cycle, Disk, DiskKind, Event, Failed, Filter, Handle, Hooks, InvalidArgs, List, Misfit, NoArgs,
    NodeId, NodeSet, NodeView, ObjectKey, Obstacle, Outcome, Plugin, Pod, PreFiltered, Refusal, WakeUp,
};

use crate::{
    objects::{Claim, claim_key, not_found, uses_claim},
    usage::{Source, Usage},
};

const CLAIM_IN_USE: Misfit = Misfit::unschedulable(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
);

/// Keeps pods apart that cannot share a disk on a node, or a ReadWriteOncePod claim anywhere.
pub struct VolumeRestrictions;

impl VolumeRestrictions {
    pub fn new(_: NoArgs, handle: &Handle) -> Result<Self, InvalidArgs> {
        handle.watch::<Claim>();
        handle.index::<Usage>();
        Ok(Self)
    }
}

impl Plugin for VolumeRestrictions {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.filter().wake_up()
    }
}

#[derive(Clone)]
pub struct Exclusive {
    disks: List<Disk>,
    /// The only nodes on which another pod may have one of the disks.
    suspects: NodeSet,
    claims: Vec<ObjectKey>,
    /// How many uses other pods make of those claims.
    rival_uses: usize,
}

impl Exclusive {
    fn uses_by(&self, other: &Pod) -> usize {
        self.claims.iter().filter(|claim| uses_claim(other, claim)).count()
    }
}

impl Filter for VolumeRestrictions {
    type State = Exclusive;

    fn pre_filter(&self, cycle: &mut Cycle) -> Outcome<PreFiltered<Exclusive>> {
        let (pod, cache) = (cycle.pod, cycle.snapshot);
        let mut claims = Vec::new();
        for used in pod.volume_claims() {
            match cache.object::<Claim>(pod.namespace(), &used.name) {
                Some(claim) if claim.is_for_one_pod() => claims.push(claim_key(pod, &used.name)),
                None if !used.ephemeral => {
                    let message = not_found("persistentvolumeclaim", &used.name);
                    return Err(Refusal::UnschedulableAndUnresolvable(message));
                }
                _ => {}
            }
        }
        if claims.is_empty() && pod.disks().is_empty() {
            return Ok(PreFiltered::Skip);
        }
        let usage = crate::index::<Usage>(cache)?;
        Ok(PreFiltered::AllNodes(Exclusive {
            disks: pod.disks().to_vec().into(),
            suspects: pod.disks().iter().flat_map(|disk| usage.users(&disk.into())).copied().collect(),
            rival_uses: claims.iter().map(|claim| usage.users(&Source::Claim(claim.clone())).len()).sum(),
            claims,
        }))
    }

    #[inline]
    fn filter(&self, state: &Exclusive, node: NodeView) -> Result<(), Misfit> {
        let clashes = state.suspects.contains(node.id()) && node.pods().any(|it| holds_any(it, &state.disks));
        Misfit::unschedulable("node(s) had no available disk").unless(!clashes)?;
        CLAIM_IN_USE.unless(state.rival_uses == 0)
    }

    fn explain(
        &self,
        state: &Exclusive,
        node: NodeView,
        Failed { pod, snapshot, .. }: Failed,
    ) -> Vec<Obstacle> {
        let disks = state.disks.iter().map(|disk| {
            let holders = node.pods().filter(|other| holds_any(other, slice::from_ref(disk)));
            Obstacle::new(format!("cannot share the disk {}", disk.name)).held_by(holders)
        });
        let usage = snapshot.index::<Usage>();
        let claims = state.claims.iter().map(|claim| {
            let hosts = usage.iter().flat_map(|usage| usage.users(&Source::Claim(claim.clone())));
            let pods = hosts.flat_map(|&host| snapshot.view(host).pods());
            let users = pods.filter(|other| other.uid != pod.uid && uses_claim(other, claim));
            Obstacle::new(format!("cannot share the ReadWriteOncePod claim {}", claim.name)).held_by(users)
        });
        disks.chain(claims).filter(|obstacle| !obstacle.found.is_empty()).collect()
    }

    fn add_pod(&self, state: &mut Exclusive, other: &Pod, node: NodeId, _: &Cache) {
        state.rival_uses += state.uses_by(other);
        if holds_any(other, &state.disks) {
            state.suspects.insert(node);
        }
    }

    fn remove_pod(&self, state: &mut Exclusive, other: &Pod, _: NodeId, _: &Cache) {
        state.rival_uses = state.rival_uses.saturating_sub(state.uses_by(other));
    }
}

impl WakeUp for VolumeRestrictions {
    fn notices(&self, event: &Event) -> bool {
        crate::departed_with_volumes(event).is_some() || event.object::<Claim>().is_some()
    }

    fn could_cure(&self, event: &Event, pod: &Pod, _: &Cache) -> bool {
        let frees = |gone: &Pod| {
            holds_any(gone, pod.disks())
                || gone.volume_claims().iter().any(|used| uses_claim(pod, &claim_key(gone, &used.name)))
        };
        event.pods().any(frees) || event.object::<Claim>().is_some_and(|claim| uses_claim(pod, claim))
    }
}

fn holds_any(pod: &Pod, wanted: &[Disk]) -> bool {
    pod.disks().iter().any(|held| wanted.iter().any(|disk| clash(held, disk)))
}

fn clash(a: &Disk, b: &Disk) -> bool {
    let written = !(a.read_only && b.read_only);
    (a.kind, &a.name) == (b.kind, &b.name)
        && match a.kind {
            DiskKind::AwsElasticBlockStore => true,
            DiskKind::GcePersistentDisk | DiskKind::Iscsi => written,
            DiskKind::Rbd => written && a.monitors.iter().any(|monitor| b.monitors.contains(monitor)),
            DiskKind::AzureDisk | DiskKind::Cinder | DiskKind::Portworx => false,
        }
}
