//! What each claim holds: the allocation that the watch shows, and the one that Berth means to write.

use std::sync::Arc;

use berth_framework::ObjectKey;
use foldhash::HashMap;

use crate::{
    api::{Allocation, Claim},
    grant::Grant,
    writes::Ticket,
};

#[derive(Default)]
pub struct Ledger {
    /// The allocations that count against the pools.
    held: HashMap<ObjectKey, Vec<Arc<Allocation>>>,
    intents: HashMap<ObjectKey, Intent>,
}

/// Reservations of one claim that the watch has yet to show.
#[derive(Default)]
pub struct Intent {
    /// The claim's UID, as the latest withdrawn ticket knew it.
    withdrawn_uid: Option<String>,
    pub grant: Option<Arc<Grant>>,
    pub tickets: Vec<Arc<Ticket>>,
    /// The newest version of the claim that an abandoned write of the grant may have replaced. Any later
    /// version shows what became of that write.
    doubt: u64,
}

/// What is left to undo after a pod has given up a claim.
pub struct Withdrawal {
    /// Whether no other pod of ours is about to use the claim.
    pub was_last: bool,
    pub touched_claim: bool,
}

impl Intent {
    /// The grant, if every pod has given it up and a write of it has an unknown outcome.
    pub fn abandoned_grant(&self) -> Option<&Arc<Grant>> {
        self.grant.as_ref().filter(|_| self.tickets.is_empty())
    }

    /// `None` until the claim is known to exist.
    fn claim_uid(&self) -> Option<&String> {
        self.tickets.first().map_or(self.withdrawn_uid.as_ref(), |ticket| ticket.claim_uid())
    }

    /// The grant, if further pods may rely on it.
    pub fn live_grant(&self) -> Option<&Arc<Grant>> {
        self.grant.as_ref().filter(|_| self.tickets.iter().any(|ticket| !ticket.is_cancelled()))
    }
}

impl Ledger {
    pub fn intent(&self, key: &ObjectKey) -> Option<&Intent> {
        self.intents.get(key)
    }

    pub fn intents(&self) -> impl Iterator<Item = &Intent> {
        self.intents.values()
    }

    pub fn reserve(&mut self, key: &ObjectKey, ticket: &Arc<Ticket>, grant: Option<Arc<Grant>>) {
        let intent = self.intents.entry(key.clone()).or_default();
        intent.grant = intent.grant.take().or(grant);
        intent.tickets.push(ticket.clone());
    }

    pub fn withdraw(&mut self, key: &ObjectKey, ticket: &Arc<Ticket>) -> Withdrawal {
        let progress = ticket.cancel();
        let Some(intent) = self.intents.get_mut(key) else {
            return Withdrawal { was_last: true, touched_claim: progress.started };
        };
        intent.tickets.retain(|other| !Arc::ptr_eq(other, ticket));
        intent.withdrawn_uid = ticket.claim_uid().cloned();
        intent.doubt = intent.doubt.max(progress.allocating_at);
        Withdrawal {
            was_last: intent.tickets.is_empty(),
            touched_claim: progress.started || intent.doubt > 0,
        }
    }

    /// Ends the intent for a claim that is gone, or has been replaced by another of the same name. A lagging
    /// watch can still show an earlier claim of that name, which says nothing about the intent.
    pub fn claim_changed(&mut self, key: &ObjectKey, old: Option<&Claim>, new: Option<&Claim>) {
        let Some(intent) = self.intents.get_mut(key) else { return };
        let is_intended = |claim: &&Claim| intent.claim_uid() == Some(&claim.metadata.uid);
        match (old.filter(is_intended), new.filter(is_intended)) {
            (_, Some(claim)) => intent.tickets.retain(|ticket| !ticket.is_shown_by(claim)),
            (Some(_), None) => {
                intent.tickets.iter().for_each(|ticket| _ = ticket.cancel());
                self.intents.remove(key);
            }
            (None, None) => {}
        }
    }

    /// Brings a claim's holdings up to date, and returns those that ended and those that began.
    pub fn reconcile(
        &mut self,
        key: &ObjectKey,
        version: u64,
        observed: Option<&Arc<Allocation>>,
    ) -> [Vec<Arc<Allocation>>; 2] {
        if self
            .intents
            .get(key)
            .is_some_and(|it| it.tickets.is_empty() && (it.doubt == 0 || it.doubt < version))
        {
            self.intents.remove(key);
        }
        let granted = self.intents.get(key).and_then(|intent| Some(&intent.grant.as_ref()?.allocation));
        let granted = granted.filter(|granted| observed.is_none_or(|observed| !observed.is_same(granted)));
        let mut ended = self.held.remove(key).unwrap_or_default();
        let (mut held, mut begun) = (Vec::new(), Vec::new());
        for allocation in observed.into_iter().chain(granted) {
            match ended.iter().position(|old| old.is_same(allocation)) {
                Some(at) => held.push(ended.swap_remove(at)),
                None => begun.push(allocation.clone()),
            }
        }
        held.extend(begun.iter().cloned());
        if !held.is_empty() {
            self.held.insert(key.clone(), held);
        }
        [ended, begun]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn events_of_an_earlier_claim_with_the_same_name_leave_the_intent_alone() {
        let [earlier, current]: [Claim; 2] = ["earlier", "current"].map(|uid| {
            let claim = json!({"metadata": {"uid": uid}, "status": {"reservedFor": [{"uid": "pod"}]}});
            serde_json::from_str(&claim.to_string()).unwrap()
        });
        let key = ObjectKey { namespace: "default".into(), name: "claim".into() };
        let (mut ledger, ticket) = (Ledger::default(), Ticket::new(&"pod".into()));
        let count_tickets = |ledger: &Ledger| ledger.intent(&key).map(|intent| intent.tickets.len());
        ledger.reserve(&key, &ticket, None);

        ledger.claim_changed(&key, None, Some(&earlier));
        ticket.set_claim(&current);
        ledger.claim_changed(&key, Some(&earlier), None);
        assert_eq!((count_tickets(&ledger), ticket.is_cancelled()), (Some(1), false));

        ledger.claim_changed(&key, None, Some(&current));
        assert_eq!(count_tickets(&ledger), Some(0));
    }
}
