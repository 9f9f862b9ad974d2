//! Necessary conditions that take polynomial time, and spare the search its exponential cases.

use std::ptr;

use berth_framework::Sym;
use foldhash::{HashMap, HashSet};

use super::{
    Goal, Lack, MAX_DEVICES_PER_POD,
    candidates::{Candidate, Choice},
    spend_steps,
};
use crate::api::{Attribute, Device};

/// One candidate of one choice of one goal. Lists of these are ordered by goal and then by choice.
#[derive(Clone, Copy)]
struct Entry<'a> {
    goal_index: usize,
    choice: &'a Choice<'a>,
    candidate: &'a Candidate<'a>,
}

/// Removes candidates that are in no solution. Returns `false` if there is certainly no solution.
pub(super) fn prune_goals(goals: &mut [Goal], steps: &mut u64) -> Result<bool, Lack> {
    goals.iter_mut().for_each(resolve_constraints);
    for goals_of_claim in goals.chunk_by_mut(|a, b| a.claim == b.claim) {
        let rules = goals_of_claim[0].spec.constraint_rules().enumerate();
        for (rule_index, rule) in rules.filter(|(_, rule)| rule.requires_match) {
            prune_partitions(goals_of_claim, rule_index, rule.requests, steps)?;
        }
    }
    match goals {
        [goal] => Ok(!goal.choices.is_empty()),
        _ => is_feasible(&list_entries(goals.iter()).collect::<Vec<_>>(), goals.len(), steps),
    }
}

/// Sets each candidate's `constrained_values`, and removes the candidates that lack a constrained attribute.
fn resolve_constraints(goal: &mut Goal) {
    for rule in goal.spec.constraint_rules() {
        goal.choices.retain_mut(|choice| {
            let applies = goal.request.is_among(choice.ask, rule.requests);
            choice.candidates.retain_mut(|candidate| {
                let value = applies.then(|| candidate.device.traits.attribute(rule.attribute));
                let has_attribute = value != Some(None);
                candidate.constrained_values.push(value.flatten());
                has_attribute
            });
            choice.candidates.len() >= choice.count
        });
    }
}

/// Partitions the candidates of `requests` by their value for a rule, and keeps the partitions that could
/// serve all those requests.
fn prune_partitions(
    goals: &mut [Goal],
    rule_index: usize,
    requests: &[Sym],
    steps: &mut u64,
) -> Result<(), Lack> {
    // A goal with an alternative outside the constraint need not use any partition.
    let is_constrained = |goal: &&Goal| goal.choices.iter().all(|it| goal.request.is_among(it.ask, requests));
    let goal_count = goals.iter().filter(is_constrained).count();
    let mut partitions = HashMap::<&Attribute<&str>, Vec<Entry>>::default();
    for entry in list_entries(goals.iter().filter(is_constrained)) {
        if let Some(value) = &entry.candidate.constrained_values[rule_index] {
            partitions.entry(value).or_default().push(entry);
        }
    }
    let mut viable_devices = HashSet::default();
    for entries in partitions.values() {
        if is_feasible(entries, goal_count, steps)? {
            viable_devices.extend(entries.iter().map(|entry| ptr::from_ref(entry.candidate.device)));
        }
    }
    for goal in goals.iter_mut().filter(|goal| is_constrained(&&**goal)) {
        goal.choices.retain_mut(|choice| {
            choice.candidates.retain(|candidate| viable_devices.contains(&ptr::from_ref(candidate.device)));
            choice.candidates.len() >= choice.count
        });
    }
    Ok(())
}

fn list_entries<'a>(goals: impl Iterator<Item = &'a Goal<'a>>) -> impl Iterator<Item = Entry<'a>> {
    goals.enumerate().flat_map(|(goal_index, goal)| {
        goal.choices.iter().flat_map(move |choice| {
            choice.candidates.iter().map(move |candidate| Entry { goal_index, choice, candidate })
        })
    })
}

/// Whether `entries` could give each of `goal_count` goals its smallest count, with no exclusive device used twice.
fn is_feasible(entries: &[Entry], goal_count: usize, steps: &mut u64) -> Result<bool, Lack> {
    let by_goal: Vec<_> = entries.chunk_by(|a, b| a.goal_index == b.goal_index).collect();
    if by_goal.len() < goal_count {
        return Ok(false);
    }
    let mut matching = Matching::default();
    for entries in by_goal {
        let by_choice = entries.chunk_by(|a, b| ptr::eq(a.choice, b.choice));
        let counts = by_choice.filter_map(|it| Some(it[0].choice.count).filter(|count| *count <= it.len()));
        let Some(count) = counts.min() else { return Ok(false) };
        let is_exclusive = entries.iter().all(|entry| entry.candidate.is_exclusive(entry.choice.ask));
        if goal_count > 1 && is_exclusive && !matching.add_goal(entries, count, steps)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A bipartite matching of goals to devices, built from augmenting paths.
#[derive(Default)]
struct Matching<'a> {
    /// For each matched device, the entries of its goal.
    owners: HashMap<*const Device, &'a [Entry<'a>]>,
    /// The goals that the current path has passed.
    visited: HashSet<usize>,
}

impl<'a> Matching<'a> {
    fn add_goal(&mut self, entries: &'a [Entry<'a>], count: usize, steps: &mut u64) -> Result<bool, Lack> {
        for _ in 0..count {
            // This bounds the recursion.
            if self.owners.len() >= MAX_DEVICES_PER_POD {
                return Err(Lack::Steps);
            }
            self.visited.clear();
            if !self.add_device(entries, steps)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives the goal of `entries` one more device, which another goal may have to exchange for a free one.
    fn add_device(&mut self, entries: &'a [Entry<'a>], steps: &mut u64) -> Result<bool, Lack> {
        if !self.visited.insert(entries[0].goal_index) {
            return Ok(false);
        }
        spend_steps(steps, 1)?;
        let devices = entries.iter().map(|entry| ptr::from_ref(entry.candidate.device));
        let free_device = devices.clone().find(|device| !self.owners.contains_key(device));
        for device in free_device.into_iter().chain(devices) {
            let owner = self.owners.get(&device).copied();
            if owner.map_or(Ok(true), |owner| self.add_device(owner, steps))? {
                self.owners.insert(device, entries);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
