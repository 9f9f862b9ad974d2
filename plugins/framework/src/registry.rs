use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Handle, Instance, Plugin, schema_of};

type Factory = dyn Fn(Value, &Handle) -> Result<Instance, InvalidArgs>;

/// Maps the names that a configuration uses to plugin factories.
#[derive(Default)]
pub struct Registry {
    factories: BTreeMap<&'static str, Box<Factory>>,
    schemas: BTreeMap<&'static str, fn() -> Value>,
}

impl Registry {
    /// Adds a factory, or replaces the one of that name. It runs once for each profile that enables the
    /// plugin, with that profile's `pluginConfig` args, or with an empty object if there are none.
    pub fn register<A: DeserializeOwned, P: Plugin>(
        &mut self,
        name: &'static str,
        factory: impl Fn(A, &Handle) -> Result<P, InvalidArgs> + 'static,
    ) {
        let erased = move |args: Value, handle: &Handle| factory(decode(args)?, handle).map(Instance::of);
        self.factories.insert(name, Box::new(erased));
        self.schemas.insert(name, schema_of::<A>);
    }

    /// In alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.factories.keys().copied()
    }

    /// Each plugin's name with the JSON Schema of its args, in alphabetical order.
    pub fn schemas(&self) -> impl Iterator<Item = (&'static str, Value)> {
        self.schemas.iter().map(|(name, schema)| (*name, schema()))
    }

    /// `None` if no plugin has that name.
    pub fn build(&self, name: &str, args: Value, handle: &Handle) -> Option<Result<Instance, InvalidArgs>> {
        Some(self.factories.get(name)?(args, handle))
    }
}

/// Refuses unknown fields at any depth, also in types that ignore them in API objects.
fn decode<A: DeserializeOwned>(args: Value) -> Result<A, InvalidArgs> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| {
        if let serde_ignored::Path::Map { key, .. } = &path {
            unknown.get_or_insert(InvalidArgs::new(field_path(&path), format!("unknown field `{key}`")));
        }
    };
    let decoded = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(args, &mut note));
    match (unknown, decoded) {
        (Some(unknown), _) => Err(unknown),
        (None, Ok(args)) => Ok(args),
        (None, Err(error)) => {
            Err(InvalidArgs::new(error.path().to_string().trim_start_matches('.'), error.into_inner()))
        }
    }
}

fn field_path(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path::*;
    match path {
        Root => String::new(),
        Seq { parent, index } => format!("{}[{index}]", field_path(parent)),
        Map { parent, key } => format!("{}.{key}", field_path(parent)).trim_start_matches('.').into(),
        Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => field_path(parent),
    }
}

/// The args of a plugin that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoArgs {}

/// What is wrong with a plugin's args, and where.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct InvalidArgs {
    /// Within the args, like `resources[0].weight`. Empty for the args as a whole.
    pub path: String,
    /// What to do about it, in words for whoever wrote the configuration.
    pub problem: String,
}

impl InvalidArgs {
    /// For a factory to return. The path is like `resources[0].weight`.
    pub fn new(path: impl ToString, problem: impl ToString) -> Self {
        Self { path: path.to_string(), problem: problem.to_string() }
    }

    /// Passes a number that lies in the range.
    pub fn check_range(
        path: impl ToString,
        value: i64,
        range: std::ops::RangeInclusive<i64>,
    ) -> Result<i64, Self> {
        match range.into_inner() {
            (lowest, highest) if (lowest..=highest).contains(&value) => Ok(value),
            (lowest, i64::MAX) => {
                Err(Self::new(path, format!("`{value}` is too small: use {lowest} or more")))
            }
            (lowest, highest) => {
                Err(Self::new(path, format!("`{value}` is out of range: use {lowest} to {highest}")))
            }
        }
    }
}
