//! Builds a document from the events of a YAML parser. Limits are checked as the events come, so
//! that no text takes long, or much memory, to refuse.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::raw::{DEEPEST, LONGEST_PATH, Raw};

/// What all aliases together may stand for. A value counts as its text and 100 bytes more.
const MOST_ALIASED: usize = 10 << 20;
const PER_VALUE: usize = 100;

/// The id that the parser gives to a value without an anchor.
const NO_ANCHOR: usize = 0;

pub fn parse(text: &str) -> Result<Raw, String> {
    let mut events = Vec::new();
    let (mut depth, mut documents) = (0, 0);
    for event in Parser::new_from_str(text) {
        let event = event.map_err(|error| error.to_string())?.0;
        match event {
            Event::SequenceStart(..) | Event::MappingStart(..) => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            Event::DocumentStart(_) => documents += 1,
            _ => {}
        }
        if depth > DEEPEST {
            return Err(too_deep());
        }
        if documents > 1 {
            return Err("it has more than one document; keep one `---` at most".into());
        }
        if depth > 0 || matches!(event, Event::SequenceEnd | Event::MappingEnd) {
            events.push(event);
        }
    }
    let mut reader = Reader { events: &events, anchors: HashMap::new(), aliased: 0 };
    Ok(reader.value(&mut 0, 0, false)?.unwrap_or(Raw::Null))
}

fn too_deep() -> String {
    format!("nested more than {DEEPEST} levels deep")
}

struct Reader<'a> {
    events: &'a [Event<'a>],
    /// Where each anchor's value begins. An alias reads it again from there.
    anchors: HashMap<usize, usize>,
    aliased: usize,
}

impl Reader<'_> {
    /// Reads the value that begins `at` and moves past it. `None` at the end of a list or table.
    fn value(
        &mut self,
        at: &mut usize,
        depth: usize,
        is_copy: bool,
    ) -> Result<Option<Raw>, String> {
        let Some(event) = self.events.get(*at) else { return Ok(None) };
        if let Event::Scalar(_, _, id, _) | Event::SequenceStart(id, _) | Event::MappingStart(id, _) =
            event
            && *id != NO_ANCHOR
        {
            self.anchors.insert(*id, *at);
        }
        *at += 1;
        if is_copy {
            let text = if let Event::Scalar(text, ..) = event { text } else { "" };
            // A key stands for one table more with each colon.
            self.aliased += text.len() + PER_VALUE * text.split(':').take(LONGEST_PATH).count();
        }
        if self.aliased > MOST_ALIASED {
            return Err("its aliases expand to more than 10 MiB, or 100,000 values".into());
        }
        // An alias may lie inside its own anchor.
        if depth > DEEPEST {
            return Err(too_deep());
        }
        let mut next = || self.value(at, depth + 1, is_copy);
        Ok(match event {
            Event::Scalar(text, ScalarStyle::Plain, ..) => Some(plain(text)),
            Event::Scalar(text, ..) => Some(Raw::Text(text.to_string())),
            Event::SequenceStart(..) => Some(Raw::List(
                std::iter::from_fn(|| next().transpose()).collect::<Result<_, _>>()?,
            )),
            Event::MappingStart(..) => {
                let mut entries = Vec::new();
                while let Some(key) = next()? {
                    let key = if let Raw::Text(key) = key { key } else { String::new() };
                    entries.push((key, next()?.unwrap_or(Raw::Null)));
                }
                Some(Raw::Table(entries))
            }
            Event::Alias(id) => {
                let mut start = *self.anchors.get(id).ok_or("an alias has no anchor")?;
                self.value(&mut start, depth, true)?
            }
            _ => None,
        })
    }
}

/// Gives a number in decimal, as the other formats do. Digits with a leading 0 stay as they are,
/// since they may be a database's code.
fn plain(text: &str) -> Raw {
    let in_base = |(prefix, base)| u64::from_str_radix(text.strip_prefix(prefix)?, base).ok();
    let integer = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(in_base);
    let float =
        text.parse::<f64>().ok().filter(|it| it.is_finite() && text.contains(['.', 'e', 'E']));
    match (text, integer, float) {
        ("" | "~" | "null" | "Null" | "NULL", ..) => Raw::Null,
        (_, Some(integer), _) => Raw::Text(integer.to_string()),
        (.., Some(float)) => Raw::Text(float.to_string()),
        _ => Raw::Text(text.into()),
    }
}
