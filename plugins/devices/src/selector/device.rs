//! The variable `device`.

use std::{any::Any, collections::HashMap};

use cel::{
    ExecutionError,
    common::{
        traits::{Container, Indexer, Iterable, Sizer},
        types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type},
        value::{CowVal, StaticVal, Val},
    },
};

use super::library::{Quantity, Version};
use crate::api::{Attribute, Traits};

type Fields = HashMap<CelMapKey<'static>, Box<dyn Val>>;

pub fn value_of(device: &Traits) -> Result<Box<dyn Val>, semver::Error> {
    let attributes = device.attributes().map(|(name, value)| Ok((name, attribute(value)?)));
    let attributes = attributes.collect::<Result<Vec<_>, _>>()?;
    let capacity = device.make.capacity.iter().map(|(name, it)| (&**name, Box::new(Quantity(it.value)) as _));
    let fields: [(&str, Box<dyn Val>); 4] = [
        ("driver", Box::new(CelString::from(device.make.driver.to_string()))),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.make.shareable))),
        ("attributes", Box::new(Domains::of(device, attributes))),
        ("capacity", Box::new(Domains::of(device, capacity))),
    ];
    Ok(Box::new(CelMap::from(Fields::from(fields.map(|(name, value)| (name.into(), value))))))
}

fn attribute(attribute: Attribute<&str>) -> Result<Box<dyn Val>, semver::Error> {
    Ok(match attribute {
        Attribute::Int(number) => Box::new(CelInt::from(number)),
        Attribute::Bool(flag) => Box::new(CelBool::from(flag)),
        Attribute::String(text) => Box::new(CelString::from(text.to_string())),
        Attribute::Version(text) => Box::new(Version::parse(text)?),
    })
}

/// Values by domain and then by name. A domain that the device lacks reads as an empty map.
#[derive(Clone, Debug)]
pub struct Domains(pub CelMap<'static>);

impl Domains {
    fn of<'a>(device: &'a Traits, values: impl IntoIterator<Item = (&'a str, Box<dyn Val>)>) -> Self {
        let mut domains = HashMap::<&str, Fields>::new();
        for (name, value) in values {
            let (domain, name) = device.split(name);
            domains.entry(domain).or_default().insert(name.to_owned().into(), value);
        }
        let entry = |(domain, fields): (&str, Fields)| {
            (domain.to_owned().into(), Box::new(CelMap::from(fields)) as _)
        };
        Self(domains.into_iter().map(entry).collect::<Fields>().into())
    }
}

impl Val for Domains {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&self.0)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&self.0)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(&self.0)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        self.0.equals(other.downcast_ref::<Self>().map_or(other, |other| &other.0))
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Domains {}

impl Indexer for Domains {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        match Indexer::get(&self.0, domain) {
            Err(ExecutionError::NoSuchKey(_)) => Ok(CowVal::owned(CelMap::default())),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(domain).map(CowVal::into_owned)
    }
}
