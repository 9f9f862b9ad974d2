//! kube-scheduler's HTTP extender protocol.

mod endpoint;
mod messages;
mod review;
mod verbs;

use std::{cell::RefCell, sync::Arc};

use berth_framework::{
    Bind, BindOutcome, Cache, Cycle, Event, Extender, Handle, Interest, NodeSet, Nomination, Pod, Review,
    Sym, Task, Vetted, WakeUp, Whole,
};
use kube::Client;

pub use self::endpoint::Endpoint;
use self::verbs::Conversation;
use crate::config::Verb;

/// Every extender of a configuration, in its order.
pub struct Extenders {
    endpoints: Vec<Arc<Endpoint>>,
    client: Option<Client>,
    /// By node index. Every question shares them, until one is about a node that they lack.
    names: RefCell<Arc<[Sym]>>,
}

impl Extenders {
    pub const NAME: &str = "Extenders";

    pub fn new(endpoints: Vec<Endpoint>, handle: &Handle) -> Self {
        for endpoint in &endpoints {
            handle.keep_whole(Whole::PendingPods);
            if !endpoint.spec.caches_nodes() && (endpoint.has(Verb::Filter) || endpoint.has(Verb::Prioritize))
            {
                handle.keep_whole(Whole::Nodes);
            }
            if !endpoint.spec.caches_nodes() && endpoint.has(Verb::Preempt) {
                handle.keep_whole(Whole::BoundPods);
            }
        }
        Self {
            endpoints: endpoints.into_iter().map(Arc::new).collect(),
            client: handle.client().cloned(),
            names: RefCell::default(),
        }
    }

    fn names_covering(&self, nodes: &NodeSet, snapshot: &Cache) -> Arc<[Sym]> {
        let name = |id| &snapshot.view(id).node().name;
        let mut names = self.names.borrow_mut();
        if nodes.iter().any(|id| names.get(id.index()) != Some(name(id))) {
            let mut fresh = Vec::new();
            for id in snapshot.nodes().iter() {
                fresh.resize_with(id.index(), Sym::default);
                fresh.push(name(id).clone());
            }
            *names = fresh.into();
        }
        names.clone()
    }

    fn conversation(&self, pod: &Arc<Pod>) -> Conversation {
        let endpoints = self.endpoints.iter().filter(|endpoint| endpoint.concerns(pod)).cloned().collect();
        Conversation { pod: pod.clone(), endpoints }
    }
}

impl Extender for Extenders {
    fn interest(&self, pod: &Pod) -> Option<Interest> {
        let mut interest = Interest::default();
        for (position, endpoint) in self.endpoints.iter().enumerate().filter(|(_, it)| it.concerns(pod)) {
            interest.lane |= 1 << position;
            interest.reviews |= endpoint.has(Verb::Filter) || endpoint.has(Verb::Prioritize);
            interest.vets |= endpoint.has(Verb::Preempt);
            interest.binds |= endpoint.has(Verb::Bind);
        }
        (interest.lane != 0).then_some(interest)
    }

    fn review(&self, pod: &Arc<Pod>, nodes: &NodeSet, snapshot: &Cache) -> Task<Result<Review, String>> {
        let json = |id| snapshot.view(id).node().json.as_ref().map(|json| json.0.clone());
        let asked = nodes.iter().map(|id| (id, json(id))).collect();
        Box::pin(self.conversation(pod).review(self.names_covering(nodes, snapshot), asked))
    }

    fn vet(
        &self,
        pod: &Arc<Pod>,
        nominations: &[Nomination],
        snapshot: &Cache,
    ) -> Task<Result<Vetted, String>> {
        let proposal = |it: &Nomination| {
            let victims = it.victims.iter().map(|pod| pod.uid.clone()).collect();
            (snapshot.view(it.node).node().name.clone(), (victims, it.budget_violations))
        };
        let nameable = nominations.iter().flat_map(|it| snapshot.view(it.node).pods().chain(&it.victims));
        let known = nameable.map(|pod| (pod.uid.clone(), pod.clone())).collect();
        Box::pin(self.conversation(pod).vet(nominations.iter().map(proposal).collect(), known))
    }
}

impl Bind for Extenders {
    fn bind(&self, cycle: &mut Cycle, node: &Sym) -> Option<Task<BindOutcome>> {
        let endpoint = self.endpoints.iter().find(|it| it.has(Verb::Bind) && it.concerns(cycle.pod))?;
        Some(Box::pin(verbs::bind(endpoint.clone(), self.client.clone()?, cycle.pod.clone(), node.clone())))
    }
}

impl WakeUp for Extenders {
    /// What an extender judges by is unknown, so any change of a node or its pods may help.
    fn notices(&self, event: &Event) -> bool {
        matches!(event, Event::NodeUpdated { .. } | Event::Pod { old: Some(_), .. })
    }
}
