//! Finds a field path in the text. Only an error needs that, so the text is simply read again.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, Location, Spanned};

use super::yaml;

/// Where a path like `profiles[0].plugins` is written, or else the nearest of its parents that is.
pub fn locate(text: &str, path: &str) -> Option<Location> {
    let root: Node = yaml::documents(text, DuplicateKeyPolicy::Error).next()?.ok()?;
    root.find(&format!(".{path}"))
}

/// A value's children, each with the step that leads to it: `.key` or `[index]`.
#[derive(Default)]
struct Node(Vec<(String, Location, Node)>);

impl Node {
    fn find(&self, path: &str) -> Option<Location> {
        self.0.iter().find_map(|(step, location, child)| {
            let rest = path.strip_prefix(step)?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then(|| child.find(rest).unwrap_or(*location))
        })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($method:ident($($scalar:ty)?)),*) => {$(
        fn $method<E: Error>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(visit_unit(), visit_bool(bool), visit_str(&str));
    leaves!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut input: A) -> Result<Self, A::Error> {
        while let Some(element) = input.next_element::<Spanned<Self>>()? {
            self.0.push((format!("[{}]", self.0.len()), element.referenced, element.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Self, A::Error> {
        while let Some((key, child)) = input.next_entry::<Spanned<String>, Self>()? {
            self.0.push((format!(".{}", key.value), key.referenced, child));
        }
        Ok(self)
    }
}
