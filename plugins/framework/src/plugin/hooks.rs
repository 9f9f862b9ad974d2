use std::{hash::Hash, rc::Rc};

use super::{
    Bind, Filter, Grouping, Permit, PostBind, PostFilter, PreBind, PreEnqueue, QueueSort, Reserve, Score,
    WakeUp,
};
use crate::{
    Reads,
    runtime::{AnyFilter, AnyScore, FilterHook, ScoreHook},
};

/// A plugin names the extension points that it implements.
///
/// ```
/// use berth_framework::{Cycle, Feasible, Hooks, NodeView, Plugin, ResourceId, Score, normalize};
///
/// struct FewestPods;
///
/// impl Plugin for FewestPods {
///     fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
///         hooks.score()
///     }
/// }
///
/// impl Score for FewestPods {
///     type State = ();
///
///     fn pre_score(&self, _: &mut Cycle, _: &Feasible) -> Result<Option<()>, String> {
///         Ok(Some(()))
///     }
///
///     fn score(&self, _: &(), node: NodeView) -> i64 {
///         -node.requested(ResourceId::PODS)
///     }
///
///     fn normalize(&self, _: &(), scores: &mut [i64]) {
///         normalize::min_max(scores);
///     }
/// }
/// ```
pub trait Plugin: Sized + 'static {
    /// Calls the method of [`Hooks`] for each of its traits. A trait that is left out is never used.
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self>;
}

/// The extension points that a configuration can name, in the order in which a pod meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Point {
    /// [`PreEnqueue::pre_enqueue`].
    PreEnqueue,
    /// [`QueueSort::rank`].
    QueueSort,
    /// [`Filter::pre_filter`]. It also runs wherever the plugin's Filter is enabled.
    PreFilter,
    /// [`Filter::filter`].
    Filter,
    /// [`PostFilter::post_filter`].
    PostFilter,
    /// [`Score::pre_score`]. It also runs wherever the plugin's Score is enabled.
    PreScore,
    /// [`Score::score`] and [`Score::normalize`].
    Score,
    /// [`Reserve::reserve`] and [`Reserve::unreserve`].
    Reserve,
    /// [`Permit::permit`]. It also puts a [`Grouping`] in force.
    Permit,
    /// [`PreBind::pre_bind`].
    PreBind,
    /// [`Bind::bind`].
    Bind,
    /// [`PostBind::post_bind`].
    PostBind,
}

impl Point {
    /// In the order in which a pod meets them.
    pub const ALL: [Self; 12] = {
        use Point::*;
        [
            PreEnqueue, QueueSort, PreFilter, Filter, PostFilter, PreScore, Score, Reserve, Permit, PreBind,
            Bind, PostBind,
        ]
    };

    /// As metrics label it. A configuration starts it with a lower-case letter.
    pub fn name(self) -> &'static str {
        match self {
            Self::PreEnqueue => "PreEnqueue",
            Self::QueueSort => "QueueSort",
            Self::PreFilter => "PreFilter",
            Self::Filter => "Filter",
            Self::PostFilter => "PostFilter",
            Self::PreScore => "PreScore",
            Self::Score => "Score",
            Self::Reserve => "Reserve",
            Self::Permit => "Permit",
            Self::PreBind => "PreBind",
            Self::Bind => "Bind",
            Self::PostBind => "PostBind",
        }
    }
}

/// A plugin that has been built for one profile, seen through its extension points.
#[derive(Clone, Default)]
pub struct Instance {
    pub(crate) pre_enqueue: Option<Rc<dyn PreEnqueue>>,
    pub(crate) queue_sort: Option<Rc<dyn QueueSort>>,
    pub(crate) wake_up: Option<Rc<dyn WakeUp>>,
    pub(crate) grouping: Option<Rc<dyn Grouping>>,
    pub(crate) filter: Option<Rc<dyn AnyFilter>>,
    pub(crate) filter_is_cached: bool,
    pub(crate) filter_is_rechecked: bool,
    pub(crate) post_filter: Option<Rc<dyn PostFilter>>,
    pub(crate) score: Option<Rc<dyn AnyScore>>,
    pub(crate) reserve: Option<Rc<dyn Reserve>>,
    pub(crate) permit: Option<Rc<dyn Permit>>,
    pub(crate) pre_bind: Option<Rc<dyn PreBind>>,
    pub(crate) bind: Option<Rc<dyn Bind>>,
    pub(crate) post_bind: Option<Rc<dyn PostBind>>,
}

impl Instance {
    /// Asks [`Plugin::hooks`] which points it has.
    pub fn of<P: Plugin>(plugin: P) -> Self {
        P::hooks(Hooks { plugin: Rc::new(plugin), instance: Self::default() }).instance
    }

    /// Whether a configuration may enable the plugin at this point.
    pub fn implements(&self, point: Point) -> bool {
        // Grouping does the work that the Go framework's gang plugins spread over four points.
        let groups = self.grouping.is_some();
        match point {
            Point::PreEnqueue => self.pre_enqueue.is_some(),
            Point::QueueSort => self.queue_sort.is_some(),
            Point::PreFilter => self.filter.is_some() || groups,
            Point::Filter => self.filter.is_some(),
            Point::PostFilter => self.post_filter.is_some() || groups,
            Point::PreScore | Point::Score => self.score.is_some(),
            Point::Reserve => self.reserve.is_some() || groups,
            Point::Permit => self.permit.is_some() || groups,
            Point::PreBind => self.pre_bind.is_some(),
            Point::Bind => self.bind.is_some(),
            Point::PostBind => self.post_bind.is_some(),
        }
    }
}

/// Collects a plugin's extension points. Each method is named after the trait that it needs.
pub struct Hooks<P> {
    plugin: Rc<P>,
    instance: Instance,
}

macro_rules! plain_hooks {
    ($($method:ident: $point:ident),*) => {$(
        #[doc = concat!("Adds the plugin's [`", stringify!($point), "`].")]
        pub fn $method(mut self) -> Self
        where
            P: $point,
        {
            self.instance.$method = Some(self.plugin.clone());
            self
        }
    )*};
}

impl<P: 'static> Hooks<P> {
    plain_hooks!(
        pre_enqueue: PreEnqueue, queue_sort: QueueSort, wake_up: WakeUp, grouping: Grouping,
        post_filter: PostFilter, reserve: Reserve, permit: Permit, pre_bind: PreBind, bind: Bind,
        post_bind: PostBind
    );

    /// Adds the plugin's [`Filter`].
    pub fn filter(mut self) -> Self
    where
        P: Filter,
    {
        self.instance.filter = Some(FilterHook::uncached(self.plugin.clone()));
        self
    }

    /// Adds a [`Filter`] that is asked again if the cluster changes around a pod that waits to be bound.
    /// Its cycle then has no state but [`Recheck`](crate::runtime::Recheck), and the pod is in the snapshot
    /// until `remove_pod` takes it out.
    pub fn rechecked_filter(mut self) -> Self
    where
        P: Filter,
    {
        self.instance.filter_is_rechecked = true;
        self.filter()
    }

    /// Adds a [`Filter`] whose verdict depends only on its state and on what it `reads` of the node.
    /// Pods with equal states then share verdicts, which are redone for changed nodes alone. It is
    /// [rechecked](Self::rechecked_filter) too.
    pub fn cached_filter(mut self, reads: Reads) -> Self
    where
        P: Filter<State: Eq + Hash>,
    {
        self.instance.filter_is_cached = true;
        self.instance.filter_is_rechecked = true;
        self.instance.filter = Some(FilterHook::cached(self.plugin.clone(), reads));
        self
    }

    /// Adds the plugin's [`Score`].
    pub fn score(mut self) -> Self
    where
        P: Score,
    {
        self.instance.score = Some(ScoreHook::uncached(self.plugin.clone()));
        self
    }

    /// Adds a [`Score`] that is cached as [`cached_filter`](Self::cached_filter) describes. It pays only
    /// while every score lies in `0..255`.
    pub fn cached_score(mut self, reads: Reads) -> Self
    where
        P: Score<State: Clone + Eq + Hash>,
    {
        self.instance.score = Some(ScoreHook::cached(self.plugin.clone(), reads));
        self
    }
}
