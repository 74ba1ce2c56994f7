//! Drops unneeded fields from a document while it is parsed.
//!
//! Dropped fields are still parsed, so a file reports the same errors under any mask.

use std::{fmt, marker::PhantomData};

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Which parts of a value to keep. For a list, it applies to each item.
#[derive(Clone, Copy)]
pub enum Keep {
    All,
    Nothing,
    /// Keep all fields of a mapping, applying the given masks to the listed ones.
    AllBut(&'static [(&'static str, Keep)]),
    /// Keep only these fields of a mapping.
    Only(&'static [&'static str]),
}

/// A [`Keep`] as a type, because the streaming parsers do not accept a `DeserializeSeed`.
pub trait FieldMask {
    const KEEP: Keep;
}

pub struct Whole;

impl FieldMask for Whole {
    const KEEP: Keep = Keep::All;
}

pub(super) struct Masked<S>(pub Value, PhantomData<fn() -> S>);

impl<'de, S: FieldMask> Deserialize<'de> for Masked<S> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        S::KEEP.deserialize(parser).map(|value| Self(value, PhantomData))
    }
}

impl Keep {
    fn field(self, name: &str) -> Self {
        match self {
            Self::AllBut(fields) => {
                fields.iter().find(|(field, _)| *field == name).map_or(Self::All, |(_, keep)| *keep)
            }
            Self::Only(fields) if fields.contains(&name) => Self::All,
            Self::Only(_) => Self::Nothing,
            Self::All | Self::Nothing => self,
        }
    }

    fn is_nothing(self) -> bool {
        matches!(self, Self::Nothing)
    }
}

impl<'de> DeserializeSeed<'de> for Keep {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        match self {
            Self::All => Value::deserialize(parser),
            _ => parser.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Keep {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any valid JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(if self.is_nothing() { Value::Null } else { text.into() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            if !self.is_nothing() {
                items.push(item);
            }
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = mapping.next_key_seed(KeyOf(self))? {
            match key {
                Some((name, keep)) => drop(fields.insert(name, mapping.next_value_seed(keep)?)),
                None => drop(mapping.next_value_seed(Self::Nothing)?),
            }
        }
        Ok(fields.into())
    }
}

/// Reads a mapping's key: its name and what to keep of its value, if anything.
struct KeyOf(Keep);

impl<'de> DeserializeSeed<'de> for KeyOf {
    type Value = Option<(String, Keep)>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyOf {
    type Value = Option<(String, Keep)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string key")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Self::Value, E> {
        let keep = self.0.field(name);
        Ok((!keep.is_nothing()).then(|| (name.into(), keep)))
    }
}
