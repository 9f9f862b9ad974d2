use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
};

use super::{AnyFilter, AnyScore};
use crate::{
    Bind, Extender, Grouping, Instance, Outcome, Permit, Point, PostBind, PostFilter, PreBind, PreEnqueue,
    QueueSort, Refusal, Reserve, Sym, WakeUp,
};

/// A plugin as a configuration enables it at one point.
#[derive(Clone)]
pub struct Enabled {
    /// As it was registered.
    pub name: Sym,
    /// The same one at every point of its profile.
    pub instance: Instance,
    /// Used at Score alone.
    pub weight: i32,
}

/// The plugins that schedule the pods of one `schedulerName`, in order at each point.
pub struct Profile {
    /// The `schedulerName`.
    pub name: Sym,
    /// 0 and 100 both mean every node.
    pub percentage_of_nodes_to_score: u8,
    /// The first to hold a pod decides.
    pub pre_enqueue: Vec<Hook<dyn PreEnqueue>>,
    /// The engine uses the first profile's.
    pub queue_sort: Option<Hook<dyn QueueSort>>,
    /// In force where the plugin is enabled at Permit.
    pub grouping: Option<Hook<dyn Grouping>>,
    /// Set by [`extend`](Self::extend).
    pub extender: Option<Hook<dyn Extender>>,
    /// Tried until one succeeds.
    pub post_filter: Vec<Hook<dyn PostFilter>>,
    /// Unreserve goes through them backwards.
    pub reserve: Vec<Hook<dyn Reserve>>,
    /// A pod goes on once all have allowed it.
    pub permit: Vec<Hook<dyn Permit>>,
    /// Each task ends before the next starts.
    pub pre_bind: Vec<Hook<dyn PreBind>>,
    /// Tried until one does not skip.
    pub bind: Vec<Hook<dyn Bind>>,
    /// All run, and nothing waits for them.
    pub post_bind: Vec<Hook<dyn PostBind>>,
    /// Every plugin that can refuse a pod, with its wake-up rule if it has one.
    pub wake_ups: Vec<(Sym, Option<Hook<dyn WakeUp>>)>,
    /// With whether the Filter runs too. A Filter always gets its PreFilter.
    pub(super) filters: Vec<(Hook<dyn AnyFilter>, bool)>,
    /// Those of the filters that judge by the node and its pods alone.
    pub(super) local_filters: Vec<(Hook<dyn AnyFilter>, bool)>,
    /// Those that can judge a pod which already holds room.
    pub(super) rechecked_filters: Vec<(Hook<dyn AnyFilter>, bool)>,
    /// With a weight, which is 0 if only the PreScore runs. A Score always gets its PreScore.
    pub(super) scorers: Vec<(Hook<dyn AnyScore>, u32)>,
}

impl Profile {
    /// `enabled` has each point's plugins in their order.
    pub fn new(name: Sym, percentage_of_nodes_to_score: u8, enabled: &BTreeMap<Point, Vec<Enabled>>) -> Self {
        let at = |point| enabled.get(&point).map_or(&[][..], Vec::as_slice);
        let only_at = |first, second| {
            at(first)
                .iter()
                .filter(move |plugin: &&Enabled| !at(second).iter().any(|it| it.name == plugin.name))
        };
        let filters = at(Point::Filter).iter().map(|plugin| (plugin, true));
        let filters = filters.chain(only_at(Point::PreFilter, Point::Filter).map(|plugin| (plugin, false)));
        let filters_that = |qualify: fn(&Instance) -> bool| {
            let plugins = at(Point::Filter).iter().filter(|plugin| qualify(&plugin.instance));
            plugins.filter_map(|plugin| Some((plugin.hook(|it| &it.filter)?, true))).collect()
        };
        let scorers = at(Point::Score).iter().map(|plugin| (plugin, plugin.weight.unsigned_abs()));
        let scorers = scorers.chain(only_at(Point::PreScore, Point::Score).map(|plugin| (plugin, 0)));
        let refusing = enabled
            .iter()
            .filter(|(point, _)| !matches!(point, Point::QueueSort | Point::PreScore | Point::Score))
            .filter(|(point, _)| **point <= Point::PreBind)
            .flat_map(|(_, plugins)| plugins);
        let wake_ups: BTreeMap<_, _> =
            refusing.map(|plugin| (plugin.name.clone(), plugin.hook(|it| &it.wake_up))).collect();
        Self {
            name,
            percentage_of_nodes_to_score,
            pre_enqueue: hooks(at(Point::PreEnqueue), |it| &it.pre_enqueue),
            queue_sort: hooks(at(Point::QueueSort), |it| &it.queue_sort).into_iter().next(),
            grouping: hooks(at(Point::Permit), |it| &it.grouping).into_iter().next(),
            extender: None,
            post_filter: hooks(at(Point::PostFilter), |it| &it.post_filter),
            reserve: hooks(at(Point::Reserve), |it| &it.reserve),
            permit: hooks(at(Point::Permit), |it| &it.permit),
            pre_bind: hooks(at(Point::PreBind), |it| &it.pre_bind),
            bind: hooks(at(Point::Bind), |it| &it.bind),
            post_bind: hooks(at(Point::PostBind), |it| &it.post_bind),
            wake_ups: wake_ups.into_iter().collect(),
            filters: filters
                .filter_map(|(plugin, runs)| Some((plugin.hook(|it| &it.filter)?, runs)))
                .collect(),
            local_filters: filters_that(|it| it.filter_is_cached),
            rechecked_filters: filters_that(|it| it.filter_is_rechecked),
            scorers: scorers
                .filter_map(|(plugin, weight)| Some((plugin.hook(|it| &it.score)?, weight)))
                .collect(),
        }
    }

    /// Gives extenders their say. If they bind a pod, no Bind plugin does.
    pub fn extend(&mut self, name: &Sym, extender: Rc<dyn Extender>) {
        self.bind.insert(0, Hook { plugin: name.clone(), hook: extender.clone() });
        self.wake_ups.push((name.clone(), Some(Hook { plugin: name.clone(), hook: extender.clone() })));
        self.extender = Some(Hook { plugin: name.clone(), hook: extender });
    }
}

impl Enabled {
    fn hook<T: ?Sized>(&self, pick: fn(&Instance) -> &Option<Rc<T>>) -> Option<Hook<T>> {
        Some(Hook { plugin: self.name.clone(), hook: pick(&self.instance).clone()? })
    }
}

fn hooks<T: ?Sized>(plugins: &[Enabled], pick: fn(&Instance) -> &Option<Rc<T>>) -> Vec<Hook<T>> {
    plugins.iter().filter_map(|plugin| plugin.hook(pick)).collect()
}

/// One plugin at one point. Every call goes through here, so a plugin's panic fails one pod and no more.
pub struct Hook<T: ?Sized> {
    /// The name that its failures carry.
    pub plugin: Sym,
    hook: Rc<T>,
}

impl<T: ?Sized> Hook<T> {
    /// Runs the hook. `Err` is a panic.
    pub fn call<R>(&self, call: impl FnOnce(&Rc<T>) -> R) -> Result<R, Failure> {
        guard(&self.plugin, || call(&self.hook))
    }

    /// For a hook that can refuse.
    pub fn ask<R>(&self, call: impl FnOnce(&Rc<T>) -> Outcome<R>) -> Result<R, Failure> {
        self.call(call)?.map_err(|refusal| Failure::new(&self.plugin, refusal))
    }
}

pub(super) fn guard<R>(plugin: &Sym, call: impl FnOnce() -> R) -> Result<R, Failure> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Failure::new(plugin, Refusal::Error(format!("panicked: {}", text.unwrap_or("no message"))))
    })
}

/// A refusal, and the plugin that gave it.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Its wake-up rule decides when the pod is tried again.
    pub plugin: Sym,
    /// A panic comes as a [`Refusal::Error`].
    pub refusal: Refusal,
}

impl Failure {
    /// Puts the refusal down to this plugin.
    pub fn new(plugin: &Sym, refusal: Refusal) -> Self {
        Self { plugin: plugin.clone(), refusal }
    }

    /// Whether something went wrong, as opposed to the pod not fitting.
    pub fn is_error(&self) -> bool {
        matches!(self.refusal, Refusal::Error(_))
    }
}
