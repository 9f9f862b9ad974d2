//! Draws a JSON Schema from a type's `Deserialize`, so that no plugin has to derive anything more for its
//! args to have one. The type is led down one path at a time, and what it asks for there is noted.

use std::{fmt, iter::once};

use serde::de::{
    self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor,
    value::{MapDeserializer, SeqDeserializer},
};
use serde_json::{Map, Value, json};

/// A type can recurse through lists alone, where no struct's name gives that away.
const MAX_DEPTH: usize = 32;

/// The JSON Schema of what `T` reads. Every value may be null, and no struct may have unknown fields.
pub fn schema_of<T: DeserializeOwned>() -> Value {
    schema_at(&|path| T::deserialize(Probe(path)).err().unwrap_or(Asked::Anything), &[], &[])
}

/// `within` has the fields of the structs that the path leads through.
fn schema_at(ask: &dyn Fn(&[&'static str]) -> Asked, path: &[&'static str], within: &[&[&str]]) -> Value {
    let below = |step| [path, &[step]].concat();
    match ask(path) {
        _ if path.len() > MAX_DEPTH => json!({}),
        Asked::Scalar(name) => json!({"type": [name, "null"]}),
        Asked::List => json!({"type": ["array", "null"], "items": schema_at(ask, &below(""), within)}),
        Asked::Map => {
            json!({"type": ["object", "null"], "additionalProperties": schema_at(ask, &below(""), within)})
        }
        Asked::Struct(fields) if !within.contains(&fields) => {
            let within = [within, &[fields]].concat();
            let each = fields.iter().map(|&field| (field.into(), schema_at(ask, &below(field), &within)));
            json!({"type": ["object", "null"], "properties": Map::from_iter(each), "additionalProperties": false})
        }
        Asked::Enum(variants) if variants.iter().all(|it| matches!(ask(&below(it)), Asked::Word)) => {
            // A variant that takes any unknown word comes last, and is not one to offer.
            let has_catch_all = matches!(ask(&below("\0")), Asked::Word);
            let words = variants.iter().take(variants.len().saturating_sub(has_catch_all.into()));
            json!({"enum": words.map(|&word| word.into()).chain([Value::Null]).collect::<Value>()})
        }
        _ => json!({}),
    }
}

/// What the type asked for at the end of the path. It comes back as the error.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
enum Asked {
    Scalar(&'static str),
    List,
    Map,
    Struct(&'static [&'static str]),
    Enum(&'static [&'static str]),
    /// The path's last step is a variant that holds nothing.
    Word,
    Anything,
}

impl de::Error for Asked {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Anything
    }
}

/// The steps still to take: a field, a variant, or anything for a list or a map.
struct Probe<'a>(&'a [&'static str]);

impl<'de> Probe<'_> {
    fn enter<V: Visitor<'de>>(self, here: Asked, visitor: V) -> Result<V::Value, Asked> {
        let (&step, rest) = self.0.split_first().ok_or(here)?;
        visitor.visit_map(MapDeserializer::new(once((step, Probe(rest)))))
    }
}

impl IntoDeserializer<'_, Asked> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! scalars {
    ($($name:literal: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Asked> {
            Err(Asked::Scalar($name))
        }
    )*)*};
}

type Names = &'static [&'static str];

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Asked;

    scalars! {
        "boolean": deserialize_bool;
        "integer": deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64;
        "integer": deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        "number": deserialize_f32 deserialize_f64;
        "string": deserialize_char deserialize_str deserialize_string;
    }

    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Asked> {
        Err(Asked::Anything)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        let (_, rest) = self.0.split_first().ok_or(Asked::List)?;
        visitor.visit_seq(SeqDeserializer::new(once(Probe(rest))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        self.enter(Asked::Map, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Asked> {
        self.enter(Asked::Struct(fields), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Asked> {
        let variant = *self.0.first().ok_or(Asked::Enum(variants))?;
        visitor.visit_enum(IntoDeserializer::<Asked>::into_deserializer(variant))?;
        Err(Asked::Word)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use super::*;
    use crate::{List, Operator, Quantity, Sym};

    #[test]
    fn a_schema_follows_names_nesting_and_recursion() {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[expect(dead_code)]
        struct Args {
            node_names: List<Sym>,
            limits: BTreeMap<String, Quantity>,
            operator: Operator,
            outcome: Result<u8, u8>,
            next: Option<Box<Args>>,
        }
        let expected = json!({
            "nodeNames": {"type": ["array", "null"], "items": {"type": ["string", "null"]}},
            "limits": {"type": ["object", "null"], "additionalProperties": {}},
            "operator": {"enum": ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", null]},
            "outcome": {},
            "next": {},
        });
        assert_eq!(schema_of::<Args>()["properties"], expected);
    }
}
