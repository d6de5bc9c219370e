//! A document of any format, as it was written: with its spellings and its repeated keys.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::options::canonical;

pub const DEEPEST: usize = 64;

/// How many keys a variable's name or a key with colons is split into.
pub const LONGEST_PATH: usize = 16;

/// How the toml crate hands over a date or time, such as a bare `00:00:30`.
const TOML_DATETIME: &str = "$__toml_private_datetime";

#[derive(Clone, Debug)]
pub enum Raw {
    Null,
    /// Numbers and booleans are text too, so whether they were quoted makes no difference.
    Text(String),
    List(Vec<Raw>),
    Table(Vec<(String, Raw)>),
    /// A table that a key such as `Retry:MaxRetries` implies. It joins others of its name.
    Implied(Vec<(String, Raw)>),
}

impl Raw {
    /// One value at the end of a path of keys.
    pub fn nested(path: &[&str], value: String) -> Self {
        path.iter().rfold(Self::Text(value), |raw, key| Self::Table(vec![((*key).into(), raw)]))
    }

    /// Splits the keys for which `is_path` holds at their colons, as .NET does.
    pub fn unfold(
        entries: Vec<(String, Self)>,
        is_path: impl Fn(&str, &Self) -> bool,
    ) -> Vec<(String, Self)> {
        let split = |(key, value): (String, Self)| match key.split_once(':') {
            Some((first, rest))
                if key.split(':').count() <= LONGEST_PATH && is_path(&key, &value) =>
            {
                let imply = |raw, key: &str| Self::Implied(vec![(key.into(), raw)]);
                (first.to_owned(), rest.rsplit(':').fold(value, imply))
            }
            _ => (key, value),
        };
        let (implied, mut joined): (Vec<_>, Vec<_>) =
            entries.into_iter().map(split).partition(|(_, raw)| matches!(raw, Self::Implied(_)));
        if implied.is_empty() {
            return joined;
        }
        let mut places: HashMap<_, _> =
            joined.iter().enumerate().map(|(at, (key, _))| (canonical(key), at)).collect();
        for (key, raw) in implied {
            let at = *places.entry(canonical(&key)).or_insert(joined.len());
            match (joined.get_mut(at), raw) {
                (Some((_, Self::Table(own) | Self::Implied(own))), Self::Implied(more)) => {
                    own.extend(more);
                }
                (_, raw) => joined.push((key, raw)),
            }
        }
        joined
    }

    pub fn table(mut entries: Vec<(String, Self)>) -> Self {
        match entries.pop_if(|(key, _)| key == TOML_DATETIME) {
            Some((_, time)) => time,
            None => Self::Table(entries),
        }
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Reader { depth: 0 }.deserialize(from)
    }
}

#[derive(Clone, Copy)]
struct Reader {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Reader {
    type Value = Raw;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Raw, D::Error> {
        if self.depth > DEEPEST {
            return Err(Error::custom(format_args!("nested more than {DEEPEST} levels deep")));
        }
        from.deserialize_any(Self { depth: self.depth + 1 })
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for Reader {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a configuration")
    }

    scalars!(
        visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128,
        visit_f64: f64, visit_str: &str
    );

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose())
            .collect::<Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        let mut table = Vec::new();
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            let key = if let Raw::Text(key) = key { key } else { String::new() };
            table.push((key, value));
        }
        Ok(Raw::table(table))
    }
}
