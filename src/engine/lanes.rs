//! Work that may be slow, kept apart from the window so that it holds up no other pod: each set of
//! extenders has a lane, and so do Binds that are being retried.

use std::collections::{BTreeMap, VecDeque};

use berth_framework::Uid;
use foldhash::HashMap;

use super::TaskId;

/// How many questions and Binds one lane may have under way.
const LANE_WIDTH: usize = 8;
/// No set of extenders has this number.
pub const RETRY_LANE: u64 = 0;

#[derive(Default)]
pub struct Lanes {
    load: HashMap<u64, usize>,
    tasks: HashMap<TaskId, u64>,
    /// Pods whose Bind waits for room in the lane.
    ready: BTreeMap<u64, VecDeque<Uid>>,
}

impl Lanes {
    pub fn has_room(&self, lane: u64) -> bool {
        self.load.get(&lane).is_none_or(|&load| load < LANE_WIDTH)
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn line_up(&mut self, uid: &Uid, lane: u64) {
        self.ready.entry(lane).or_default().push_back(uid.clone());
    }

    pub fn withdraw(&mut self, uid: &Uid) {
        self.ready.values_mut().for_each(|pods| pods.retain(|other| other != uid));
    }

    /// A pod whose Bind may be sent now, with its lane.
    pub fn next_bind(&mut self, may_go: impl Fn(&Uid) -> bool) -> Option<(Uid, u64)> {
        let mut open = self.ready.iter().filter(|(lane, _)| self.has_room(**lane));
        let (lane, at) = open.find_map(|(&lane, pods)| Some((lane, pods.iter().position(&may_go)?)))?;
        Some((self.ready.get_mut(&lane)?.remove(at)?, lane))
    }

    pub fn enter(&mut self, task: TaskId, lane: u64) {
        self.tasks.insert(task, lane);
        *self.load.entry(lane).or_default() += 1;
    }

    /// Says whether the task was in a lane.
    pub fn leave(&mut self, task: TaskId) -> bool {
        let load = self.tasks.remove(&task).and_then(|lane| self.load.get_mut(&lane));
        load.map(|load| *load -= 1).is_some()
    }
}
