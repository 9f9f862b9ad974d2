//! One pass over JSON that finds each object's text and header, and builds nothing else.

use std::{fmt, ops::Range};

use anyhow::anyhow;
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::cause;

/// An API object or a list of them, borrowed from the text.
#[derive(Default)]
pub struct Outline<'a> {
    pub items: Option<Vec<Outline<'a>>>,
    api_version: Option<&'a RawValue>,
    kind: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    /// These two mark the object's ends. Taking it whole as a `RawValue` would mean a second pass for
    /// its header, and a pass over a large dump takes longer than all else here.
    first_key: Option<&'a RawValue>,
    last_value: Option<&'a RawValue>,
}

pub struct Header {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub stored: bool,
}

impl<'a> Outline<'a> {
    /// Whether it says itself what it is, and does not leave that to its list.
    pub fn is_typed(&self) -> bool {
        self.api_version.is_some() && self.kind.is_some()
    }

    /// From brace to brace, in the text that this was parsed from. `None` if the object is empty.
    pub fn span(&self, text: &str) -> Option<Range<usize>> {
        let offset = |part: &RawValue| part.get().as_ptr().addr().checked_sub(text.as_ptr().addr());
        let (first_key, last_value) = (self.first_key?, self.last_value?);
        let inner_end = offset(last_value)? + last_value.get().len();
        Some(text.get(..offset(first_key)?)?.rfind('{')?..inner_end + text.get(inner_end..)?.find('}')? + 1)
    }

    pub fn header(&self) -> anyhow::Result<Header> {
        #[derive(Default, Deserialize)]
        #[serde(expecting = "a map")]
        struct Metadata<'a> {
            #[serde(borrow)]
            namespace: Option<&'a RawValue>,
            name: Option<&'a RawValue>,
            uid: Option<&'a RawValue>,
        }
        let metadata: Metadata = parse("metadata", self.metadata)?.unwrap_or_default();
        let text = |field, json| anyhow::Ok(parse(field, json)?.filter(|it: &String| !it.is_empty()));
        Ok(Header {
            api_version: text("apiVersion", self.api_version)?,
            kind: text("kind", self.kind)?,
            namespace: text("metadata.namespace", metadata.namespace)?,
            name: text("metadata.name", metadata.name)?,
            stored: metadata.uid.is_some_and(|uid| uid.get() != r#""""#),
        })
    }
}

fn parse<'a, T: Deserialize<'a>>(field: &str, json: Option<&'a RawValue>) -> anyhow::Result<Option<T>> {
    let parsed = json.map_or(Ok(None), |json| serde_json::from_str(json.get()));
    parsed.map_err(|error| anyhow!("{field}: {}", cause(&error)))
}

impl<'de> Deserialize<'de> for Outline<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Outline<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object, with `apiVersion` and `kind`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Self, A::Error> {
        while let Some(key) = input.next_key::<&RawValue>()? {
            self.first_key.get_or_insert(key);
            if key.get() == r#""items""# {
                self.items = Some(input.next_value::<Option<_>>()?.unwrap_or_default());
                continue;
            }
            self.last_value = Some(input.next_value()?);
            match key.get() {
                r#""apiVersion""# => self.api_version = self.last_value,
                r#""kind""# if self.kind.is_some() => return Err(Error::duplicate_field("kind")),
                r#""kind""# => self.kind = self.last_value,
                r#""metadata""# => self.metadata = self.last_value,
                _ => {}
            }
        }
        Ok(self)
    }
}
