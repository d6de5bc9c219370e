//! Reads options from the tree, so that every error is at the value that caused it.

use std::str::FromStr;

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::ConfigError;
use super::error::suggest;
use super::tree::{Node, Value};
use crate::options::canonical;

type Read<V> = Result<V, ConfigError>;

/// .NET may write these as numbers. Our words are in the order of Polly's.
const NUMBERED_IN_POLLY: [&str; 2] = ["BackoffType", "TimeoutType"];

impl Node {
    fn scalar(&self, expected: &str) -> Read<&str> {
        self.text().map(str::trim).ok_or_else(|| self.error(format_args!("expected {expected}")))
    }

    fn number<N: FromStr>(&self, expected: &str) -> Read<N> {
        self.scalar(expected)?.parse().map_err(|_| self.error(format_args!("expected {expected}")))
    }

    /// The one of the `known` words that `spelling` is.
    fn word(&self, spelling: &str, known: &[&'static str], what: &str) -> Read<&'static str> {
        let wanted = canonical(spelling);
        known.iter().copied().find(|word| canonical(word) == wanted).ok_or_else(|| {
            self.error(format_args!("unknown {what}; {}", suggest(spelling, known.iter().copied())))
        })
    }

    fn read_table<'de, V: Visitor<'de>>(&self, keys: Keys, visitor: V) -> Read<V::Value> {
        self.located(visitor.visit_map(Members { rest: self.table()?.values(), keys }))
    }

    fn located<V>(&self, result: Read<V>) -> Read<V> {
        result.map_err(|error| self.locate(error))
    }
}

struct Members<'a> {
    rest: indexmap::map::Values<'a, String, Node>,
    keys: Keys,
}

/// How a table's keys are passed on.
enum Keys {
    OneOf(&'static [&'static str]),
    Canonical,
    /// The keys are names that the user has chosen.
    AsWritten,
}

impl<'de> MapAccess<'de> for Members<'_> {
    type Error = ConfigError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Read<Option<K::Value>> {
        let Some(member) = self.rest.clone().next() else { return Ok(None) };
        let key = match self.keys {
            Keys::OneOf(fields) => member.word(member.key(), fields, "key")?,
            Keys::Canonical => &canonical(member.key()),
            Keys::AsWritten => member.key().trim(),
        };
        member.located(seed.deserialize(StrDeserializer::new(key))).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Read<V::Value> {
        let member = self.rest.next().ok_or_else(|| ConfigError::new("", "a key has no value"))?;
        member.located(seed.deserialize(member))
    }
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = ConfigError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Read<Option<T::Value>> {
        self.0.next().map(|item| item.located(seed.deserialize(item))).transpose()
    }
}

macro_rules! whole_numbers {
    ($($deserialize:ident $visit:ident $type:ty),*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            let (least, most) = (<$type>::MIN, <$type>::MAX);
            visitor.$visit(self.number(&format!("a whole number from {least} to {most}"))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = ConfigError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.located(visitor.visit_str(self.scalar("a single value")?))
    }

    whole_numbers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64
    );

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_f64(self.number("a number such as 0.5")?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.scalar("true or false")?.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            _ => Err(self.error("expected true or false")),
        }
    }

    /// A key with nothing after it might mean "the default" as well as "off", so it is refused.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let items = self.items().ok_or_else(|| self.error("expected a list"))?;
        self.located(visitor.visit_seq(Items(items.iter())))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        self.read_table(Keys::OneOf(fields), visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.read_table(Keys::AsWritten, visitor)
    }

    /// Serde calls this for a type that can be written both as a single value and as a table.
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Read<V::Value> {
        match self.value {
            Value::Table(_) => self.read_table(Keys::Canonical, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        let written = self.scalar("a word")?;
        let word = match written.parse().ok().and_then(|number: usize| words.get(number)) {
            Some(word) if NUMBERED_IN_POLLY.contains(&name) => word,
            _ => self.word(written, words, "value")?,
        };
        visitor.visit_enum(StrDeserializer::new(word))
    }

    serde::forward_to_deserialize_any! {
        i128 u128 char str string bytes byte_buf unit unit_struct
        tuple tuple_struct identifier ignored_any
    }
}
