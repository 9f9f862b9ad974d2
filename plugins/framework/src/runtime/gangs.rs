//! What evictions would do to the groups that are running.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use foldhash::HashMap;

use super::Hook;
use crate::{Cache, Grouping, ObjectKey, Pod, Uid};

/// Looks each group up once, for one search for victims.
pub struct Gangs<'a> {
    snapshot: &'a Cache,
    grouping: Option<&'a Hook<dyn Grouping>>,
    known: RefCell<HashMap<ObjectKey, Option<Rc<Gang>>>>,
}

/// A group that has members with room.
pub struct Gang {
    /// Its namespace and name.
    pub key: ObjectKey,
    /// Those that are not leaving, sorted.
    pub members: Vec<Uid>,
    /// Whether they must be evicted all together or not at all.
    pub goes_whole: bool,
    /// How many can go before it breaks. `None` if it is broken already, or each member can run alone.
    pub surplus: Option<usize>,
}

/// What weighs most when evictions are compared, field by field: for a lone pod and for a gang alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    /// How many victims a disruption budget protects.
    pub budget_violations: u32,
    /// Among the victims.
    pub highest_priority: Option<i32>,
    /// See [`Gangs::broken_by`].
    pub broken_gangs: u32,
}

impl<'a> Gangs<'a> {
    /// Without a `grouping`, every pod is loose.
    pub fn new(grouping: Option<&'a Hook<dyn Grouping>>, snapshot: &'a Cache) -> Self {
        Self { snapshot, grouping, known: RefCell::default() }
    }

    /// `None` for a loose pod, and for one that is leaving anyway.
    pub fn of(&self, pod: &Pod) -> Option<Rc<Gang>> {
        let key = self.snapshot.groups().of(&pod.uid).filter(|_| !self.snapshot.is_preempted(pod))?;
        self.known.borrow_mut().entry(key.clone()).or_insert_with(|| self.look_up(key).map(Rc::new)).clone()
    }

    fn look_up(&self, key: &ObjectKey) -> Option<Gang> {
        let terms = self.grouping?.call(|it| it.terms(key, self.snapshot)).ok()?.ok()?;
        let mut members: Vec<_> = self.snapshot.placed_members(key).map(|it| it.pod.uid.clone()).collect();
        members.sort_unstable();
        let counted = members.len() + self.snapshot.groups().count_current_succeeded(key);
        let surplus = match counted.checked_sub(terms.quorum) {
            Some(_) if terms.disrupted_whole => Some(0),
            surplus => surplus.filter(|_| terms.quorum > 1),
        };
        Some(Gang { key: key.clone(), members, goes_whole: terms.disrupted_whole, surplus })
    }

    /// Whether evicting this pod alone would break its gang.
    pub fn needs(&self, pod: &Pod) -> bool {
        self.of(pod).is_some_and(|gang| gang.surplus == Some(0))
    }

    /// How many gangs would fall below their quorum.
    pub fn broken_by<'p>(&self, victims: impl IntoIterator<Item = &'p Arc<Pod>>) -> u32 {
        self.losses(victims).filter(|(gang, lost)| gang.surplus.is_some_and(|it| *lost > it)).count() as u32
    }

    /// Whether the victims include only part of a gang that goes whole.
    pub fn split_by<'p>(&self, victims: impl IntoIterator<Item = &'p Arc<Pod>>) -> bool {
        self.losses(victims).any(|(gang, lost)| gang.goes_whole && lost < gang.members.len())
    }

    fn losses<'p>(
        &self,
        victims: impl IntoIterator<Item = &'p Arc<Pod>>,
    ) -> impl Iterator<Item = (Rc<Gang>, usize)> {
        let mut losses = HashMap::default();
        for gang in victims.into_iter().filter_map(|victim| self.of(victim)) {
            losses.entry(gang.key.clone()).or_insert((gang, 0)).1 += 1;
        }
        losses.into_values()
    }
}
