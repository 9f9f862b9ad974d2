//! Reserve, Unreserve and PreBind.

use std::sync::Arc;

use berth_framework::{Cache, Cycle, Outcome, Pod, PreBind, Refusal, Reserve, Sym, Task};

use crate::{
    DynamicResources,
    api::Claim,
    extended,
    filtering::Prospects,
    grant::Grant,
    inventory,
    inventory::Inventory,
    search::solve,
    uses_devices,
    writes::{Reservation, Target, Undo},
};

struct Reservations(Vec<Reservation>);

impl Reserve for DynamicResources {
    fn reserve(&self, cycle: &mut Cycle, node: &Sym) -> Outcome {
        let (pod, snapshot) = (cycle.pod, cycle.snapshot);
        if !uses_devices(pod, snapshot) {
            return Ok(());
        }
        // The verdicts are updated in place only while no pod in flight holds on to them.
        cycle.state.take::<Prospects>();
        let mut inventory = inventory(snapshot)?;
        let reservations = self.choose(pod, node, &inventory, snapshot).map_err(Refusal::Error)?;
        for Reservation { key, grant, ticket, .. } in &reservations {
            inventory.ledger.reserve(key, ticket, grant.clone());
            inventory.reconcile(key, snapshot);
        }
        cycle.state.insert(Reservations(reservations));
        Ok(())
    }

    fn unreserve(&self, cycle: &mut Cycle, _: &Sym) {
        let Some(Reservations(reservations)) = cycle.state.take() else { return };
        let Ok(mut inventory) = inventory(cycle.snapshot) else { return };
        for reservation in reservations {
            let withdrawal = inventory.ledger.withdraw(&reservation.key, &reservation.ticket);
            inventory.reconcile(&reservation.key, cycle.snapshot);
            if let Some(writer) = self.writer.as_ref().filter(|_| withdrawal.touched_claim) {
                writer.undo(&inventory.chores, cycle.pod, Undo::rollback(reservation, withdrawal.was_last));
            }
        }
    }
}

impl PreBind for DynamicResources {
    fn pre_bind(&self, cycle: &mut Cycle, _: &Sym) -> Option<Task<Outcome>> {
        let Reservations(reservations) = cycle.state.get()?;
        let (writer, pod) = (self.writer.clone()?, cycle.pod.clone());
        let mut inventory = cycle.snapshot.index_mut::<Inventory>()?;
        let with_updates = |it: &Reservation| {
            (it.clone(), it.allocation.has_binding_conditions().then(|| inventory.follow(&it.key)))
        };
        let reservations: Vec<_> = reservations.iter().map(with_updates).collect();
        (!reservations.is_empty()).then(|| {
            Box::pin(async move { writer.commit(&pod, reservations).await.map_err(Refusal::Error) }) as _
        })
    }
}

impl DynamicResources {
    /// Looks at the claims afresh, since an extender may have kept the cycle waiting since Filter.
    fn choose(
        &self,
        pod: &Pod,
        name: &Sym,
        inventory: &Inventory,
        snapshot: &Cache,
    ) -> Result<Vec<Reservation>, String> {
        let gone = || format!("the devices of node {name} are no longer available");
        let node = snapshot.view(snapshot.node_id(name).ok_or_else(gone)?).node();
        let needs = self.needs(pod, inventory, snapshot)?;
        if !needs.allocated.iter().all(|allocated| allocated.is_usable_on(node)) {
            return Err(gone());
        }
        let (surveyor, specs, mut steps) =
            (inventory.surveyor(snapshot), needs.demand.claims_on(node), self.steps);
        let grants = solve(&surveyor, &specs, node, &mut steps, |picks| {
            let grant = |(claim, spec)| {
                let own: Vec<_> = picks.iter().filter(|pick| pick.claim == claim).copied().collect();
                Arc::new(Grant::new(spec, &own, name, &surveyor))
            };
            specs.iter().enumerate().map(grant).collect::<Vec<_>>()
        });

        let existing = |claim: &Claim| Target::Existing(Box::new(claim.clone()));
        let allocated = needs.allocated.into_iter();
        let allocated =
            allocated.map(|it| Reservation::new(pod, it.key, existing(it.claim), it.allocation, it.grant));
        let backed: Vec<_> = extended::on_node(&needs.demand.extended, node).cloned().collect();
        let made = (!backed.is_empty()).then(|| (extended::derive_claim_key(pod), Target::Extended(backed)));
        let targets = needs.unallocated.into_iter().map(|(key, claim)| (key, existing(claim))).chain(made);
        let granted = targets.zip(grants.map_err(|_| gone())?).map(|((key, target), grant)| {
            Reservation::new(pod, key, target, grant.allocation.clone(), Some(grant))
        });
        Ok(allocated.chain(granted).collect())
    }
}
