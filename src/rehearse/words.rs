//! Numbers as a sentence has them.

use std::time::Duration;

/// Rounds to two or three digits, as in 2,800 or 0.4.
pub fn count(number: f64) -> String {
    if number < 10.0 {
        let digits = if number < 0.1 { 1e2 } else { 1e1 };
        return ((number * digits).round() / digits).to_string();
    }
    let unit = 10_f64.powf((number.log10().floor() - 2.0).max(0.0));
    let digits = ((number / unit).round() * unit).to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn share(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 0.9995 => format!("{} ms", count(seconds * 1e3)),
        seconds => format!("{} s", count(seconds)),
    }
}
