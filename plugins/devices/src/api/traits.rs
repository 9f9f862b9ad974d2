use std::{collections::BTreeMap, ops::Range};

use berth_framework::{Interned, List, Sym};
use serde::Deserialize;

use super::{Capacity, Unknown};

/// All that a selector can see of a device, so equal devices share its result.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Traits {
    pub make: Interned<Make>,
    /// The attributes' texts, end to end. Most devices have a serial number among them.
    texts: Box<str>,
}

/// Traits without their texts. A large cluster has few of these.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Make {
    pub driver: Sym,
    attributes: List<(Sym, Attribute<Range<usize>>)>,
    pub capacity: List<(Sym, Capacity)>,
    pub shareable: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Attribute<Text> {
    Int(i64),
    Bool(bool),
    String(Text),
    Version(Text),
}

#[derive(Deserialize)]
pub(super) struct WireAttribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<String>,
    version: Option<String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Traits {
    pub(super) fn new(
        driver: &Sym,
        attributes: BTreeMap<Sym, WireAttribute>,
        capacity: BTreeMap<Sym, Capacity>,
        shareable: bool,
    ) -> Self {
        let mut texts = String::new();
        let mut store = |text: String| {
            texts.push_str(&text);
            texts.len() - text.len()..texts.len()
        };
        let attributes = attributes.into_iter().filter_map(|(name, wire)| {
            let value = (wire.int.map(Attribute::Int).or(wire.bool.map(Attribute::Bool)))
                .or_else(|| wire.string.map(&mut store).map(Attribute::String))
                .or_else(|| wire.version.map(&mut store).map(Attribute::Version));
            Some((name, value?))
        });
        let (attributes, capacity) = (attributes.collect(), capacity.into_iter().collect());
        let make = Make { driver: driver.clone(), attributes, capacity, shareable };
        Self { make: Interned::new(make), texts: texts.into() }
    }

    /// A name's domain and identifier. The driver's own domain may be left out.
    pub fn split<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or((&self.make.driver, name))
    }

    pub fn attributes(&self) -> impl Iterator<Item = (&str, Attribute<&str>)> {
        self.make.attributes.iter().map(|(name, stored)| {
            let value = match stored {
                Attribute::Int(number) => Attribute::Int(*number),
                Attribute::Bool(flag) => Attribute::Bool(*flag),
                Attribute::String(span) => Attribute::String(&self.texts[span.clone()]),
                Attribute::Version(span) => Attribute::Version(&self.texts[span.clone()]),
            };
            (name.as_str(), value)
        })
    }

    pub fn attribute(&self, name: &str) -> Option<Attribute<&str>> {
        let wanted = self.split(name);
        self.attributes().find(|(own, _)| self.split(own) == wanted).map(|(_, value)| value)
    }
}
