//! Finds the typos that no unknown key gives away: in the section's name, and in a policy's.
//!
//! Any name is valid in both places, so a near miss is refused only if its content shows that it
//! was meant for us. Otherwise it is a warning.
//!
//! `[resilence.policies.search]` is refused, and so is a valid `default`, `store` or `routes` under
//! such a name. Any other table within two letters of `resilience` gets a warning. So does
//! `[policies.search]` if it holds valid policies, and a policy whose name is one typo from
//! another's. Two such policies get no warning if both set the same key, if one extends the other,
//! or once the program uses both.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::raw::Raw;
use super::sources::SECTION;
use super::tree::{Location, Node, Value};
use super::{Config, ConfigError, DEFAULT, policies};
use crate::layers::inspect::{Finding, FindingKind};
use crate::options::canonical;

/// Longer names are not compared, since the work grows with the square of the length.
const LONGEST_NAME: usize = 64;
const MOST_WARNINGS: usize = 10;

/// Refuses a top-level table that was meant to be `resilience`, and warns of those that may be.
pub fn in_document(document: &Raw, source: &str) -> Result<Vec<Finding>, ConfigError> {
    let Raw::Table(entries) = document else { return Ok(Vec::new()) };
    let mut warnings = Vec::new();
    for (key, raw) in Raw::unfold(entries.clone(), |_, _| true) {
        let (Raw::Table(members) | Raw::Implied(members)) = &raw else { continue };
        let name = canonical(&key);
        if name == SECTION || name.len() > LONGEST_NAME {
            continue;
        }
        let node = |raw, key: &str| {
            Node::new(raw, Location { source: source.into(), key: key.into(), parent: None })
        };
        let meant = if strsim::damerau_levenshtein(&name, SECTION) <= 2 {
            let has_policies = members.iter().any(|(key, member)| {
                canonical(key) == "policies" && matches!(member, Raw::Table(_) | Raw::Implied(_))
            });
            if has_policies || node(raw, &key).is_ok_and(is_valid_section) {
                let cure =
                    "this has our settings, which would be ignored; did you mean `resilience`?";
                return Err(ConfigError::new(source, cure).at(source, &key, None));
            }
            SECTION
        } else if name == "policies" || strsim::levenshtein(&name, "resilience.policies") <= 2 {
            // The header has lost its first word, or the dot after it.
            let section = Raw::Table(vec![("policies".into(), raw)]);
            if !node(section, SECTION).is_ok_and(is_valid_section) {
                continue;
            }
            "resilience.policies"
        } else {
            continue;
        };
        let message = format!("the table {key:?} is not read; did you mean `{meant}`?");
        warnings.push(FindingKind::NearMiss.with(message));
    }
    warnings.truncate(MOST_WARNINGS);
    Ok(warnings)
}

/// Whether it would load as our section, and set something.
fn is_valid_section(section: Node) -> bool {
    policies::read(&policies::expand_short_forms(section)).is_ok_and(|config| {
        config.states_store
            || config.routes.iter().next().is_some()
            || config.policies().any(|(_, options)| !options.order().is_empty())
    })
}

impl Config {
    /// Warns of tables that may be misspelt. `in_code` has the names that the code defines, and
    /// `is_used` tells whether the program uses a canonical name.
    pub(crate) fn near_misses<'a>(
        &'a self,
        in_code: impl Iterator<Item = &'a str>,
        is_used: impl Fn(&str) -> bool,
    ) -> Vec<Finding> {
        let names = in_code.chain([DEFAULT]).chain(self.policies().map(|(name, _)| name));
        let names: BTreeMap<_, _> = names.map(|name| (canonical(name), name)).collect();
        let parents = self.parents();
        let routed = self.routes.iter().map(|route| canonical(&route.policy));
        let referred_to: BTreeSet<_> = routed.chain(parents.values().cloned()).collect();
        let is_meant = |key: &str| {
            key == DEFAULT
                || !self.policies.contains_key(key)
                || referred_to.contains(key)
                || is_used(key)
        };
        let table = |key: &str| {
            let section = self.section.as_ref()?;
            let named = section.get("policies").and_then(|all| all.get(key));
            named.or_else(|| section.get(key).filter(|_| key == DEFAULT))
        };
        let mut warnings = self.unread_tables.clone();
        for (a, b) in similar_pairs(names.keys().map(String::as_str)) {
            let extends =
                |child: &str, parent: &str| parents.get(child).is_some_and(|it| it == parent);
            let are_distinct = (is_meant(a) && is_meant(b))
                || extends(a, b)
                || extends(b, a)
                || table(a).zip(table(b)).is_some_and(|(a, b)| set_the_same_key(a, b));
            if !are_distinct && is_typo(names[a], names[b]) {
                warnings.push(FindingKind::NearMiss.with(format!(
                    "the policies {:?} and {:?} are one typo apart, and neither gets the other's \
                     settings; correct the name if they are meant to be one",
                    names[a], names[b]
                )));
            }
        }
        warnings.truncate(MOST_WARNINGS);
        warnings
    }
}

/// Finds names that may be one typo apart, without comparing each with every other. Two such names
/// have the same digits, and become equal if each loses at most one letter.
fn similar_pairs<'a>(names: impl Iterator<Item = &'a str>) -> BTreeSet<(&'a str, &'a str)> {
    let (mut last_with, mut pairs) = (HashMap::new(), BTreeSet::new());
    for name in names.filter(|name| name.len() <= LONGEST_NAME) {
        let letters = name.char_indices().filter(|(_, letter)| !letter.is_ascii_digit());
        let shortened =
            letters.map(|(at, letter)| [&name[..at], &name[at + letter.len_utf8()..]].concat());
        for variant in shortened.chain([name.to_owned()]) {
            if let Some(other) = last_with.insert(variant, name)
                && other != name
            {
                pairs.insert((other, name));
            }
        }
    }
    pairs
}

/// One source cannot set a key twice, so two tables that do were not meant as one policy.
fn set_the_same_key(a: &Node, b: &Node) -> bool {
    match (&a.value, &b.value) {
        (Value::Table(a), Value::Table(b)) => {
            a.iter().any(|(key, a)| b.get(key).is_some_and(|b| set_the_same_key(a, b)))
        }
        _ => a.place.source == b.place.source,
    }
}

/// Whether two names are one typo apart. Names such as `db1` and `db2`, or `db-r` and `db-w`,
/// differ on purpose.
pub fn is_typo(name: &str, other: &str) -> bool {
    let ends_in_word = |text: &str| text.chars().rev().take_while(|c| c.is_lowercase()).count() > 4;
    let end_in_words = ends_in_word(name) && ends_in_word(other);
    let [name, other] = [name, other].map(canonical);
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
    let differ_at_the_end = name.chars().rev().skip(1).eq(other.chars().rev().skip(1));
    digits(&name) == digits(&other)
        && (end_in_words || !differ_at_the_end)
        && strsim::damerau_levenshtein(&name, &other) == 1
}
