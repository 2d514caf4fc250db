//! Errors that are found only after the whole file has been parsed, and the line numbers for them.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::text::{Invalid, invalid};

pub(super) struct KeyError {
    place: KeyPath,
    why: String,
}

/// A top-level key, and optionally one entry of its list.
#[derive(Clone, Copy)]
pub(super) struct KeyPath {
    pub key: &'static str,
    pub entry: Option<usize>,
}

impl KeyPath {
    pub(super) fn error(self, why: impl fmt::Display) -> KeyError {
        KeyError { place: self, why: why.to_string() }
    }
}

impl KeyError {
    /// Adds the line number. The YAML parser reports a position only in an error, so this parses
    /// the text again and fails on purpose at the value.
    pub(super) fn locate(self, text: &str) -> Invalid {
        let failure = serde_yaml::Deserializer::from_str(text).deserialize_map(self.place).err();
        let location = failure.and_then(|error| error.location());
        let line = location.map(|at| format!(" at line {}", at.line())).unwrap_or_default();
        invalid!("{}: {}{line}", self.place.key, self.why)
    }
}

impl<'de> Visitor<'de> for KeyPath {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if super::spelling::is_spelling_of(&key, self.key) {
                return map.next_value_seed(Entry(self.entry));
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// A visitor that fails at this index of a list, or at once if there is no index.
struct Entry(Option<usize>);

impl<'de> DeserializeSeed<'de> for Entry {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        for _ in 0..self.0.unwrap_or(0) {
            entries.next_element::<IgnoredAny>()?;
        }
        entries.next_element_seed(Self(None)).map(drop)
    }
}
