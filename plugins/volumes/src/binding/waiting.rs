//! The PreBind tasks that wait for a claim. The watches end their wait, so none of them polls.

use berth_framework::{Cache, Index, ObjectKey, Sym, Uid, Update};
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::{errand::Errand, ledger::Choice};
use crate::{
    lists::unlist,
    objects::{Claim, Volume},
};

type Ending = Result<(), String>;

struct Waiter {
    pod: Uid,
    errand: Errand,
    reply: oneshot::Sender<Ending>,
}

#[derive(Default)]
pub struct Waiting {
    by_claim: HashMap<ObjectKey, Vec<Waiter>>,
    /// The claims that wait for each existing volume, which need not name them.
    by_volume: HashMap<Sym, Vec<ObjectKey>>,
}

impl Waiting {
    pub fn add(&mut self, pod: &Uid, errand: &Errand, cache: &Cache) -> oneshot::Receiver<Ending> {
        let (reply, ending) = oneshot::channel();
        if let Choice::Volume(name) = &errand.choice {
            self.by_volume.entry(name.clone()).or_default().push(errand.claim.clone());
        }
        let waiter = Waiter { pod: pod.clone(), errand: errand.clone(), reply };
        self.by_claim.entry(errand.claim.clone()).or_default().push(waiter);
        self.end(&errand.claim, |waiter| waiter.errand.outcome(cache));
        ending
    }

    pub fn cancel(&mut self, claim: &ObjectKey, pod: &Uid) {
        self.end(claim, |waiter| (waiter.pod == *pod).then(|| Err("the pod lost its node".into())));
    }

    fn end(&mut self, claim: &ObjectKey, ending: impl Fn(&Waiter) -> Option<Ending>) {
        for waiter in self.by_claim.remove(claim).into_iter().flatten() {
            let Some(ending) = ending(&waiter) else {
                self.by_claim.entry(claim.clone()).or_default().push(waiter);
                continue;
            };
            if let Choice::Volume(name) = &waiter.errand.choice {
                unlist(&mut self.by_volume, name, claim);
            }
            // The task is gone if it timed out, or if this is a simulation.
            waiter.reply.send(ending).ok();
        }
    }
}

impl Index for Waiting {
    fn update(&mut self, update: &Update, cache: &Cache) {
        let mut claims = Vec::new();
        if let Some((key, ..)) = update.object::<Claim>() {
            claims.push(key.clone());
        } else if let Some((key, _, new)) = update.object::<Volume>() {
            claims.extend(new.and_then(|new| Some(new.claim.as_ref()?.key())));
            claims.extend(self.by_volume.get(&key.name).into_iter().flatten().cloned());
        }
        claims.iter().for_each(|claim| self.end(claim, |waiter| waiter.errand.outcome(cache)));
    }
}
