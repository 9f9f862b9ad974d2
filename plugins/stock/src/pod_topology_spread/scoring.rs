use berth_framework::{
    Cache, Cycle, Feasible, MAX_SCORE, NodeSet, NodeView, Pod, Score, Sym, WhenUnsatisfiable, normalize,
};

use super::{PodTopologySpread, Rule, fully_labelled};

/// The raw score of a node that lacks a label it needs. Real ones are never negative.
const UNRATED: i64 = -1;

/// How crowded each node's domains are, over all `ScheduleAnyway` constraints.
pub struct Crowding {
    rated: NodeSet,
    by_node: Vec<f64>,
}

impl Score for PodTopologySpread {
    type State = Crowding;

    fn pre_score(&self, cycle: &mut Cycle, feasible: &Feasible) -> Result<Option<Crowding>, String> {
        let Cycle { pod, snapshot, .. } = *cycle;
        let rules = self.rules(pod, WhenUnsatisfiable::ScheduleAnyway, snapshot);
        if rules.is_empty() {
            return Ok(None);
        }
        // The system's defaults still spread by host on a cluster without zones.
        let lenient = self.defaults.are_systems && pod.shape.spread.is_empty();
        let eligible = if lenient { snapshot.nodes().clone() } else { fully_labelled(&rules, snapshot) };
        let mut crowding =
            Crowding { rated: feasible.set().clone(), by_node: vec![0.0; snapshot.slot_count()] };
        crowding.rated.intersect_with(&eligible);
        for rule in &rules {
            if rule.constraint.topology_key == self.hostname {
                crowding.add_by_host(rule, snapshot);
            } else {
                crowding.add_by_domain(rule, eligible.clone(), pod, snapshot);
            }
        }
        Ok(Some(crowding))
    }

    #[inline(always)]
    fn score(&self, crowding: &Crowding, node: NodeView) -> i64 {
        // Adding a half rounds these non-negative numbers without a call into the maths library.
        if crowding.rated.contains(node.id()) {
            (crowding.by_node[node.id().index()] + 0.5) as i64
        } else {
            UNRATED
        }
    }

    fn normalize(&self, _: &Crowding, scores: &mut [i64]) {
        let (least, most) = normalize::range(scores.iter().copied().filter(|&score| score != UNRATED));
        normalize::remap(scores, UNRATED, most.max(UNRATED), |score| match score {
            UNRATED => 0,
            _ if most == 0 => MAX_SCORE,
            _ => normalize::share_of_highest(most + least - score, most),
        });
    }
}

impl Crowding {
    fn add_by_host(&mut self, rule: &Rule, snapshot: &Cache) {
        let penalty = penalty(rule, self.rated.len());
        let mut pods = vec![0; self.by_node.len()];
        rule.matching_pods(snapshot).iter().for_each(|(node, count)| pods[node.index()] = count as i32);
        for ((crowding, pods), domain) in
            self.by_node.iter_mut().zip(pods).zip(rule.topology.domain_by_node())
        {
            *crowding += if domain.is_some() { penalty(pods.into()) } else { 0.0 };
        }
    }

    fn add_by_domain(&mut self, rule: &Rule, eligible: NodeSet, pod: &Pod, snapshot: &Cache) {
        let topology = &rule.topology;
        let included = rule.included(eligible, pod, snapshot);
        let mut counts = rule.count_by_domain(&included, snapshot).by_domain().to_vec();
        let mut domains = topology.domains_of(&self.rated).count();

        // kube-scheduler lumps nodes without the label together with those whose value is empty.
        let blank = topology.domain_named(&Sym::default());
        if let Some(blank) = blank {
            let matching = rule.matching_pods(snapshot);
            let unlabelled = matching
                .iter()
                .filter(|&(node, _)| included.contains(node) && topology.domain(node).is_none());
            counts[blank] += unlabelled.map(|(_, pods)| pods).sum::<i64>();
        }
        let blank_is_counted =
            blank.is_some_and(|blank| topology.domains_of(&self.rated).any(|it| it == blank));
        domains += usize::from(!self.rated.is_subset(topology.labelled()) && !blank_is_counted);

        let penalties: Vec<_> = counts.into_iter().map(penalty(rule, domains)).collect();
        for (crowding, domain) in self.by_node.iter_mut().zip(topology.domain_by_node()) {
            *crowding += domain.map_or(0.0, |domain| penalties[domain]);
        }
    }
}

/// A pod weighs more where there are more domains to choose from, and a large `maxSkew` blurs differences.
fn penalty(rule: &Rule, domains: usize) -> impl Fn(i64) -> f64 + use<> {
    let weight = ((domains + 2) as f64).ln();
    let blur = f64::from(rule.constraint.max_skew.max(1) - 1);
    move |pods| pods as f64 * weight + blur
}
