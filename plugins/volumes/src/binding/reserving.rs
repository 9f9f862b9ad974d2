//! Reserve promises each unbound claim a volume or a node. PreBind writes that, and waits for the claims.

use berth_framework::{Cache, Cycle, Outcome, PreBind, Refusal, Reserve, Sym, Task};
use futures::future::try_join_all;
use tokio::time::timeout;

use super::{
    VolumeBinding,
    claims::{Claims, Unbound},
    errand::Errand,
    ledger::{Choice, Ledger},
    stock::Item,
    waiting::Waiting,
    writes::SharedWrite,
};
use crate::{
    index,
    objects::{Volume, claim_key, named},
};

struct Errands(Vec<Errand>);
/// Those whose writes PreBind has begun.
struct StartedErrands(Vec<Errand>);

fn plan(unbound: &Unbound, pick: Option<&Item>, node: &Sym, cache: &Cache) -> Option<Errand> {
    let choice = match (&unbound.commitment, pick) {
        (Some(choice), _) => choice.clone(),
        (None, Some((_, volume))) => Choice::Volume(volume.name.clone()),
        (None, None) => unbound.class.provisioner.as_ref().map(|_| Choice::ProvisionOn(node.clone()))?,
    };
    let (version, is_new) = match &choice {
        Choice::Volume(name) => named::<Volume>(cache, name).map(|it| (&it.version, it.claim.is_none()))?,
        Choice::ProvisionOn(other) if other != node && !unbound.claim.is_multi_node() => return None,
        Choice::ProvisionOn(_) => (&unbound.claim.version, unbound.claim.selected_node.is_none()),
    };
    Some(Errand {
        claim: unbound.key.clone(),
        claim_uid: unbound.claim.uid.clone(),
        node: node.clone(),
        choice,
        version: version.clone(),
        write: is_new.then(SharedWrite::default),
    })
}

fn plan_all(claims: Claims, node: &Sym, cache: &Cache) -> Option<Vec<Errand>> {
    let mut picks = Vec::new();
    claims.pick(cache.node_id(node)?, &mut picks);
    claims.unbound.iter().zip(picks).map(|(unbound, pick)| plan(unbound, pick, node, cache)).collect()
}

impl Reserve for VolumeBinding {
    fn reserve(&self, cycle: &mut Cycle, node: &Sym) -> Outcome {
        let (pod, cache) = (cycle.pod, cycle.snapshot);
        if pod.volume_claims().is_empty() {
            return Ok(());
        }
        let mut ledger = index::<Ledger>(cache)?;
        let mut planned = plan_all(Claims::of(pod, &mut ledger, cache)?, node, cache)
            .ok_or_else(|| Refusal::Error(format!("node {node} cannot serve the pod's claims")))?;
        for errand in planned.iter_mut().filter(|errand| errand.write.is_some()) {
            errand.write = Some(ledger.promise(&errand.claim, &errand.choice, &pod.uid, cache));
        }
        cycle.state.insert(Errands(planned));
        Ok(())
    }

    fn unreserve(&self, cycle: &mut Cycle, _: &Sym) {
        let (pod, cache) = (cycle.pod, cycle.snapshot);
        for claim in pod.volume_claims().iter().map(|used| claim_key(pod, &used.name)) {
            if let (Some(mut ledger), Some(mut waiting)) =
                (cache.index_mut::<Ledger>(), cache.index_mut::<Waiting>())
            {
                ledger.release(&claim, &pod.uid, cache);
                waiting.cancel(&claim, &pod.uid);
            }
        }
    }
}

impl PreBind for VolumeBinding {
    fn pre_bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<Outcome>> {
        let Errands(errands) = cycle.state.take().filter(|Errands(errands)| !errands.is_empty())?;
        let (client, patience) = (self.client.clone()?, self.bind_timeout);
        let mut waiting = cycle.snapshot.index_mut::<Waiting>()?;
        let endings: Vec<_> =
            errands.iter().map(|it| waiting.add(&cycle.pod.uid, it, cycle.snapshot)).collect();
        cycle.state.insert(StartedErrands(errands.clone()));
        let work = async move {
            for errand in &errands {
                errand.write(&client).await?;
            }
            let waits = errands.iter().zip(endings).map(|(errand, ending)| async move {
                let name = &errand.claim.name;
                let ended = timeout(patience, ending).await.ok().and_then(Result::ok);
                ended.ok_or_else(|| {
                    format!("persistentvolumeclaim {name:?} was not bound within {patience:?}")
                })?
            });
            try_join_all(waits).await.map(drop)
        };
        Some(Box::pin(async {
            work.await.map_err(|problem| Refusal::Error(format!("binding volumes: {problem}")))
        }))
    }

    fn pins_pod(&self, cycle: &mut Cycle, _: &Sym) -> bool {
        let started = cycle.state.get::<StartedErrands>();
        started.is_some_and(|StartedErrands(errands)| errands.iter().any(|it| it.pins_pod(cycle.snapshot)))
    }
}
