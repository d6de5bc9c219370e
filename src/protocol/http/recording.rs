//! The bytes of a streamed request body, within the bounds for one request and for its policy.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::rules::Rules;

const TOO_LONG: &str = "the request body is longer than `max_replay_bytes`";
const NO_ROOM: &str = "the policy's uploads have used up `max_total_replay_bytes`";

pub struct Recording {
    /// The bytes are copied into one buffer, so that tiny frames cost no more than their length and
    /// do not keep the connection's larger buffer alive.
    bytes: Vec<u8>,
    /// How long the body says that it is, at least.
    announced: u64,
    most: u64,
    /// What this buffer has taken from `used`, which counts for the whole policy.
    reserved: u64,
    used: Arc<AtomicU64>,
    most_used: u64,
}

impl Recording {
    /// Fails at once for a body that announces more than may be recorded.
    pub fn new(announced: u64, rules: &Rules) -> Result<Self, &'static str> {
        let (most, most_used) = (rules.http.max_replay_bytes, rules.http.total_replay_bytes());
        if announced > most {
            return Err(TOO_LONG);
        }
        let used = rules.resources.replay_bytes.clone();
        Ok(Self { bytes: Vec::new(), announced, most, reserved: 0, used, most_used })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn push(&mut self, data: &[u8]) -> Result<(), &'static str> {
        let needed = (self.bytes.len() + data.len()) as u64;
        if needed > self.most {
            return Err(TOO_LONG);
        }
        if needed > self.reserved {
            // Room grows with what has arrived, so a caller cannot take it by announcing a length.
            let end = if needed <= self.announced { self.announced } else { self.most };
            self.reserve((2 * self.reserved).clamp(needed, end))?;
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    fn reserve(&mut self, capacity: u64) -> Result<(), &'static str> {
        let more = capacity - self.reserved;
        let add = |used: u64| used.checked_add(more).filter(|used| *used <= self.most_used);
        self.used.fetch_update(Relaxed, Relaxed, add).map_err(|_| NO_ROOM)?;
        self.reserved = capacity;
        self.bytes.reserve_exact(capacity as usize - self.bytes.len());
        Ok(())
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.used.fetch_sub(self.reserved, Relaxed);
    }
}
