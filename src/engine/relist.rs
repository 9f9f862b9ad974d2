//! Lists, and the deletions that only a list can reveal.

use berth_framework::{ObjectKey, Sym, Uid};
use foldhash::{HashMap, HashSet};

use super::{Change, Engine, Source};

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Key {
    Pod(Uid),
    Node(Sym),
    Object(ObjectKey),
}

pub(super) struct Lists {
    /// The sources of which no decision may be made before a list has ended.
    awaited: HashSet<Source>,
    /// Another replica is deciding.
    pub standing_by: bool,
    /// For each list under way, what was known before it and has not come again.
    unconfirmed: HashMap<Source, HashSet<Key>>,
}

impl Lists {
    pub fn awaiting(sources: impl Iterator<Item = Source>) -> Self {
        Self { awaited: sources.collect(), standing_by: false, unconfirmed: HashMap::default() }
    }

    /// Whether the cache can be trusted with a decision.
    pub fn are_current(&self) -> bool {
        !self.standing_by
            && self.awaited.is_empty()
            && !self.unconfirmed.keys().any(|it| matches!(it, Source::Pods | Source::Nodes))
    }

    pub fn note(&mut self, change: &Change) {
        if self.unconfirmed.is_empty() {
            return;
        }
        let (source, key) = match change {
            Change::Pod(pod) => (Source::Pods, Key::Pod(pod.uid.clone())),
            Change::Node(node) => (Source::Nodes, Key::Node(node.name.clone())),
            Change::Object(view, key, _) => (Source::Objects(*view), Key::Object(key.clone())),
            _ => return,
        };
        if let Some(keys) = self.unconfirmed.get_mut(&source) {
            keys.remove(&key);
        }
    }
}

impl Engine {
    /// False while it stands by, or awaits the end of a list.
    pub fn is_deciding(&self) -> bool {
        self.lists.are_current()
    }

    /// Keeps the cache and the queue up to date, but decides nothing before [`Engine::await_lists`].
    pub fn stand_by(&mut self) {
        self.lists.standing_by = true;
    }

    /// Decides nothing until these sources have been listed again, and everything from then on.
    pub fn await_lists(&mut self, sources: &[Source]) {
        self.lists.awaited.extend(sources);
        self.lists.standing_by = false;
        self.evictions.must_resume = true;
        // What pods were last told is what the other replica told them.
        for candidate in self.candidates.values_mut() {
            candidate.pending = candidate.pod.pending.as_deref().cloned();
            candidate.has_written_nomination = false;
        }
    }

    pub(super) fn list_started(&mut self, source: Source) {
        let cache = &self.cache;
        let known = match source {
            Source::Pods => {
                let with_room = cache.placements().chain(cache.nominations()).map(|it| &it.pod.uid);
                let all = with_room.chain(self.candidates.keys()).chain(self.bystanders.keys());
                let all = all.chain(cache.groups().all_members());
                all.cloned().map(Key::Pod).collect()
            }
            Source::Nodes => cache.nodes().iter().map(|id| Key::Node(self.node_name(id))).collect(),
            Source::Objects(view) => cache.object_keys(view).map(Key::Object).collect(),
        };
        self.lists.unconfirmed.insert(source, known);
    }

    pub(super) fn list_ended(&mut self, source: Source) {
        self.lists.awaited.remove(&source);
        let mut gone: Vec<_> = self.lists.unconfirmed.remove(&source).into_iter().flatten().collect();
        gone.sort_unstable();
        for key in gone {
            match (key, source) {
                (Key::Pod(uid), _) => self.pod_gone(&uid),
                (Key::Node(name), _) => self.node_gone(&name),
                (Key::Object(key), Source::Objects(view)) => self.object_changed(view, &key, None),
                (Key::Object(_), _) => {}
            }
        }
    }
}
