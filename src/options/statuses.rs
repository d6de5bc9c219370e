//! A list of HTTP statuses, in which `"5xx"` stands for 500 to 599.

use std::fmt;
use std::ops::RangeInclusive;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

struct Item(RangeInclusive<u16>);

fn class(digit: u16) -> RangeInclusive<u16> {
    digit * 100..=digit * 100 + 99
}

pub fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u16>>, D::Error> {
    let mut items = Option::<Vec<Item>>::deserialize(from)?;
    // A class that is repeated must not multiply the list.
    let mut classes = std::collections::HashSet::new();
    if let Some(items) = &mut items {
        items.retain(|it| it.0.len() == 1 || classes.insert(it.0.clone()));
    }
    Ok(items.map(|items| items.into_iter().flat_map(|item| item.0).collect()))
}

pub fn write<S: Serializer>(statuses: &Option<Vec<u16>>, to: S) -> Result<S::Ok, S::Error> {
    let Some(all) = statuses else { return to.serialize_none() };
    let whole: Vec<_> = (2..=5).filter(|digit| class(*digit).all(|it| all.contains(&it))).collect();
    let classes = whole.iter().map(|digit| format!("{digit}xx").into());
    let others = all.iter().filter(|status| !whole.contains(&(*status / 100)));
    let items: Vec<serde_json::Value> = classes.chain(others.map(|it| (*it).into())).collect();
    Some(items).serialize(to)
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ItemVisitor)
    }
}

struct ItemVisitor;

const EXPECTED: &str = "a status such as 503, or a class such as \"5xx\"";

impl Visitor<'_> for ItemVisitor {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_u64<E: Error>(self, status: u64) -> Result<Item, E> {
        self.visit_str(&status.to_string())
    }

    fn visit_i64<E: Error>(self, status: i64) -> Result<Item, E> {
        self.visit_str(&status.to_string())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Item, E> {
        match (text.to_lowercase().as_bytes(), text.parse()) {
            ([digit @ b'2'..=b'5', b'x', b'x'], _) => Ok(Item(class((digit - b'0').into()))),
            (_, Ok(status)) => Ok(Item(status..=status)),
            _ => Err(E::custom(format_args!("expected {EXPECTED}"))),
        }
    }
}
