//! Which claims, disks and volumes are in use on which nodes.

use berth_framework::{Cache, Disk, DiskKind, Index, NodeId, NodeSet, ObjectKey, Pod, Sym, Update};
use foldhash::HashMap;

use crate::{
    in_tree::Migration,
    lists::{remove_one, unlist},
    objects::{Attachment, Claim, Class, Volume, claim_key, named},
    slots::{Attachable, Slots, User},
};

/// A way in which a pod or a VolumeAttachment names storage.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Claim(ObjectKey),
    Disk(DiskKind, Sym),
    Volume(Sym),
}

impl From<&Disk> for Source {
    fn from(disk: &Disk) -> Self {
        Self::Disk(disk.kind, disk.name.clone())
    }
}

impl Source {
    pub fn all_of(pod: &Pod) -> impl Iterator<Item = Self> {
        let claims = pod.volume_claims().iter().map(|used| Self::Claim(claim_key(pod, &used.name)));
        claims.chain(pod.disks().iter().map(Self::from))
    }

    /// `None` if no CSI driver is known to attach it.
    pub fn attachable(&self, cache: &Cache) -> Option<Attachable> {
        let by_handle = |driver, name: &Sym| Attachable {
            driver,
            identity: ObjectKey { namespace: Sym::default(), name: name.clone() },
        };
        if let Some(volume) = self.volume_name(cache).and_then(|name| named::<Volume>(cache, name)) {
            return volume.csi.as_ref().map(|csi| by_handle(csi.driver.clone(), &csi.volume_handle));
        }
        match self {
            Self::Claim(key) => {
                let (_, class) = cache.object::<Claim>(&key.namespace, &key.name)?.class(cache)?;
                let provisioner = class.provisioner.as_ref()?;
                let migration = Migration::of_provisioner(provisioner);
                let driver = migration.map_or_else(|| provisioner.clone(), |it| it.driver.into());
                Some(Attachable { driver, identity: key.clone() })
            }
            Self::Disk(kind, name) => Some(by_handle(Migration::of_disk(*kind)?.driver.into(), name)),
            Self::Volume(_) => None,
        }
    }

    fn volume_name<'a>(&'a self, cache: &'a Cache) -> Option<&'a Sym> {
        match self {
            Self::Claim(key) => cache.object::<Claim>(&key.namespace, &key.name)?.volume_name.as_ref(),
            Self::Disk(..) => None,
            Self::Volume(name) => Some(name),
        }
    }
}

#[derive(Default)]
pub struct Usage {
    sources: HashMap<Source, Users>,
    /// The sources to look at again when a volume changes.
    by_volume: HashMap<Sym, Vec<Source>>,
    pub slots: Slots,
    /// By node name, since an attachment may come before its node or outlast it.
    attachments: HashMap<Sym, Vec<Source>>,
    /// The nodes whose attachments are counted.
    known_nodes: NodeSet,
}

#[derive(Default)]
struct Users {
    /// One entry for each user.
    nodes: Vec<NodeId>,
    volume_name: Option<Sym>,
    attachable: Option<Attachable>,
}

impl Usage {
    /// The node of each user.
    pub fn users(&self, source: &Source) -> &[NodeId] {
        self.sources.get(source).map_or(&[], |users| &users.nodes)
    }

    fn count(&mut self, source: &Source, node: NodeId, user: User, arrives: bool, cache: &Cache) {
        let users = self.sources.entry(source.clone()).or_default();
        if arrives {
            users.nodes.push(node);
        } else {
            remove_one(&mut users.nodes, &node);
        }
        if let Some(attachable) = &users.attachable {
            self.slots.count_user(attachable, node, user, if arrives { 1 } else { -1 });
        }
        self.resolve(source, cache);
    }

    /// Follows a source to what it attaches now, or forgets it if it has no users.
    fn resolve(&mut self, source: &Source, cache: &Cache) {
        let Some(users) = self.sources.get_mut(source) else { return };
        let in_use = (!users.nodes.is_empty()).then_some(source);
        let volume_name = in_use.and_then(|it| it.volume_name(cache));
        if users.volume_name.as_ref() != volume_name {
            if let Some(old) = std::mem::replace(&mut users.volume_name, volume_name.cloned()) {
                unlist(&mut self.by_volume, &old, source);
            }
            if let Some(new) = volume_name {
                self.by_volume.entry(new.clone()).or_default().push(source.clone());
            }
        }
        let attachable = in_use.and_then(|it| it.attachable(cache));
        if users.attachable != attachable {
            let user = if matches!(source, Source::Volume(_)) { User::Attachment } else { User::Pod };
            for &node in &users.nodes {
                users.attachable.iter().for_each(|old| self.slots.count_user(old, node, user, -1));
                attachable.iter().for_each(|new| self.slots.count_user(new, node, user, 1));
            }
            users.attachable = attachable;
        }
        if in_use.is_none() {
            self.sources.remove(source);
        }
    }

    fn count_attachment(&mut self, Attachment { spec }: &Attachment, arrives: bool, cache: &Cache) {
        let Some(source) = spec.source.persistent_volume_name.clone().map(Source::Volume) else { return };
        if let Some(node) = cache.node_id(&spec.node_name) {
            self.count(&source, node, User::Attachment, arrives, cache);
        }
        if arrives {
            self.attachments.entry(spec.node_name.clone()).or_default().push(source);
        } else {
            unlist(&mut self.attachments, &spec.node_name, &source);
        }
    }

    fn node_changed(&mut self, node: NodeId, cache: &Cache) {
        let exists = cache.nodes().contains(node);
        if self.known_nodes.contains(node) != exists {
            self.known_nodes.set(node, exists);
            let attached = self.attachments.get(&cache.view(node).node().name).cloned();
            attached
                .iter()
                .flatten()
                .for_each(|source| self.count(source, node, User::Attachment, exists, cache));
        }
    }

    fn object_changed(&mut self, update: &Update, cache: &Cache) {
        let mut stale = Vec::new();
        if let Some((key, ..)) = update.object::<Claim>() {
            stale.push(Source::Claim(key.clone()));
        } else if let Some((key, ..)) = update.object::<Volume>() {
            stale.extend(self.by_volume.get(&key.name).into_iter().flatten().cloned());
        } else if update.object::<Class>().is_some() {
            stale.extend(self.sources.keys().cloned());
        } else if let Some((_, old, new)) = update.object::<Attachment>() {
            old.into_iter().for_each(|old| self.count_attachment(old, false, cache));
            new.into_iter().for_each(|new| self.count_attachment(new, true, cache));
        }
        stale.iter().for_each(|source| self.resolve(source, cache));
    }
}

impl Index for Usage {
    fn update(&mut self, update: &Update, cache: &Cache) {
        self.slots.begin_update();
        match *update {
            Update::PodPlaced(pod, node) => {
                Source::all_of(pod).for_each(|it| self.count(&it, node, User::Pod, true, cache))
            }
            Update::PodRemoved(pod, node) if pod.volumes.is_some() => {
                let user = if cache.is_preempted(pod) { User::PreemptedPod } else { User::Pod };
                Source::all_of(pod).for_each(|it| self.count(&it, node, user, false, cache))
            }
            Update::Node(node) => self.node_changed(node, cache),
            Update::Object { .. } => self.object_changed(update, cache),
            Update::PodRemoved(..) | Update::Eviction(..) => {}
        }
    }
}
