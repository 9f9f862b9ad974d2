use std::ops::{AddAssign, Mul};

use fastrand::Rng;

use super::{Failure, Profile, profile::guard, score_hook::PreparedScore};
use crate::{Cache, Cycle, Feasible, MAX_SCORE, NodeId, Refusal, Sym};

/// A profile's scorers, ready for one pod.
pub struct Scorers {
    pub(super) prepared: Vec<(Sym, u32, Box<dyn PreparedScore>)>,
}

impl Profile {
    /// Runs every PreScore, and leaves out the plugins that skip.
    pub fn pre_score(&self, cycle: &mut Cycle, feasible: &Feasible) -> Result<Scorers, Failure> {
        let mut prepared = Vec::new();
        for (hook, weight) in &self.scorers {
            let scorer = hook.ask(|it| it.clone().pre_score(cycle, feasible).map_err(Refusal::Error))?;
            prepared
                .extend(scorer.filter(|_| *weight != 0).map(|scorer| (hook.plugin.clone(), *weight, scorer)));
        }
        Ok(Scorers { prepared })
    }
}

impl Scorers {
    /// The weighted sum of the normalised scores, for each feasible node.
    pub fn totals(&self, feasible: &Feasible, snapshot: &Cache) -> Result<Vec<i64>, Failure> {
        self.sum(feasible, snapshot, i64::from)
    }

    /// One of the nodes with the highest total, of which there must be some. `bonuses` is empty, or has a
    /// number to add for each node.
    pub fn best(
        &self,
        feasible: &Feasible,
        bonuses: &[i64],
        snapshot: &Cache,
        rng: &mut Rng,
    ) -> Result<NodeId, Failure> {
        let weights: i64 = self.prepared.iter().map(|(_, weight, _)| i64::from(*weight)).sum();
        // Narrow totals are several times quicker, and hold any usual weights.
        let position = if bonuses.is_empty() && weights * MAX_SCORE <= i16::MAX.into() {
            random_highest(&self.sum(feasible, snapshot, |weight| weight as i16)?, rng)
        } else {
            let mut totals = self.totals(feasible, snapshot)?;
            totals.iter_mut().zip(bonuses).for_each(|(total, &bonus)| *total = total.saturating_add(bonus));
            random_highest(&totals, rng)
        };
        Ok(feasible.list()[position])
    }

    fn sum<T>(&self, feasible: &Feasible, snapshot: &Cache, weigh: fn(u32) -> T) -> Result<Vec<T>, Failure>
    where
        T: Copy + From<u8> + AddAssign + Mul<Output = T>,
    {
        let mut totals = vec![T::from(0); feasible.list().len()];
        for (plugin, weight, scorer) in &self.prepared {
            let scores = guard(plugin, || scorer.normalised(feasible.list(), snapshot))?;
            if i64::from(scores.iter().copied().fold(0, u8::max)) > MAX_SCORE {
                let message = format!("returned a score outside 0..={MAX_SCORE} after normalizing");
                return Err(Failure::new(plugin, Refusal::Error(message)));
            }
            let weight = weigh(*weight);
            totals.iter_mut().zip(scores).for_each(|(total, score)| *total += T::from(score) * weight);
        }
        Ok(totals)
    }
}

/// The position of one of the highest totals, each as likely as any other.
fn random_highest<T: Copy + Ord>(totals: &[T], rng: &mut Rng) -> usize {
    let highest = totals.iter().copied().fold(totals[0], T::max);
    // Where many tie, a few guesses find one without another pass.
    let guess = (0..16).map(|_| rng.usize(..totals.len())).find(|&at| totals[at] == highest);
    guess.unwrap_or_else(|| {
        let chunks = totals.chunks(64).enumerate();
        // Without an early exit the test vectorises, and most chunks fail it.
        let hopeful = chunks.filter(|(_, chunk)| chunk.iter().fold(false, |any, &it| any | (it == highest)));
        let places = hopeful.flat_map(|(number, chunk)| number * 64..number * 64 + chunk.len());
        let tied: Vec<_> = places.filter(|&at| totals[at] == highest).collect();
        tied[rng.usize(..tied.len())]
    })
}
