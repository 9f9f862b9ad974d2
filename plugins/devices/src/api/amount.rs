use std::{collections::BTreeMap, fmt, str::FromStr};

use berth_framework::{InvalidQuantity, Quantity, Sym};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

const NANO_PER_UNIT: i128 = 1_000_000_000;
const NANO_PER_MILLI: i128 = 1_000_000;

/// A quantity in billionths. Unlike a pod's requests, a device's amounts may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Amount(pub i128);

pub type Amounts = BTreeMap<Sym, Amount>;

impl Amount {
    pub fn from_units(units: i64) -> Self {
        Self(i128::from(units) * NANO_PER_UNIT)
    }

    /// `None` unless it is a whole number of a size that CEL can hold.
    pub fn whole_units(self) -> Option<i64> {
        (self.0 / NANO_PER_UNIT).try_into().ok().filter(|_| self.0 % NANO_PER_UNIT == 0)
    }

    pub fn to_f64(self) -> f64 {
        self.0 as f64 / NANO_PER_UNIT as f64
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl FromStr for Amount {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        Quantity::parse_nano(text).map(Self)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.whole_units() {
            Some(units) => write!(f, "{units}"),
            None if self.0 % NANO_PER_MILLI == 0 => write!(f, "{}m", self.0 / NANO_PER_MILLI),
            None => write!(f, "{}n", self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(text) => text.trim().parse(),
            number => number.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}
