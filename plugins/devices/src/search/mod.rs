//! Finds devices for some claims on one node: a depth-first search with a bounded number of steps.

mod candidates;
mod pruning;

use std::ptr;

use berth_framework::{Interned, Node, Sym};

pub use self::candidates::Surveyor;
use self::candidates::{Candidate, Choice};
use crate::{
    api::{Amount, Ask, Request, Spec},
    pools::amounts,
    selector::Interruption,
};

/// The API's limit on the results of one allocation.
pub const MAX_DEVICES_PER_CLAIM: usize = 32;
/// The search recurses once for each device, so this bounds its stack.
const MAX_DEVICES_PER_POD: usize = 256;

/// Why a node has no devices for a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Lack {
    Devices,
    Steps,
    /// Something is wrong, or beyond Berth. It reads on from a count of nodes.
    Trouble(Sym),
}

impl From<&Interruption> for Lack {
    fn from(interruption: &Interruption) -> Self {
        match interruption {
            Interruption::BudgetExhausted => Self::Steps,
            Interruption::CostLimitExceeded(cause) => Self::Trouble(
                format!("node(s) were not searched because a CEL selector failed ({cause})").into(),
            ),
        }
    }
}

/// One device for one request.
#[derive(Clone, Copy)]
pub struct Pick<'a> {
    /// The claim's position among those searched for.
    pub claim: usize,
    pub request: &'a Request,
    pub ask: &'a Ask,
    pub candidate: &'a Candidate<'a>,
}

/// One request, with those of its alternatives that have enough candidates.
struct Goal<'a> {
    claim: usize,
    spec: &'a Spec,
    request: &'a Request,
    choices: Vec<Choice<'a>>,
}

/// Hands the first solution to `conclude`. Earlier requests get their preferred alternatives first.
pub fn solve<T>(
    surveyor: &Surveyor,
    claims: &[Interned<Spec>],
    node: &Node,
    steps: &mut u64,
    conclude: impl FnOnce(&[Pick]) -> T,
) -> Result<T, Lack> {
    let mut survey = surveyor.survey(node);
    let mut goals = Vec::new();
    for (claim, spec) in claims.iter().enumerate() {
        for request in &spec.requests {
            goals.push(Goal { claim, spec, request, choices: survey.choices(request) });
        }
    }
    if let Some(interruption) = surveyor.budget.interruption() {
        return Err(interruption.into());
    }
    let could_fit = pruning::prune_goals(&mut goals, steps)?;
    let mut search = Search { picks: Vec::new(), steps };
    if could_fit && search.meet(&goals)? {
        Ok(conclude(&search.picks))
    } else {
        Err(survey.trouble.map_or(Lack::Devices, Lack::Trouble))
    }
}

fn spend_steps(steps: &mut u64, count: usize) -> Result<(), Lack> {
    *steps = steps.checked_sub(count as u64).ok_or(Lack::Steps)?;
    Ok(())
}

struct Search<'a, 's> {
    picks: Vec<Pick<'a>>,
    steps: &'s mut u64,
}

impl<'a> Search<'a, '_> {
    fn meet(&mut self, goals: &'a [Goal<'a>]) -> Result<bool, Lack> {
        let Some((goal, later)) = goals.split_first() else { return Ok(true) };
        let taken = self.picks.iter().filter(|pick| pick.claim == goal.claim).count();
        for choice in goal.choices.iter().filter(|choice| taken + choice.count <= MAX_DEVICES_PER_CLAIM) {
            if self.fill(goal, choice, &choice.candidates, choice.count, later)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Picks `missing` more of `rest`, in order, so that no set of devices is tried twice.
    fn fill(
        &mut self,
        goal: &'a Goal<'a>,
        choice: &'a Choice<'a>,
        rest: &'a [Candidate<'a>],
        missing: usize,
        later: &'a [Goal<'a>],
    ) -> Result<bool, Lack> {
        if !self.could_meet(later)? {
            return Ok(false);
        } else if missing == 0 {
            return self.meet(later);
        } else if self.picks.len() >= MAX_DEVICES_PER_POD {
            return Err(Lack::Steps);
        } else if missing > 1 && !self.has_candidates(goal, choice, rest, missing)? {
            return Ok(false);
        }
        for (at, candidate) in rest.iter().enumerate().take((rest.len() + 1).saturating_sub(missing)) {
            if let Some(pick) = self.try_pick(goal, choice, candidate)? {
                self.picks.push(pick);
                if self.fill(goal, choice, &rest[at + 1..], missing - 1, later)? {
                    return Ok(true);
                }
                self.picks.pop();
            }
        }
        Ok(false)
    }

    /// Whether each goal still has enough candidates. Picks only ever take candidates away.
    fn could_meet(&mut self, goals: &'a [Goal<'a>]) -> Result<bool, Lack> {
        'goals: for goal in goals {
            for choice in &goal.choices {
                if self.has_candidates(goal, choice, &choice.candidates, choice.count)? {
                    continue 'goals;
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    /// Whether at least `missing` of `candidates` could each be the next pick.
    fn has_candidates(
        &mut self,
        goal: &'a Goal<'a>,
        choice: &'a Choice<'a>,
        candidates: &'a [Candidate<'a>],
        mut missing: usize,
    ) -> Result<bool, Lack> {
        for candidate in candidates {
            missing -= usize::from(self.try_pick(goal, choice, candidate)?.is_some());
            if missing == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn try_pick(
        &mut self,
        goal: &'a Goal<'a>,
        choice: &'a Choice<'a>,
        candidate: &'a Candidate<'a>,
    ) -> Result<Option<Pick<'a>>, Lack> {
        spend_steps(self.steps, 1)?;
        let pick = Pick { claim: goal.claim, request: goal.request, ask: choice.ask, candidate };
        let fits = self.device_has_room(&pick) && self.keeps_constraints(&pick, goal.spec);
        Ok((fits && self.counters_have_room(&pick)).then_some(pick))
    }

    fn device_has_room(&self, new: &Pick) -> bool {
        let mut rivals = self.picks.iter().filter(|old| old.is_of_same_device(new));
        if !new.candidate.device.traits.make.shareable {
            return rivals.all(|old| new.ask.admin_access && old.claim != new.claim);
        }
        new.candidate.shares.iter().enumerate().all(|(at, share)| {
            let taken = rivals.clone().filter_map(|old| old.candidate.shares.get(at));
            taken.fold(share.amount, |sum, other| sum.plus(other.amount)) <= share.spare
        })
    }

    fn counters_have_room(&self, new: &Pick) -> bool {
        // A device draws on its counters once, however many share it.
        let draws = |pick: &Pick, earlier: &[Pick]| {
            pick.candidate.draws_counters
                && !earlier.iter().any(|old| old.candidate.draws_counters && old.is_of_same_device(pick))
        };
        let drawn = |counter| {
            let picks = self.picks.iter().enumerate();
            let drawing = picks.filter(|(at, old)| {
                old.candidate.pool == new.candidate.pool && draws(old, &self.picks[..*at])
            });
            let all = drawing.flat_map(|(_, old)| amounts(&old.candidate.device.terms.consumes));
            all.filter(|(other, _)| *other == counter).fold(Amount(0), |sum, (_, amount)| sum.plus(amount))
        };
        !draws(new, &self.picks)
            || amounts(&new.candidate.device.terms.consumes).all(|(counter, amount)| {
                new.candidate
                    .spare_counters
                    .get(&counter)
                    .is_some_and(|spare| drawn(counter).plus(amount) <= *spare)
            })
    }

    fn keeps_constraints(&self, new: &Pick, spec: &Spec) -> bool {
        let rules = spec.constraint_rules().zip(&new.candidate.constrained_values).enumerate();
        rules.filter(|(_, (_, value))| value.is_some()).all(|(index, (rule, value))| {
            let of_claim = self.picks.iter().filter(|old| old.claim == new.claim);
            let values = of_claim.map(|old| &old.candidate.constrained_values[index]);
            values.filter(|old| old.is_some()).all(|old| (old == value) == rule.requires_match)
        })
    }
}

impl Pick<'_> {
    fn is_of_same_device(&self, other: &Pick) -> bool {
        ptr::eq(self.candidate.device, other.candidate.device)
    }
}
