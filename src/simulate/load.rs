//! Turns objects into the world of a cluster that has been given them.

mod from_files;

use std::{collections::BTreeSet, mem, path::PathBuf, sync::Arc};

use anyhow::{Context, anyhow, ensure};
use berth_framework::{Kind, Needs, Node, ObjectKey, Pod, Sym, Uid};
use foldhash::{HashMap, HashSet};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Progress, World,
    admission::{Admission, Draft},
    budget::Budget,
    copies::Copies,
    ephemeral,
    files::{self, Object, in_field},
    kinds::{CLAIM, DEVICE_CLAIM, FOR_ADMISSION, NAMESPACE},
    workloads::{Order, Workloads},
    world::Watching,
};
use crate::{
    cluster::snapshot::{Listed, Reader},
    config::text::printable,
    engine::{Change, Feed},
};

const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
/// A DaemonSet's pod is named after it and a node, each of which may have 253 bytes.
const MAX_POD_NAME_BYTES: usize = 512;

/// Gathers objects. A later one replaces an earlier one of the same name.
#[derive(Default)]
pub struct Loader {
    needs: Needs,
    feeds: Vec<Feed>,
    world: World,
    node_positions: HashMap<Sym, usize>,
    /// Pods wait here for the end of the input, since their classes may come after them.
    drafts: Vec<Draft>,
    uids: HashSet<Uid>,
    /// What controllers would make. It yields to anything of the same name in the input.
    implied: Vec<Watching>,
    /// Applying a claim's manifest again does not take away what it has been given, so these yield too.
    claim_manifests: Vec<Watching>,
    admission: Admission,
    workloads: Workloads,
    copies: Copies,
    budget: Budget,
    generated_names: usize,
    objects_read: usize,
    progress: Progress,
}

impl Loader {
    /// Keeps what the plugins have declared that they need.
    pub fn new(needs: &Needs) -> Self {
        Self { needs: needs.clone(), feeds: Feed::all(needs).collect(), ..Self::default() }
    }

    /// Has a node copied, once it comes, this many times.
    pub fn copy_node(&mut self, name: &str, count: usize) -> anyhow::Result<()> {
        self.copies.order(name, count)
    }

    /// What to list of a live cluster.
    fn kinds(&self) -> Vec<Kind> {
        let mut kinds = Vec::new();
        for kind in self.feeds.iter().map(|feed| feed.kind()).chain(FOR_ADMISSION) {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        kinds
    }

    /// Adds the objects of a live cluster.
    pub fn read_cluster(&mut self, reader: &Reader) -> anyhow::Result<()> {
        self.kinds().into_iter().try_for_each(|kind| {
            reader.list(kind, &mut |Listed { namespace, name, json }| {
                self.count_object();
                self.add_live(kind, namespace, name, json);
                Ok(())
            })
        })
    }

    /// Adds an object of a live cluster, whose controllers have made their own pods. One that cannot be
    /// decoded is left out with a warning, as the daemon leaves it out.
    pub fn add_live(&mut self, kind: Kind, namespace: &str, name: &str, json: &str) {
        let (api_version, kind) = (&kind.api_version(), kind.kind);
        if let Err(error) = self.add(Object { api_version, kind, namespace, name, stored: true, json }) {
            let key = ObjectKey { namespace: namespace.into(), name: name.into() };
            self.world.warnings.push(format!("{kind} {key} is left out: {error:#}"));
        }
    }

    /// Adds the objects of files, folders and `-` (standard input), and says how many they held.
    pub fn read(&mut self, inputs: &[PathBuf]) -> anyhow::Result<usize> {
        let before = self.objects_read;
        files::read(inputs, self)?;
        Ok(self.objects_read - before)
    }

    /// Makes the pods that workloads lack, and admits every pod that no API server has seen.
    pub fn finish(mut self) -> anyhow::Result<World> {
        self.make_pods().map_err(|error| anyhow!(printable(&format!("{error:#}"))))?;
        let namespaces: HashSet<_> = self.world.pods.iter().map(|pod| pod.namespace()).collect();
        for name in namespaces.into_iter().cloned().collect::<BTreeSet<_>>() {
            let namespace = json!({"metadata": {"name": *name, "labels": {NAMESPACE_LABEL: *name}}});
            self.imply(NAMESPACE, "", &name, &namespace.to_string())?;
        }
        self.world.objects.splice(..0, self.implied.into_iter().chain(self.claim_manifests));
        Ok(self.world)
    }

    fn count_object(&mut self) {
        self.objects_read += 1;
        self.progress.show(|| format!("Reading: {} objects", self.objects_read));
    }

    /// Says whether the object plays a part.
    fn add(&mut self, object: Object) -> anyhow::Result<bool> {
        let is_read = self.admission.add(object)? | self.feed(object, 1)?;
        for (name, json) in self.copies.of(object, &mut self.budget)? {
            self.feed(Object { name: &name, json: &json, ..object }, 1)?;
        }
        Ok(is_read)
    }

    /// Any claims that it implies are charged to the budget `charge_count` times.
    fn feed(&mut self, object: Object, charge_count: usize) -> anyhow::Result<bool> {
        if object.is(Kind::POD) {
            check_name(object.name)?;
        }
        let feeds: Vec<_> = self.feeds.iter().copied().filter(|feed| object.is(feed.kind())).collect();
        let labelled = (object.is(NAMESPACE) && !object.stored).then(|| labelled(object)).transpose()?;
        let json = labelled.as_deref().unwrap_or(object.json);
        for &feed in &feeds {
            let change = feed.present(object.namespace, object.name, json, &self.needs);
            match (change.map_err(|error| in_field("", json, &error))?, feed) {
                (Change::Pod(pod), _) => self.add_pod(pod, json, charge_count)?,
                (Change::Node(node), _) => self.add_node(*node),
                (Change::Object(_, key, Some(decoded)), Feed::Objects(watch)) => {
                    let yields = !object.stored && [CLAIM, DEVICE_CLAIM].contains(&watch.kind);
                    let objects = if yields { &mut self.claim_manifests } else { &mut self.world.objects };
                    objects.push((watch, key, decoded));
                }
                _ => {}
            }
        }
        Ok(!feeds.is_empty())
    }

    /// A pod that is refused is refused alike if it is given again.
    fn add_pod(&mut self, pod: Arc<Pod>, json: &str, charge_count: usize) -> anyhow::Result<()> {
        for (name, claim) in ephemeral::claims(&pod, json)? {
            self.imply_claim(pod.namespace(), &name, &claim.to_string(), charge_count)?;
        }
        let draft = self.admission.draft(pod, json)?;
        let is_new = self.uids.insert(draft.pod.uid.clone());
        ensure!(is_new, "it comes twice, or shares its UID with another pod");
        self.drafts.push(draft);
        Ok(())
    }

    fn add_node(&mut self, node: Node) {
        let nodes = &mut self.world.nodes;
        let position = *self.node_positions.entry(node.name.clone()).or_insert(nodes.len());
        match nodes.get_mut(position) {
            Some(earlier) => *earlier = node,
            None => nodes.push(node),
        }
    }

    /// Adds an object that a controller would make, unless the input has it.
    fn imply(&mut self, kind: Kind, namespace: &str, name: &str, json: &str) -> anyhow::Result<()> {
        for watch in self.needs.watches.iter().filter(|watch| watch.kind == kind) {
            let change = Feed::Objects(*watch).present(namespace, name, json, &self.needs);
            let change = change.map_err(|error| in_field("", json, &error));
            if let Change::Object(_, key, Some(decoded)) =
                change.with_context(|| format!("its {} {name}", kind.kind))?
            {
                self.implied.push((*watch, key, decoded));
            }
        }
        Ok(())
    }

    fn imply_claim(
        &mut self,
        namespace: &str,
        name: &str,
        json: &str,
        charge_count: usize,
    ) -> anyhow::Result<()> {
        self.budget.add_claims(charge_count)?;
        self.budget.add_objects(name.len() + json.len(), charge_count)?;
        self.imply(CLAIM, namespace, name, json)
    }

    /// The first replica is charged to the budget for all of them, so a workload past a limit fails at once.
    fn make_replicas(&mut self, order: &Order) -> anyhow::Result<()> {
        let (replica_count, first_index) = (order.get_replica_count(), self.drafts.len());
        order.make(&mut |kind, namespace, name, json| {
            let charge_count = if self.drafts.len() == first_index { replica_count } else { 0 };
            match kind {
                Kind::POD => {
                    self.budget.add_json(json.len(), charge_count)?;
                    let pod = Object { api_version: "v1", kind: "Pod", namespace, name, stored: false, json };
                    self.feed(pod, charge_count).with_context(|| format!("its pod {name}"))?;
                    match &self.drafts[first_index..] {
                        [first] => self.budget.add_replicas(&first.pod, replica_count),
                        [first, second] if first.pod.shape != second.pod.shape => {
                            self.budget.add_shapes(&second.pod.shape, replica_count)
                        }
                        _ => Ok(()),
                    }
                }
                CLAIM => self.imply_claim(namespace, name, json, charge_count),
                _ => self.imply(kind, namespace, name, json),
            }
        })
    }

    fn make_pods(&mut self) -> anyhow::Result<()> {
        let workloads = mem::take(&mut self.workloads);
        self.remove_superseded(&workloads);
        self.world.added_nodes = self.copies.finish(&self.world.nodes, &mut self.drafts, &mut self.budget)?;

        let given = self.drafts.len();
        let pods = self.drafts.iter().map(|draft| &*draft.pod);
        for order in workloads.orders(pods, &self.world.nodes, &mut self.budget, &mut self.world.warnings)? {
            self.make_replicas(&order).with_context(|| order.to_string())?;
        }
        // A node has its daemons before anything else comes to it. Other manifests queue behind what exists.
        let latest = self.drafts.iter().map(|draft| draft.pod.created).max().unwrap_or_default();
        let is_undated = |pod: &Pod| pod.created == Timestamp::UNIX_EPOCH && pod.node_name.is_none();
        for Draft { pod, .. } in
            self.drafts.iter_mut().filter(|it| is_undated(&it.pod) && !it.pod.is_daemon())
        {
            Arc::make_mut(pod).created = latest;
        }
        let made = self.drafts.split_off(given);
        let (daemons, others): (Vec<_>, Vec<_>) = made.into_iter().partition(|it| it.pod.is_daemon());
        let drafts = daemons.into_iter().chain(self.drafts.drain(..)).chain(others);
        self.world.pods = self.admission.admit(drafts, &mut self.world.warnings)?;
        Ok(())
    }

    /// Takes out the stored pods that a manifest stands for: their own, or their workload's.
    fn remove_superseded(&mut self, workloads: &Workloads) {
        let has_stored = self.drafts.iter().any(|draft| draft.stored);
        let manifests = self.drafts.iter().filter(|draft| has_stored && !draft.stored);
        let names: HashSet<_> = manifests.map(|draft| draft.pod.to_string()).collect();
        let is_superseded = |Draft { pod, stored, .. }: &mut Draft| {
            *stored && (workloads.replaces(pod) || (!names.is_empty() && names.contains(&pod.to_string())))
        };
        let gone: Vec<_> = self.drafts.extract_if(.., is_superseded).map(|draft| draft.pod).collect();
        self.world.replaced = gone.len();
        self.world.remove_claims_made_for(&gone);
    }
}

/// A pod's name is repeated in the name of each of its ephemeral claims.
fn check_name(name: &str) -> anyhow::Result<()> {
    ensure!(name.len() <= MAX_POD_NAME_BYTES, "a pod's name exceeds the limit of {MAX_POD_NAME_BYTES} bytes");
    Ok(())
}

/// A Namespace's manifest, with the label that the API server gives it.
fn labelled(namespace: Object) -> anyhow::Result<String> {
    let mut whole: Value = serde_json::from_str(namespace.json)?;
    if let Some(metadata) = whole.get_mut("metadata").and_then(Value::as_object_mut)
        && let labels @ (Value::Null | Value::Object(_)) = metadata.entry("labels").or_insert(Value::Null)
    {
        labels[NAMESPACE_LABEL] = namespace.name.into();
    }
    Ok(whole.to_string())
}
