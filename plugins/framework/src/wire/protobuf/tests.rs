//! A field that a wire struct reads and the schema lacks would be lost without a word.

use std::cell::RefCell;

use serde::{
    Deserialize, Deserializer,
    de::{
        IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::{Error, json};

use super::{
    schema::{self, Fields, Type},
    *,
};
use crate::wire::{node::WireNode, pod::WirePod};

/// Offers a struct every field of the schema, and notes those that it asks for in vain.
#[derive(Clone, Copy)]
struct Probe<'a>(Type, &'a RefCell<Vec<&'static str>>);

fn flattened(fields: Fields) -> Vec<(&'static str, Type)> {
    let flatten =
        |&(_, name, kind)| if let Type::Inline(inner) = kind { flattened(inner) } else { vec![(name, kind)] };
    fields.iter().flat_map(flatten).collect()
}

impl<'de> IntoDeserializer<'de, Error> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Type::Text | Type::Time => visitor.visit_str("2030-01-01T00:00:00Z"),
            Type::Number | Type::Quantity => visitor.visit_i64(1),
            Type::Bool => visitor.visit_bool(true),
            Type::Map(_) => json!({}).deserialize_any(visitor),
            Type::List(item) => visitor.visit_seq(SeqDeserializer::new([Probe(*item, self.1)].into_iter())),
            Type::Message(fields) | Type::Inline(fields) => {
                let fields = flattened(fields).into_iter();
                visitor
                    .visit_map(MapDeserializer::new(fields.map(|(name, kind)| (name, Probe(kind, self.1)))))
            }
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // These two serve several messages, each of which has only some of their fields.
        if let (Type::Message(fields), false) = (self.0, matches!(name, "DiskSource" | "ClaimEntry")) {
            let offered = flattened(fields);
            self.1
                .borrow_mut()
                .extend(wanted.iter().filter(|it| offered.iter().all(|(name, _)| name != *it)));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    /// This is how times and raw JSON are asked for.
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        serde_json::Deserializer::from_str(r#""2030-01-01T00:00:00Z""#)
            .deserialize_newtype_struct(name, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &[&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(names[0].into_deserializer())
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

#[test]
fn the_schema_has_every_field_that_is_read() {
    let missing = RefCell::default();
    WirePod::deserialize(Probe(Type::Message(schema::POD), &missing)).unwrap();
    WireNode::deserialize(Probe(Type::Message(schema::NODE), &missing)).unwrap();
    assert_eq!(missing.take(), [""; 0]);
    WireNode::deserialize(Probe(Type::Message(&schema::NODE[..2]), &missing)).unwrap();
    assert_eq!(missing.take(), ["status"]);
}

fn nested(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, content.len() as u8], content].concat()
}

#[test]
fn text_is_escaped_and_damage_is_refused() {
    let metadata = [nested(1, b"a\"\xff"), nested(2, b"unread"), nested(11, &nested(1, b"empty"))].concat();
    let node = [b"k8s\0".to_vec(), nested(1, &nested(2, b"Node")), nested(2, &nested(1, &metadata))].concat();
    let json: serde_json::Value = serde_json::from_slice(&object_to_json(&node).unwrap()).unwrap();
    assert_eq!(json["metadata"], json!({"name": "a\"\u{fffd}", "labels": {"empty": ""}}));
    assert_eq!(object_to_json(&node[..node.len() - 1]), None);
}

#[test]
fn a_list_may_arrive_in_any_pieces_and_is_done_only_with_its_last_item() {
    let item = |name| nested(2, &nested(1, &nested(1, name)));
    let content = [nested(1, &nested(2, b"7")), item(b"a"), nested(9, b"unread"), item(b"b")].concat();
    let list = [b"k8s\0".to_vec(), nested(1, &nested(2, b"NodeList")), nested(2, &content)].concat();
    let sent = [list.clone(), nested(3, b""), nested(4, b"")].concat();

    let (mut reader, mut parts, mut read) = (ListReader::default(), Vec::new(), 0);
    for arrived in 0..=sent.len() {
        let mut input = &sent[read..arrived];
        parts.extend(std::iter::from_fn(|| reader.next_part(&mut input)));
        read = arrived - input.len();
        assert_eq!(reader.is_done(), arrived >= list.len());
    }
    let items = [r#"{"metadata":{"name":"a"}}"#, r#"{"metadata":{"name":"b"}}"#];
    assert_eq!(parts, [r#"{"resourceVersion":"7"}"#, items[0], items[1]]);
}
