//! PodDisruptionBudgets, and what is left of them.

use std::{collections::BTreeMap, rc::Rc};

use berth_framework::{
    Cache, Index, Interned, Kind, Labels, ObjectKey, Pod, PodQuery, Selector, Shape, Sym, Uid, Update,
    Watched,
};
use foldhash::HashMap;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

/// What preemption reads of a PodDisruptionBudget.
#[derive(PartialEq, Deserialize)]
pub struct DisruptionBudget {
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    selector: Option<Selector>,
    min_available: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
}

impl Spec {
    /// What the disruption controller would allow with `pod_count` pods, all healthy. `None` if the spec has no
    /// valid limit.
    fn compute_disruptions_allowed(&self, pod_count: u32) -> Option<i64> {
        let resolve = |limit: &IntOrString| match limit {
            IntOrString::Int(count) => Some(i64::from(*count)),
            IntOrString::String(text) => {
                let percent: u8 = text.strip_suffix('%')?.parse().ok()?;
                Some((i64::from(percent) * i64::from(pod_count) + 99) / 100)
            }
        };
        let allowed = match &self.max_unavailable {
            Some(limit) => resolve(limit)?,
            None => i64::from(pod_count) - resolve(self.min_available.as_ref()?)?,
        };
        Some(allowed.max(0))
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    disruptions_allowed: Option<i32>,
    /// Pods whose eviction is in the count already.
    disrupted_pods: Option<BTreeMap<String, Option<String>>>,
    /// These two are kept so that every recount by the controller shows as a change.
    current_healthy: Option<i32>,
    expected_pods: Option<i32>,
}

impl Watched for DisruptionBudget {
    const KIND: Kind =
        Kind { group: "policy", version: "v1", kind: "PodDisruptionBudget", plural: "poddisruptionbudgets" };
}

impl DisruptionBudget {
    /// As its controller last counted, or 0 if it has not. Our own recent evictions are not deducted.
    pub fn disruptions_allowed(&self) -> i64 {
        self.status.as_ref().and_then(|status| status.disruptions_allowed).unwrap_or(0).into()
    }

    /// What is left after the `charged` evictions. The API server always stores a status, so a budget without one
    /// is a manifest in a simulation, and is evaluated against the placed pods.
    fn compute_remaining(&self, namespace: &Sym, charged: &[Uid], snapshot: &Cache) -> i64 {
        let compute_from_spec = |spec: &Spec| {
            let namespaces = Some(vec![namespace.clone()].into());
            let query = PodQuery { namespaces, selector: spec.selector.clone()?, counts_terminating: false };
            let placed_count: i64 = snapshot.pods_matching(&query).iter().map(|(_, count)| count).sum();
            let evicted_count = charged.iter().filter(|victim| snapshot.placement(victim).is_none()).count();
            spec.compute_disruptions_allowed((placed_count + evicted_count as i64).try_into().ok()?)
        };
        let from_spec = self.spec.as_ref().filter(|_| self.status.is_none()).and_then(compute_from_spec);
        from_spec.unwrap_or_else(|| self.disruptions_allowed()) - charged.len() as i64
    }

    /// As in the eviction API, an empty selector matches every pod of the namespace, and an absent one none.
    fn selects(&self, pod: &Pod) -> bool {
        let selector = self.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        selector.is_some_and(|selector| selector.matches(pod))
    }

    fn has_counted(&self, pod: &Pod) -> bool {
        let disrupted = self.status.as_ref().and_then(|status| status.disrupted_pods.as_ref());
        disrupted.is_some_and(|names| names.contains_key(&*pod.name))
    }
}

/// Our evictions that each budget's status does not show yet. Without them, every preemptor of a burst would
/// spend the same allowance.
#[derive(Default)]
pub(crate) struct Charges(HashMap<ObjectKey, Vec<Uid>>);

impl Index for Charges {
    fn update(&mut self, update: &Update, cache: &Cache) {
        if let Update::Eviction(pod, _) = *update {
            let budgets = cache.objects_in::<DisruptionBudget>(pod.namespace());
            for (name, _) in budgets.filter(|(_, it)| it.selects(pod) && !it.has_counted(pod)) {
                let key = ObjectKey { namespace: pod.namespace().clone(), name: name.clone() };
                let victims = self.0.entry(key).or_default();
                victims.retain(|other| *other != pod.uid);
                victims.extend((cache.is_preempted(pod) && !pod.terminating).then(|| pod.uid.clone()));
            }
        } else if let Some((key, _, new)) = update.object::<DisruptionBudget>()
            && let Some(victims) = self.0.get_mut(key)
        {
            // The controller is taken to have seen the deletions that we have.
            victims.retain(|victim| cache.placement(victim).is_some_and(|it| !it.pod.terminating));
            if victims.is_empty() || new.is_none() {
                self.0.remove(key);
            }
        }
    }
}

/// What each budget would have left after the evictions that one search imagines.
pub struct Budgets<'a> {
    snapshot: &'a Cache,
    accounts: Vec<(&'a DisruptionBudget, i64)>,
    account_by_name: HashMap<(&'a Sym, &'a Sym), usize>,
    /// Replicas are under the same budgets.
    accounts_by_labels: HashMap<(&'a Interned<Shape>, &'a Labels), Rc<[usize]>>,
}

impl<'a> Budgets<'a> {
    /// Starts each budget at what it allows, less our evictions that its status does not show yet.
    pub fn new(snapshot: &'a Cache) -> Self {
        let (accounts, account_by_name, accounts_by_labels) = Default::default();
        Self { snapshot, accounts, account_by_name, accounts_by_labels }
    }

    /// Charges the pod to each of its budgets, and says whether all of them could afford it.
    pub fn spend(&mut self, pod: &'a Pod) -> bool {
        self.change(pod, -1)
    }

    /// Charges the pod only if all its budgets can afford it.
    pub fn try_spend(&mut self, pod: &'a Pod) -> bool {
        let affordable = self.spend(pod);
        if !affordable {
            self.refund(pod);
        }
        affordable
    }

    /// Takes back a [`spend`](Self::spend), whatever that said.
    pub fn refund(&mut self, pod: &'a Pod) {
        self.change(pod, 1);
    }

    fn change(&mut self, pod: &'a Pod, by: i64) -> bool {
        let accounts = self.accounts_of(pod);
        if accounts.is_empty() || self.snapshot.is_preempted(pod) {
            return true;
        }
        accounts.iter().fold(true, |affordable, &account| {
            let (budget, left) = &mut self.accounts[account];
            if budget.has_counted(pod) {
                return affordable;
            }
            *left += by;
            affordable && *left >= 0
        })
    }

    fn accounts_of(&mut self, pod: &'a Pod) -> Rc<[usize]> {
        let Self { snapshot, accounts, account_by_name, accounts_by_labels } = self;
        let open = |(name, budget): (&'a Sym, &'a DisruptionBudget)| {
            *account_by_name.entry((pod.namespace(), name)).or_insert_with(|| {
                let key = ObjectKey { namespace: pod.namespace().clone(), name: name.clone() };
                let charges = snapshot.index::<Charges>();
                let charged = charges.as_ref().and_then(|it| it.0.get(&key)).map_or(&[][..], Vec::as_slice);
                accounts.push((budget, budget.compute_remaining(pod.namespace(), charged, snapshot)));
                accounts.len() - 1
            })
        };
        let look_up = || {
            let budgets = snapshot.objects_in::<DisruptionBudget>(pod.namespace());
            budgets.filter(|(_, budget)| budget.selects(pod)).map(open).collect()
        };
        accounts_by_labels.entry((&pod.shape, &pod.own_labels)).or_insert_with(look_up).clone()
    }
}
