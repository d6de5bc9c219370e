//! Counts over a span of time that moves, in constant memory.

use std::time::Duration;

use super::Moment;

/// A window in `N` parts. What is counted stays for between `N - 1` and `N` of them.
#[derive(Clone, Debug)]
pub struct Sliding<T, const N: usize> {
    parts: [T; N],
    newest: usize,
    newest_ends: Moment,
}

impl<T: Default, const N: usize> Default for Sliding<T, N> {
    fn default() -> Self {
        let parts = std::array::from_fn(|_| T::default());
        Self { parts, newest: 0, newest_ends: Moment::default() }
    }
}

impl<T: Default, const N: usize> Sliding<T, N> {
    /// The part to count in `now`. Those that have left the window go to `expire`.
    pub fn at(&mut self, now: Moment, window: Duration, mut expire: impl FnMut(T)) -> &mut T {
        let part = window / N as u32;
        for _ in 0..N {
            if now < self.newest_ends {
                break;
            }
            self.newest = (self.newest + 1) % N;
            self.newest_ends = self.newest_ends + part;
            expire(std::mem::take(&mut self.parts[self.newest]));
        }
        if now >= self.newest_ends {
            self.newest_ends = now + part;
        }
        &mut self.parts[self.newest]
    }

    pub fn oldest_first(&mut self) -> impl Iterator<Item = &mut T> {
        let (newer, older) = self.parts.split_at_mut(self.newest + 1);
        older.iter_mut().chain(newer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_leave_oldest_first_and_a_long_pause_starts_a_whole_part() {
        let mut sliding = Sliding::<u32, 3>::default();
        let mut count = |millis| {
            let now = Moment::default() + Duration::from_millis(millis);
            *sliding.at(now, Duration::from_millis(30), drop) += 1;
            sliding.oldest_first().map(|part| *part).collect::<Vec<_>>()
        };
        assert_eq!([0, 9, 10].map(&mut count), [[0, 0, 1], [0, 0, 2], [0, 2, 1]]);
        assert_eq!([29, 30].map(&mut count), [[2, 1, 1], [1, 1, 1]]);
        assert_eq!([505, 514, 515].map(&mut count), [[0, 0, 1], [0, 0, 2], [0, 2, 1]]);
    }
}
