//! The nodes that fit a pod, and how each plugin scores them.

use std::cmp::Reverse;

use berth_framework::{
    Cache, Feasible, NodeSet, Sym,
    runtime::{Failure, Scorecard},
};

use super::topology::Confinement;
use crate::{engine::Inquiry, page::Page};

pub struct Ranking {
    /// In the order of the scores.
    nodes: Vec<Sym>,
    card: Scorecard,
}

impl Ranking {
    pub fn new(
        inquiry: &mut Inquiry,
        confinement: Option<&Confinement>,
        snapshot: &Cache,
    ) -> Result<Option<Self>, Failure> {
        let fitting = inquiry.filters.fitting(snapshot)?;
        let admitted = fitting.iter().filter(|&node| confinement.is_none_or(|it| it.admits(node)));
        let feasible = Feasible::from(NodeSet::from_iter(admitted));
        let nodes: Vec<_> = feasible.list().iter().map(|&it| snapshot.view(it).node().name.clone()).collect();
        if nodes.is_empty() {
            return Ok(None);
        }
        let card = match inquiry.scorecard(&feasible) {
            // The scheduler does not score a single feasible node, so a Score plugin's error does not fail the pod.
            Err(_) if nodes.len() == 1 => {
                Scorecard { totals: vec![0], scores: Vec::new(), skipped: Vec::new() }
            }
            card => card?,
        };
        Ok(Some(Self { card, nodes }))
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// `None` if the node does not fit.
    pub fn rank(&self, node: &Sym) -> Option<usize> {
        self.nodes.iter().position(|it| it == node).map(|at| self.card.rank(at))
    }

    /// The best nodes, and the `own` node with its `remark` even if it is not among them.
    pub fn write(&self, page: &mut Page, top: usize, own: &Sym, remark: &str) {
        let Scorecard { totals, scores, skipped } = &self.card;
        let mut order: Vec<_> = (0..self.nodes.len()).collect();
        order.sort_by_key(|&at| (Reverse(totals[at]), self.nodes[at] != *own, &self.nodes[at]));
        let shown = order.iter().enumerate().filter(|&(place, &at)| place < top || self.nodes[at] == *own);
        // Names can be too long to head a column, so letters stand for them.
        let shown: Vec<_> = ('A'..).map(String::from).zip(shown.map(|(_, &at)| at)).collect();

        page.heading("Best nodes");
        let head = ["", "RANK", "TOTAL", "NODE", ""].map(String::from);
        page.table([head].into_iter().chain(shown.iter().map(|&(ref letter, at)| {
            let ties = totals.iter().filter(|&&total| total == totals[at]).count();
            let rank = format!("{}{}", self.card.rank(at), if ties > 1 { "=" } else { "" });
            let remark = if self.nodes[at] == *own { remark } else { "" };
            [letter.clone(), rank, totals[at].to_string(), self.nodes[at].to_string(), remark.into()]
        })));

        page.heading("Scores (raw > normalised > weighted)");
        let row = |start: [&str; 2], cell: &dyn Fn(&String, usize) -> String| {
            let cells = shown.iter().map(|(letter, at)| cell(letter, *at));
            start.into_iter().map(String::from).chain(cells).collect::<Vec<_>>()
        };
        let rows = scores.iter().map(|it| {
            row([&it.plugin, &it.weight.to_string()], &|_, at| {
                let (raw, normalised) = (it.raw[at], it.normalised[at]);
                format!("{raw} > {normalised} > {}", normalised * i64::from(it.weight))
            })
        });
        page.table([row(["PLUGIN", "WEIGHT"], &|letter, _| letter.clone())].into_iter().chain(rows));
        if !skipped.is_empty() {
            page.line(format!(
                "  No say: {}",
                skipped.iter().map(Sym::as_str).collect::<Vec<_>>().join(", ")
            ));
        }
    }
}
