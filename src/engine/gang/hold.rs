//! Keeps a group from starving: after a long wait it holds, for a time, the room that it is nearest to having.

use std::time::Instant;

use berth_framework::{Hold, Placement};

use super::{
    clearing::{Clearing, Means, can_end},
    roster::Roster,
};
use crate::engine::Engine;

/// Where a waiting group is in the round of waiting and holding.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    WaitingSince(Instant),
    HoldingSince(Instant),
}

impl Patience {
    /// Whether the group may hold room now, and until when that stays so.
    fn advance(&mut self, hold: Hold, now: Instant) -> (bool, Option<Instant>) {
        if matches!(*self, Self::HoldingSince(start) if now.duration_since(start) >= hold.lasts) {
            *self = Self::WaitingSince(now);
        }
        match *self {
            Self::WaitingSince(start) if now.duration_since(start) < hold.after => {
                (false, start.checked_add(hold.after))
            }
            Self::WaitingSince(_) => (true, now.checked_add(hold.lasts)),
            Self::HoldingSince(start) => (true, start.checked_add(hold.lasts)),
        }
    }
}

impl Engine {
    /// The seats to hold, and when to try the group again although nothing has changed.
    pub(super) fn plan_hold(&mut self, roster: &Roster) -> (Vec<Placement>, Option<Instant>) {
        let (now, Some(hold), Some(wait)) = (self.now, roster.terms.hold, self.wait_of(&roster.key)) else {
            return (Vec::new(), None);
        };
        let mut patience = *wait.patience.get_or_insert(Patience::WaitingSince(now));
        let (may_hold, until) = patience.advance(hold, now);
        let seats = may_hold.then(|| self.seats_once_work_ends(roster)).flatten();
        if seats.is_some() && matches!(patience, Patience::WaitingSince(_)) {
            patience = Patience::HoldingSince(now);
        }
        if let Some(wait) = self.wait_of(&roster.key) {
            wait.patience = Some(patience);
        }
        let until = until.filter(|_| seats.is_some() || !may_hold);
        (seats.unwrap_or_default(), until)
    }

    fn seats_once_work_ends(&mut self, roster: &Roster) -> Option<Vec<Placement>> {
        if roster.members.len() < roster.lacking || self.admit_group(&roster.key, &can_end).is_err() {
            return None;
        }
        let areas = [self.areas_to_clear(roster), self.affinity_areas(roster, true)];
        areas.iter().flatten().find_map(|area| {
            let mut clearing = Clearing::by(Means::Patience);
            let seats = self.draft_by_clearing(roster, &self.bounds(roster, area), &mut clearing);
            self.put_back(&clearing.lifted);
            seats
        })
    }
}
