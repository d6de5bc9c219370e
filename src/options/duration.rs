//! Durations as people write them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const FORMS: &str = "expected a duration such as 200ms, 1m 30s, 1d, PT1S or 00:00:30";

/// Reads and writes a `Duration`, or an optional one, as text: `#[serde(with = "DurationText")]`.
pub struct DurationText;

/// A field that holds a duration.
pub trait Field: Copy + From<Duration> + Into<Option<Duration>> {
    const UNSET: Option<Self>;
}

impl Field for Duration {
    const UNSET: Option<Self> = None;
}

impl Field for Option<Duration> {
    const UNSET: Option<Self> = Some(None);
}

impl DurationText {
    pub fn serialize<F: Field, S: Serializer>(field: &F, serializer: S) -> Result<S::Ok, S::Error> {
        (*field).into().map(Self::print).serialize(serializer)
    }

    pub fn deserialize<'de, F: Field, D: Deserializer<'de>>(from: D) -> Result<F, D::Error> {
        match Option::<String>::deserialize(from)? {
            Some(text) => Self::parse(&text).map(F::from).map_err(D::Error::custom),
            None => F::UNSET.ok_or_else(|| D::Error::custom(FORMS)),
        }
    }

    pub fn print(duration: Duration) -> String {
        let signed = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
        format!("{signed:#}")
    }

    pub fn parse(text: &str) -> Result<Duration, String> {
        // Other tools read a lone capital M as a month.
        if let Some(number) = text.trim().strip_suffix('M').map(str::trim)
            && number.replace(',', ".").parse::<f64>().is_ok()
        {
            return Err(format!(
                "`M` may mean minutes or months: write \"{number}m\", or days such as \"30d\""
            ));
        }
        let text = text.trim().to_lowercase();
        if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return match text.parse::<f64>() {
                Ok(0.0) => Ok(Duration::ZERO),
                Ok(_) => Err(format!("a duration needs a unit: write \"{text}s\" or \"{text}ms\"")),
                Err(_) => Err(FORMS.into()),
            };
        }
        if text.starts_with('-') {
            return Err("a duration cannot be negative".into());
        }
        // .NET writes days before a dot, as in 1.00:00:00, and may then leave out the seconds.
        let text = match text.split_once('.') {
            Some((days, time)) if !days.contains(':') && time.contains(':') => {
                let seconds = if time.matches(':').count() == 1 { ":00" } else { "" };
                format!("{days}d {time}{seconds}")
            }
            _ => text,
        };
        let span: Span = text.parse().map_err(|_| FORMS)?;
        let signed = span
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .map_err(|_| "months and years have no fixed length: write it in days")?;
        Duration::try_from(signed).map_err(|_| "a duration cannot be negative".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_documented_form() {
        let forms = [
            ("200ms", 200),
            ("1m 30s", 90_000),
            ("1.5s", 1_500),
            ("30 Seconds", 30_000),
            ("1d", 86_400_000),
            ("PT1S", 1_000),
            ("PT1M", 60_000),
            ("1H 30M", 5_400_000),
            ("P1DT1S", 86_401_000),
            ("00:00:30", 30_000),
            ("0:0:30", 30_000),
            ("00:00:00.200", 200),
            ("00:00:00.2000000", 200),
            ("1.00:00:00", 86_400_000),
            ("1.00:00:00.5", 86_400_500),
            ("7.00:00", 604_800_000),
            (" 0 ", 0),
        ];
        for (text, millis) in forms {
            assert_eq!(DurationText::parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_ambiguous_and_says_why() {
        let refused = [
            ("30", "needs a unit"),
            ("0.5", "needs a unit"),
            ("-1s", "negative"),
            ("1s ago", "negative"),
            ("1 month", "no fixed length"),
            ("1M", "minutes or months"),
            (" 1.5 M ", "minutes or months"),
            ("00:30", "such as"),
            ("", "such as"),
            ("soon", "such as"),
        ];
        for (text, reason) in refused {
            let error = DurationText::parse(text).unwrap_err();
            assert!(error.contains(reason), "{text}: {error}");
        }
    }

    #[test]
    fn reads_what_it_prints() {
        for nanos in [0, 1, 200_000_000, 90_000_000_000, 86_400_000_000_000 * 365] {
            let duration = Duration::from_nanos(nanos);
            assert_eq!(DurationText::parse(&DurationText::print(duration)), Ok(duration));
        }
    }
}
