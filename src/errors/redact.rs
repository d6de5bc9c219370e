//! Keeps secrets out of the messages that we pass on. Clients put the whole URL in their errors.

use std::fmt;

/// Shows a message with each URL in it cut down to its scheme and host. A path is as secret as a
/// query: a webhook's is its password.
pub struct Redacted<T>(pub T);

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

impl<T: fmt::Display> fmt::Display for Redacted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut follows_method = false;
        for word in self.0.to_string().split_inclusive(char::is_whitespace) {
            // The punctuation that closes the word belongs to the sentence.
            let text =
                word.trim_end_matches(|c: char| c.is_whitespace() || ")]}>\"'`,.:;".contains(c));
            redact(text, follows_method, f)?;
            f.write_str(&word[text.len()..])?;
            follows_method = METHODS.iter().any(|method| text.ends_with(method));
        }
        Ok(())
    }
}

fn redact(word: &str, follows_method: bool, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let Some((before, after)) = word.split_once('/') else { return f.write_str(word) };
    match after.strip_prefix('/') {
        Some(rest) if before.ends_with(':') => {
            let authority = rest.split(['/', '\\', '?', '#']).next().unwrap_or_default();
            write!(f, "{before}//{}", authority.rsplit('@').next().unwrap_or_default())
        }
        // Without a scheme, only a method or a query tells a request's path from a file's.
        _ if follows_method || after.contains(['?', '#']) || after.contains("://") => {
            write!(f, "{before}/…")
        }
        _ => f.write_str(word),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_queries_fragments_and_passwords_go_and_the_rest_stays() {
        let cases = [
            ("for url (http://h:1/pay?key=s3&a=(b)): no", "for url (http://h:1)): no"),
            ("at redis://app:p@ss@cache/0, twice", "at redis://cache, twice"),
            ("GET /pay?key=s3 https://h#token", "GET /… https://h"),
            ("POST /hooks/s3: 500, at h/pay?key=s3", "POST /…: 500, at h/…"),
            ("url=\"https://h/hooks/s3\" https://h/@s3", "url=\"https://h\" https://h"),
            ("cannot open /etc/app.toml", "cannot open /etc/app.toml"),
            ("why? a/b, é\n", "why? a/b, é\n"),
        ];
        for (message, shown) in cases {
            assert_eq!(Redacted(message).to_string(), shown);
        }
    }
}
