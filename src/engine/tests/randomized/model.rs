//! What the API server would hold, and the invariants on it. It shares no logic with the engine.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug)]
pub struct NodeModel {
    pub cpu: u32,
    pub zone: u32,
    pub cordoned: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Terminating,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Default)]
pub struct PodModel {
    pub name: String,
    pub group: Option<String>,
    pub controller: Option<u32>,
    pub cpu: u32,
    pub priority: i32,
    /// The extension point at which it waits, or empty.
    pub waits_at: &'static str,
    pub phase: Phase,
    pub node: Option<String>,
    /// Its `nominatedNodeName`.
    pub nominated: Option<String>,
    /// Where the engine keeps capacity for it while it waits: its nomination, or its gang's reservation.
    pub promised: Option<String>,
    /// From Reserve until it is bound.
    pub reserved: Option<String>,
    /// Where a bind has been sent whose outcome the engine does not know.
    pub sent_to: Option<String>,
    /// Whether an eviction has been requested and has not ended.
    pub is_victim: bool,
    /// The cutoff in its `GroupEviction` condition.
    pub eviction_cutoff: Option<String>,
    /// Until this second the engine may pass it over, since its eviction failed.
    pub spared_until: u64,
}

#[derive(Debug)]
pub struct GroupModel {
    pub min_member: usize,
    pub one_zone: bool,
    pub evicted_whole: bool,
}

#[derive(Default)]
pub struct ClusterModel {
    pub seed: u64,
    pub second: u64,
    pub nodes: BTreeMap<String, NodeModel>,
    pub pods: BTreeMap<String, PodModel>,
    pub groups: BTreeMap<String, GroupModel>,
}

/// A failed check prints the state that it was made on.
impl Drop for ClusterModel {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("seed {}, second {}", self.seed, self.second);
            self.nodes.iter().for_each(|node| println!("{node:?}"));
            self.groups.iter().for_each(|group| println!("{group:?}"));
            self.pods.values().for_each(|pod| println!("{pod:?}"));
        }
    }
}

impl PodModel {
    pub fn get_host(&self) -> Option<&String> {
        match self.phase {
            Phase::Pending => self.sent_to.as_ref().or(self.reserved.as_ref()),
            Phase::Running | Phase::Terminating => self.node.as_ref(),
            Phase::Succeeded | Phase::Failed => None,
        }
    }

    fn is_staying(&self) -> bool {
        self.get_host().is_some() && self.phase != Phase::Terminating && !self.is_victim
    }

    /// Whether it is or may be bound, and is not leaving.
    fn is_live(&self) -> bool {
        self.is_staying() && (self.phase == Phase::Running || self.sent_to.is_some())
    }

    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Pending && self.get_host().is_none()
    }
}

/// Whether all `requests` fit into `free`, by exhaustive search.
fn can_pack(requests: &[u32], free: &mut [u32]) -> bool {
    let Some((&request, rest)) = requests.split_last() else { return true };
    (0..free.len()).any(|index| {
        if free[index] < request || free[..index].contains(&free[index]) {
            return false;
        }
        free[index] -= request;
        let fits = can_pack(rest, free);
        free[index] += request;
        fits
    })
}

impl ClusterModel {
    /// The pod with its siblings.
    fn get_members<'a>(&'a self, pod: &'a PodModel) -> Vec<&'a PodModel> {
        match pod.group {
            None => vec![pod],
            Some(_) => self.pods.values().filter(|other| other.group == pod.group).collect(),
        }
    }

    fn get_group(&self, pod: &PodModel) -> Option<&GroupModel> {
        self.groups.get(pod.group.as_ref()?)
    }

    /// How many more members must start together. It is 0 for a started group of which too few exist.
    fn count_missing(&self, pod: &PodModel) -> usize {
        let members = self.get_members(pod);
        let count = |test: &dyn Fn(&PodModel) -> bool| members.iter().filter(|it| test(it)).count();
        let is_pending = |it: &PodModel| it.phase == Phase::Pending && !it.is_live();
        let is_active =
            |controller| count(&|it| it.controller == controller && (it.is_live() || is_pending(it))) > 0;
        let (live, pending) = (count(&PodModel::is_live), count(&is_pending));
        let is_current =
            |it: &PodModel| if it.controller.is_some() { is_active(it.controller) } else { live > 0 };
        let scheduled = live + count(&|it| it.phase == Phase::Succeeded && is_current(it));
        let min_member = self.get_group(pod).map_or(1, |group| group.min_member);

        let is_finished = |it: &PodModel| matches!(it.phase, Phase::Succeeded | Phase::Failed);
        let is_retry = count(&|it| is_finished(it) && it.controller.is_some() && is_current(it)) > 0
            && count(&|it| matches!(it.phase, Phase::Pending | Phase::Succeeded)) >= min_member;
        let has_started =
            count(&|it| it.is_live() && it.phase == Phase::Running) > 0 || scheduled > live || is_retry;
        if has_started && scheduled + pending < min_member { 0 } else { min_member.saturating_sub(scheduled) }
    }

    fn get_zones_in_use(&self, pod: &PodModel, counts: impl Fn(&PodModel) -> bool) -> BTreeSet<u32> {
        let members = self.get_members(pod).into_iter().filter(|it| counts(it));
        members.filter_map(|it| Some(self.nodes.get(it.get_host()?)?.zone)).collect()
    }

    fn sum_requests(&self, counts: impl Fn(&PodModel) -> bool) -> u32 {
        self.pods.values().filter(|pod| counts(pod)).map(|pod| pod.cpu).sum()
    }

    /// The waiting members that must start together, the pod's own alone if none must, and how many of them.
    fn get_starters<'a>(&'a self, pod: &'a PodModel) -> (Vec<&'a PodModel>, usize) {
        match self.count_missing(pod) {
            0 => (vec![pod], 1),
            missing => (self.get_members(pod).into_iter().filter(|it| it.is_waiting()).collect(), missing),
        }
    }

    /// Whether `count` of `starters` fit beside the pods that `stays` accepts and beside all other promises.
    fn can_start(&self, starters: &[&PodModel], count: usize, stays: impl Fn(&PodModel) -> bool) -> bool {
        let mut requests: Vec<_> = starters.iter().map(|pod| pod.cpu).collect();
        requests.sort_unstable();
        let Some(requests) = requests.get(..count) else { return false };
        let one_zone = self.get_group(starters[0]).is_some_and(|group| group.one_zone);
        let in_use = self.get_zones_in_use(starters[0], PodModel::is_staying);
        let mut free_by_zone = BTreeMap::<u32, Vec<u32>>::new();
        for (name, node) in self.nodes.iter().filter(|(_, node)| !node.cordoned) {
            let used = self.sum_requests(|pod| match pod.is_waiting() {
                true => pod.promised.as_ref() == Some(name) && starters.iter().all(|it| it.name != pod.name),
                false => pod.get_host() == Some(name) && stays(pod),
            });
            if !one_zone || in_use.is_empty() || in_use.contains(&node.zone) {
                free_by_zone
                    .entry(if one_zone { node.zone } else { 0 })
                    .or_default()
                    .push(node.cpu.saturating_sub(used));
            }
        }
        free_by_zone.values_mut().any(|free| can_pack(requests, free))
    }

    /// After the binds of one step have been sent.
    pub fn check_bind(&self, name: &str) {
        let pod = &self.pods[name];
        let node = pod.get_host().unwrap();
        assert!(
            self.sum_requests(|it| it.get_host() == Some(node)) <= self.nodes[node].cpu,
            "{name} overfills {node}"
        );
        assert!(!self.nodes[node].cordoned, "{name} goes to the cordoned {node}");
        assert_eq!(self.count_missing(pod), 0, "{name} starts below minMember");
        let one_zone = self.get_group(pod).is_some_and(|group| group.one_zone);
        assert!(
            !one_zone || self.get_zones_in_use(pod, PodModel::is_live).len() == 1,
            "{name} leaves its zone"
        );
    }

    /// Before the evictions of one step are carried out.
    pub fn check_need(&self, preemptor: &str) {
        let (starters, count) = self.get_starters(&self.pods[preemptor]);
        assert!(!self.can_start(&starters, count, |_| true), "{preemptor} evicts though it fits");
    }

    /// Once the victims of one step are known.
    pub fn check_eviction(&self, victim: &str, preemptor: &str) {
        let (evicted, pod) = (&self.pods[victim], &self.pods[preemptor]);
        if self.get_group(evicted).is_some_and(|group| group.evicted_whole) {
            let is_left =
                |it: &&PodModel| it.is_live() && (victim != preemptor || it.eviction_cutoff.is_some());
            assert!(!self.get_members(evicted).iter().any(is_left), "{victim} goes without its siblings");
        }
        if victim == preemptor {
            let is_marked = |it: &&PodModel| it.eviction_cutoff.is_some();
            return assert!(
                self.get_members(evicted).iter().any(is_marked),
                "{victim} goes for no preemptor"
            );
        }
        assert!(evicted.priority < pod.priority, "{preemptor} evicts {victim}");
        assert!(pod.group.is_none() || pod.group != evicted.group, "{preemptor} evicts its sibling {victim}");
        let (starters, count) = self.get_starters(pod);
        let fits = |nominee: &&&PodModel| {
            let Some((name, node)) = nominee.nominated.as_ref().and_then(|it| self.nodes.get_key_value(it))
            else {
                return false;
            };
            let nominees = starters.iter().filter(|it| it.nominated == nominee.nominated);
            let staying = self.sum_requests(|it| it.get_host() == Some(name) && it.is_staying());
            staying + nominees.map(|it| it.cpu).sum::<u32>() <= node.cpu
        };
        assert!(
            starters.iter().filter(fits).count() >= count,
            "{victim} goes, and {preemptor} still does not fit"
        );
    }

    /// A gang reserves capacity for no more members than it needs.
    pub fn check_promises(&self) {
        for pod in self.pods.values().filter(|it| it.is_waiting() && it.promised != it.nominated) {
            let promised = self.get_members(pod).iter().filter(|it| it.promised != it.nominated).count();
            assert!(
                promised <= self.get_group(pod).map_or(0, |it| it.min_member),
                "{} reserves too much",
                pod.name
            );
        }
    }

    /// The pods for which the engine has work left, each with that work.
    pub fn find_unserved_pods(&self) -> BTreeMap<String, &'static str> {
        let describe = |pod: &PodModel| match pod.phase {
            Phase::Running if pod.eviction_cutoff.is_some() => Some("outlives the rest of its gang"),
            Phase::Pending if !pod.is_waiting() => Some("has a node and is not bound"),
            Phase::Pending if pod.nominated.is_some() => Some("is nominated, and waits for nothing"),
            Phase::Pending if self.could_run(pod) => Some("waits, though it could run"),
            _ => None,
        };
        self.pods.values().filter_map(|pod| Some((pod.name.clone(), describe(pod)?))).collect()
    }

    /// A gang evicts below the lowest priority among the members that it needs.
    fn could_run(&self, pod: &PodModel) -> bool {
        let (mut starters, count) = self.get_starters(pod);
        if self.can_start(&starters, count, |_| true) {
            return true;
        }
        starters.sort_by_key(|it| -it.priority);
        let Some(priority) = starters.get(count - 1).map(|it| it.priority) else { return false };
        starters.retain(|it| it.priority >= priority);
        let is_evictable = |other: &PodModel| {
            other.priority < priority
                && other.spared_until <= self.second
                && (other.group.is_none() || other.group != pod.group)
        };
        self.can_start(&starters, count, |other| match self.get_group(other) {
            Some(group) if group.evicted_whole => {
                !self.get_members(other).into_iter().filter(|it| it.is_staying()).all(is_evictable)
            }
            _ => !is_evictable(other),
        })
    }
}
