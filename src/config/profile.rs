//! A profile, defaulted and checked as far as that is possible without knowing the plugins.

use berth_framework::{Point, Sym};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    error::Invalid,
    file::{self, API_VERSION, Plugin, PluginConfig, Plugins, take_constant},
    settings::{in_range, plain},
    yaml::Json,
};

/// Not `default-scheduler`: a second scheduler must not take the stock one's pods unasked.
const DEFAULT_NAME: &str = "berth";

#[derive(Debug)]
pub struct ProfileSpec {
    /// Like `profiles[0]`.
    pub path: String,
    pub name: Sym,
    pub percentage_of_nodes_to_score: u8,
    pub plugins: Plugins,
    pub args: Vec<Args>,
}

/// An entry of `pluginConfig`.
#[derive(Clone, Debug)]
pub struct Args {
    pub path: String,
    pub plugin: String,
    /// As the plugin's factory takes them: without `apiVersion`, `kind` or nulls.
    pub value: Value,
}

impl ProfileSpec {
    /// At least one profile, each with a name of its own.
    pub fn all(mut written: Vec<file::Profile>, percentage: Option<i32>) -> Result<Vec<Self>, Invalid> {
        let percentage = in_range("percentageOfNodesToScore", percentage, 0..=100)?;
        if written.is_empty() {
            written.push(file::Profile::default());
        }
        if let [sole] = written.as_mut_slice() {
            sole.scheduler_name.get_or_insert_with(|| DEFAULT_NAME.into());
        }
        let mut specs = Vec::<Self>::new();
        for (index, profile) in written.into_iter().enumerate() {
            let spec = Self::new(format!("profiles[{index}]"), profile, percentage)?;
            if let Some(first) = specs.iter().find(|other| other.name == spec.name) {
                let problem =
                    format!("`{}` is already the name of {}: choose another", spec.name, first.path);
                return Err(Invalid::new(format!("{}.schedulerName", spec.path), problem));
            }
            specs.push(spec);
        }
        Ok(specs)
    }

    fn new(path: String, profile: file::Profile, inherited: Option<i64>) -> Result<Self, Invalid> {
        let (name, name_path) = (profile.scheduler_name.unwrap_or_default(), format!("{path}.schedulerName"));
        if name.is_empty() {
            return Err(Invalid::new(
                name_path,
                "a name is needed: only a sole profile may leave this field out",
            ));
        }
        plain(&name_path, &name)?;
        let percentage = profile.percentage_of_nodes_to_score;
        let percentage = in_range(&format!("{path}.percentageOfNodesToScore"), percentage, 0..=100)?;
        let plugins = profile.plugins.unwrap_or_default();
        check_lists(&format!("{path}.plugins"), &plugins)?;
        let mut args = Vec::<Args>::new();
        for (index, entry) in profile.plugin_config.into_iter().flatten().enumerate() {
            let path = format!("{path}.pluginConfig[{index}]");
            if args.iter().any(|other| other.plugin == entry.name) {
                let problem = format!("`{}` is configured twice: merge the two entries", entry.name);
                return Err(Invalid::new(format!("{path}.name"), problem));
            }
            args.push(Args::new(path, entry)?);
        }
        let percentage_of_nodes_to_score = percentage.or(inherited).unwrap_or_default() as u8;
        Ok(Self { path, name: name.into(), percentage_of_nodes_to_score, plugins, args })
    }

    /// Adds to NodeResourcesFit's `ignoredResources`.
    pub fn ignore_resource(&mut self, resource: &str) {
        let mut args = self.args_of("NodeResourcesFit");
        match &mut args.value["ignoredResources"] {
            Value::Array(resources) => resources.push(resource.into()),
            unset @ Value::Null => *unset = [resource].into(),
            // The plugin will say what is wrong with it.
            _ => {}
        }
        match self.args.iter_mut().find(|other| other.plugin == args.plugin) {
            Some(entry) => *entry = args,
            None => self.args.push(args),
        }
    }

    /// The plugin's `pluginConfig` entry, or an empty one.
    pub fn args_of(&self, plugin: &str) -> Args {
        let entry = self.args.iter().find(|args| args.plugin == plugin);
        entry.cloned().unwrap_or_else(|| Args {
            path: format!("{}.pluginConfig[{plugin}]", self.path),
            plugin: plugin.into(),
            value: Map::new().into(),
        })
    }
}

impl Args {
    fn new(path: String, PluginConfig { name, args }: PluginConfig) -> Result<Self, Invalid> {
        let mut fields = args.unwrap_or_default();
        let entry = Self { path, plugin: name, value: Value::Null };
        for (field, expected) in [("apiVersion", API_VERSION), ("kind", &format!("{}Args", entry.plugin))] {
            take_constant(&mut fields, field, expected).map_err(|invalid| entry.blame(invalid))?;
        }
        let value = <Json>::deserialize(Value::Object(fields)).and_then(serde_json::to_value);
        Ok(Self { value: value.map_err(|error| entry.blame(Invalid::new("", error)))?, ..entry })
    }

    /// Makes a path within the args into a path within the file.
    pub fn blame(&self, Invalid { path, problem }: Invalid) -> Invalid {
        let separator = if path.is_empty() { "" } else { "." };
        Invalid::new(format!("{}.args{separator}{path}", self.path), problem)
    }
}

fn check_lists(path: &str, plugins: &Plugins) -> Result<(), Invalid> {
    for (key, set) in plugins.sets() {
        for (index, plugin) in set.enabled().iter().enumerate() {
            let path = format!("{path}.{key}.enabled[{index}]");
            in_range(&format!("{path}.weight"), plugin.weight, 0..=i64::MAX)?;
            let problem = if plugin.name == Plugin::EVERY {
                "`*` works only under `disabled`: name each plugin to enable".into()
            } else if set.enabled()[..index].iter().any(|other| other.name == plugin.name) {
                format!("`{}` is in this list twice: remove one", plugin.name)
            } else {
                continue;
            };
            return Err(Invalid::new(format!("{path}.name"), problem));
        }
    }
    if let [first, second, ..] = plugins.at(Point::QueueSort).enabled() {
        let problem = format!(
            "only one plugin can order the queue: remove `{}` or `{}` here. Under `multiPoint` it still does \
             its other work",
            first.name, second.name
        );
        return Err(Invalid::new(format!("{path}.queueSort.enabled[1].name"), problem));
    }
    Ok(())
}
