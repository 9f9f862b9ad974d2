use std::{cell::RefCell, fmt, hash::BuildHasher, ops::Deref};

use foldhash::fast::FixedState;
use serde::{Deserialize, Deserializer, de};

/// A value stored once per process and freed with its last user. It compares and hashes by address.
pub type Interned<T> = internment::ArcIntern<T>;

/// An interned string. Equality is one pointer comparison; ordering is alphabetical.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sym(Interned<String>);

impl Sym {
    /// For reading. To compare, use the `Sym`s themselves, which is faster.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The API writes an unset name as an empty string.
    pub fn non_empty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    /// Identifies the string for as long as some `Sym` holds it.
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref::<String>(&self.0).addr()
    }
}

const RECENT_SLOTS: usize = 512;
const MAX_RECENT_BYTES: usize = 128;

thread_local! {
    /// Most strings of an object were in the one before. Finding them here takes no lock and no allocation.
    static RECENT: RefCell<[Option<Sym>; RECENT_SLOTS]> = const { RefCell::new([const { None }; RECENT_SLOTS]) };
}

impl From<&str> for Sym {
    fn from(text: &str) -> Self {
        if text.len() > MAX_RECENT_BYTES {
            return text.to_owned().into();
        }
        RECENT.with_borrow_mut(|recent| {
            let slot = &mut recent[FixedState::default().hash_one(text) as usize % RECENT_SLOTS];
            slot.take_if(|other| other.as_str() != text);
            slot.get_or_insert_with(|| text.to_owned().into()).clone()
        })
    }
}

impl Default for Sym {
    fn default() -> Self {
        "".into()
    }
}

impl From<String> for Sym {
    fn from(text: String) -> Self {
        Self(Interned::new(text))
    }
}

impl Deref for Sym {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Sym {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Sym {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl<'de> Deserialize<'de> for Sym {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(TextOrNull)
    }
}

struct TextOrNull;

impl<'de> de::Visitor<'de> for TextOrNull {
    type Value = Sym;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_none<E>(self) -> Result<Sym, E> {
        Ok("".into())
    }

    fn visit_unit<E>(self) -> Result<Sym, E> {
        Ok("".into())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Sym, D::Error> {
        deserializer.deserialize_string(self)
    }

    fn visit_str<E>(self, text: &str) -> Result<Sym, E> {
        Ok(text.into())
    }
}
