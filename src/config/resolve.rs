//! Builds each profile's plugins and puts them at their points.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use berth_framework::{
    Host, Instance, Point, Registry, Sym,
    runtime::{Enabled, Profile},
};
use serde_json::Value;

use super::{
    DefaultPlugin,
    error::Invalid,
    file::{Plugin, point_key},
    merge,
    profile::ProfileSpec,
    suggest,
};

/// The plugins of kubernetes-sigs/scheduler-plugins that Berth lacks.
const UPSTREAM_ONLY: [&str; 11] = [
    "CapacityScheduling",
    "LoadVariationRiskBalancing",
    "LowRiskOverCommitment",
    "NetworkOverhead",
    "NodeMetadata",
    "NodeResourceTopologyMatch",
    "Peaks",
    "PreemptionToleration",
    "SySched",
    "TargetLoadPacking",
    "TopologicalSort",
];

type Instances<'a> = BTreeMap<&'a str, Instance>;

/// A profile with its lists merged and its plugins built.
pub struct Resolved {
    pub name: Sym,
    pub percentage_of_nodes_to_score: u8,
    pub enabled: BTreeMap<Point, Vec<Enabled>>,
    /// By plugin: what the file sets, under what the plugin says that it comes to.
    pub args: BTreeMap<String, Value>,
}

impl Resolved {
    /// A Filter always gets its PreFilter, and a Score its PreScore.
    pub fn running_at(&self, point: Point) -> Vec<&Enabled> {
        let at = |point| self.enabled.get(&point).into_iter().flatten();
        let implying = match point {
            Point::PreFilter => Point::Filter,
            Point::PreScore => Point::Score,
            _ => point,
        };
        at(implying).chain(at(point).filter(|it| at(implying).all(|other| other.name != it.name))).collect()
    }
}

pub struct Resolver<'a> {
    pub registry: &'a Registry,
    pub defaults: &'a [DefaultPlugin],
    pub host: &'a Host,
}

impl Resolver<'_> {
    pub fn profiles(&self, specs: &[ProfileSpec]) -> Result<Vec<Profile>, Invalid> {
        let profile = |it: Resolved| Profile::new(it.name, it.percentage_of_nodes_to_score, &it.enabled);
        let profiles =
            specs.iter().map(|spec| self.resolve(spec).map(profile)).collect::<Result<Vec<_>, _>>()?;
        check_one_queue_order(specs, &profiles)?;
        Ok(profiles)
    }

    pub fn resolve(&self, spec: &ProfileSpec) -> Result<Resolved, Invalid> {
        self.check_names(spec)?;
        let multi_point = merge::multi_point(self.defaults, spec.plugins.multi_point());
        let named = Point::ALL.into_iter().flat_map(|point| spec.plugins.at(point).enabled());
        let mut instances = Instances::new();
        for plugin in multi_point.iter().chain(named) {
            if let Entry::Vacant(slot) = instances.entry(&plugin.name) {
                slot.insert(self.build(spec, &plugin.name, self.host)?);
            }
        }
        // Args are checked even while unused, but what such a plugin asks to watch must not be watched.
        for args in spec.args.iter().filter(|args| !instances.contains_key(args.plugin.as_str())) {
            self.build(spec, &args.plugin, &Host::default())?;
        }
        let mut enabled = BTreeMap::new();
        for point in Point::ALL {
            enabled.insert(point, enabled_at(point, spec, &multi_point, &instances)?);
        }
        let names = instances.into_keys().chain(spec.args.iter().map(|args| args.plugin.as_str()));
        let names: BTreeSet<_> = names.collect();
        Ok(Resolved {
            name: spec.name.clone(),
            percentage_of_nodes_to_score: spec.percentage_of_nodes_to_score,
            enabled,
            args: names.into_iter().map(|name| (name.into(), self.args_in_force(spec, name))).collect(),
        })
    }

    fn args_in_force(&self, spec: &ProfileSpec, name: &str) -> Value {
        let mut args = spec.args_of(name).value;
        for (path, value) in self.host.take_shown_args(&spec.name, &name.into()) {
            let place = path.split('.').fold(&mut args, |parent, field| {
                if !parent.is_object() {
                    *parent = Value::Null;
                }
                &mut parent[field]
            });
            *place = value;
        }
        args
    }

    fn build(&self, spec: &ProfileSpec, name: &str, host: &Host) -> Result<Instance, Invalid> {
        let args = spec.args_of(name);
        match self.registry.build(name, args.value.clone(), &host.handle(&spec.name, &name.into())) {
            Some(built) => built.map_err(|invalid| args.blame(invalid)),
            None => Err(Invalid::new(&spec.path, format!("the default plugin `{name}` is not registered"))),
        }
    }

    fn check_names(&self, spec: &ProfileSpec) -> Result<(), Invalid> {
        let known: Vec<_> = self.registry.names().collect();
        let check = |entry: &str, name: &str| {
            let problem = match name {
                _ if known.contains(&name) => return Ok(()),
                _ if UPSTREAM_ONLY.contains(&name) => format!(
                    "`{name}` is a plugin of scheduler-plugins that Berth does not have: remove it. `berth plugins` \
                     lists those that it has"
                ),
                _ => suggest::unknown("plugin", name, &known),
            };
            Err(Invalid::new(format!("{entry}.name"), problem))
        };
        for (key, set) in spec.plugins.sets() {
            let path = format!("{}.plugins.{key}", spec.path);
            for (index, Plugin { name, .. }) in set.enabled().iter().enumerate() {
                check(&format!("{path}.enabled[{index}]"), name)?;
            }
            for (index, Plugin { name, .. }) in set.disabled().iter().enumerate() {
                if name != Plugin::EVERY {
                    check(&format!("{path}.disabled[{index}]"), name)?;
                }
            }
        }
        spec.args.iter().try_for_each(|args| check(&args.path, &args.plugin))
    }
}

/// `instances` holds every plugin that `multi_point` or the point's own list enables.
fn enabled_at(
    point: Point,
    spec: &ProfileSpec,
    multi_point: &[Plugin],
    instances: &Instances,
) -> Result<Vec<Enabled>, Invalid> {
    let (set, key) = (spec.plugins.at(point), point_key(point));
    let path = format!("{}.plugins.{key}", spec.path);
    let instance = |plugin: &Plugin| &instances[plugin.name.as_str()];
    let mut named = set.enabled().iter().enumerate();
    if let Some((index, plugin)) = named.find(|(_, plugin)| !instance(plugin).implements(point)) {
        let points = Point::ALL.into_iter().filter(|point| instance(plugin).implements(*point));
        let keys: Vec<_> = points.map(point_key).chain(["multiPoint".into()]).collect();
        let (name, keys) = (&plugin.name, suggest::one_of(&keys));
        let problem = format!("`{name}` does not run at `{key}`: enable it under {keys}");
        return Err(Invalid::new(format!("{path}.enabled[{index}].name"), problem));
    }
    let mut plugins = merge::point(multi_point.iter().filter(|it| instance(it).implements(point)), set);
    if point == Point::QueueSort {
        plugins = Vec::from_iter(merge::queue_sort(&plugins, set));
    }
    match point {
        Point::QueueSort if plugins.is_empty() => {
            Err(Invalid::new(path, "no plugin orders the queue: enable one, such as `PrioritySort`"))
        }
        Point::Bind if plugins.is_empty() => {
            Err(Invalid::new(path, "no plugin binds pods: enable one, such as `DefaultBinder`"))
        }
        _ => Ok(Vec::from_iter(plugins.into_iter().map(|plugin| Enabled {
            name: plugin.name.as_str().into(),
            instance: instance(plugin).clone(),
            weight: plugin.score_weight(),
        }))),
    }
}

/// All profiles share one queue.
fn check_one_queue_order(specs: &[ProfileSpec], profiles: &[Profile]) -> Result<(), Invalid> {
    let mut sorts =
        specs.iter().zip(profiles).filter_map(|(spec, it)| Some((spec, &it.queue_sort.as_ref()?.plugin)));
    let Some((first, expected)) = sorts.next() else { return Ok(()) };
    for (spec, sort) in sorts {
        let (args, first_name) = (spec.args_of(sort), &first.name);
        if sort != expected {
            let problem = format!(
                "`{sort}` orders the queue here, but `{expected}` does in profile `{first_name}`: profiles \
                 share one queue, so name the same plugin under `queueSort.enabled` in each"
            );
            return Err(Invalid::new(format!("{}.plugins.queueSort", spec.path), problem));
        }
        if args.value != first.args_of(sort).value {
            let problem = format!(
                "`{sort}` orders the queue that all profiles share, but has other args in profile \
                 `{first_name}`: make them equal, or name another plugin under `queueSort.enabled` in each"
            );
            return Err(args.blame(Invalid::new("", problem)));
        }
    }
    Ok(())
}
