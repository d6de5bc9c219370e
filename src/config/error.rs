use std::fmt::Display;

use crate::options::canonical;

/// A mistake in a configuration. Its message names the source, the key, the value and the cure.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.message())]
pub struct ConfigError(Box<Details>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Details {
    source: String,
    key: Option<String>,
    value: Option<String>,
    problem: String,
}

/// How much of a key or value a message quotes.
const QUOTED: usize = 200;

impl ConfigError {
    /// The file or variable that holds the mistake, or a few words for text and code.
    pub fn source_name(&self) -> &str {
        &self.0.source
    }

    /// The path of the key, spelled as in its source, unless the mistake is in the whole source.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    pub(crate) fn new(source: impl Display, problem: impl Display) -> Self {
        let (source, problem) = (source.to_string(), problem.to_string());
        Self(Box::new(Details { source, problem, ..Details::default() }))
    }

    pub(crate) fn in_code(policy: &str, problem: impl Display) -> Self {
        Self::new(format_args!("the definition of {policy:?}"), problem)
    }

    /// Says where the mistake is, unless that is known more exactly already.
    pub(super) fn at(mut self, source: &str, key: &str, value: Option<&str>) -> Self {
        let quote = |text: &str| without_secrets(text).chars().take(QUOTED).collect();
        let value = value.filter(|_| !key.to_lowercase().ends_with("password"));
        if self.0.key.is_none() {
            self.0.source = source.into();
            self.0.key = Some(quote(key));
            self.0.value = value.map(quote);
        }
        self
    }

    /// Leaves out the value. One of the application's own may be a secret.
    pub(super) fn without_value(mut self) -> Self {
        self.0.value = None;
        self
    }

    fn message(&self) -> String {
        let Details { source, key, value, problem } = &*self.0;
        match (key, value) {
            (Some(key), Some(value)) => format!("{source}: {key} = {value:?}: {problem}"),
            (Some(key), None) => format!("{source}: {key}: {problem}"),
            (None, _) => format!("{source}: {problem}"),
        }
    }
}

// `main` prints its error in this form, so it is the message too.
crate::util::debug::debug_as_display!(ConfigError);

impl serde::de::Error for ConfigError {
    fn custom<T: Display>(problem: T) -> Self {
        Self::new("", problem)
    }
}

/// Cuts each line where a URL's credentials may begin. A mistyped URL has its password in places
/// that no parser would find.
pub(super) fn without_secrets(text: &str) -> String {
    let cut = |line: &str| match (line.find("://"), line.rsplit_once('@')) {
        (Some(at), _) => format!("{}://…", &line[..at]),
        (None, Some((_, host))) => format!("…@{host}"),
        (None, None) => line.to_owned(),
    };
    text.split('\n').map(cut).collect::<Vec<_>>().join("\n")
}

/// The nearest of the `known` words, if one is near.
pub(crate) fn nearest<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wrong: String = canonical(wrong).chars().take(QUOTED).collect();
    let scored = known.map(|word| (strsim::jaro_winkler(&wrong, &canonical(word)), word));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(score, _)| *score > 0.8).map(|(_, word)| word)
}

/// Suggests the nearest of the `known` words if one is near, and otherwise lists them all.
pub(crate) fn suggest<'a>(wrong: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    // Their likeness would point to another key.
    const OF_POLLY: [(&str, &str); 4] = [
        ("totalrequesttimeout", "timeout"),
        ("maxretryattempts", "max_retries"),
        ("delay", "base_delay"),
        ("maxhedgedattempts", "max_attempts"),
    ];
    let ours = OF_POLLY.iter().find(|(theirs, _)| *theirs == canonical(wrong));
    let ours = ours.and_then(|(_, ours)| known.clone().find(|word| word == ours));
    match ours.or_else(|| nearest(wrong, known.clone())) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("expected one of: {}", known.take(30).collect::<Vec<_>>().join(", ")),
    }
}
