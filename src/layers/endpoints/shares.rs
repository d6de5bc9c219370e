//! Deals out picks in exact proportion to weights, and evenly mixed.
//!
//! The weights lie end to end on a circle, and each pick moves on by the same stride. A stride that
//! shares no factor with the total visits every point once in a lap. One near the golden ratio
//! keeps the shares close at any time within a lap too.

use std::hint::select_unpredictable;

const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;

#[derive(Default)]
pub struct Shares {
    /// A Fenwick tree of the weights, so that one can change without a pass over the others. Its
    /// length is a power of two, which makes its last entry the total.
    sums: Vec<u64>,
    stride: u64,
    /// The total that the stride was chosen for.
    lap: u64,
    position: u64,
}

impl Shares {
    /// Changes the weight at `index`, which was `old`. All begin at 0.
    pub fn change(&mut self, index: usize, old: u64, new: u64) {
        while self.sums.len() <= index {
            let total = self.total();
            self.sums.resize((2 * self.sums.len()).max(1) - 1, 0);
            self.sums.push(total);
        }
        let mut at = index;
        while let Some(sum) = self.sums.get_mut(at) {
            *sum = *sum - old + new;
            at |= at + 1;
        }
    }

    /// Returns the index of the next pick's weight.
    pub fn next(&mut self) -> usize {
        let total = self.total().max(1);
        if self.lap != total {
            self.choose_stride(total);
        }
        let ahead = self.position + self.stride;
        self.position = select_unpredictable(ahead < total, ahead, ahead.wrapping_sub(total));
        self.index_at(self.position)
    }

    /// Returns an index at random, in proportion to the weights.
    pub fn draw(&self) -> usize {
        self.index_at(fastrand::u64(..self.total().max(1)))
    }

    fn total(&self) -> u64 {
        self.sums.last().copied().unwrap_or(0)
    }

    #[cold]
    fn choose_stride(&mut self, total: u64) {
        let golden = (total as f64 / GOLDEN_RATIO) as u64;
        self.stride = (golden..total).find(|stride| divisor(*stride, total) == 1).unwrap_or(1);
        (self.lap, self.position) = (total, self.position % total);
    }

    /// Returns the index of the weight that covers this point of the circle.
    fn index_at(&self, mut point: u64) -> usize {
        let (sums, mut index, mut step) = (&*self.sums, 0, self.sums.len() / 2);
        while step > 0 {
            let sum = sums[index + step - 1];
            // Either half is as likely as the other, so a branch would often be mispredicted.
            (index, point) = select_unpredictable(
                sum <= point,
                (index + step, point.wrapping_sub(sum)),
                (index, point),
            );
            step /= 2;
        }
        index
    }
}

fn divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
            #[test]
            fn a_lap_gives_each_its_weight(weights in proptest::collection::vec(0..100u64, 1..20)) {
                let (mut shares, mut picks) = (Shares::default(), vec![0; weights.len()]);
                (0..weights.len()).for_each(|at| shares.change(at, 0, 7));
    shares.next();
    (0..weights.len()).for_each(|at| shares.change(at, 7, weights[at]));
                (0..weights.iter().sum()).for_each(|_: u64| picks[shares.next()] += 1);
                assert_eq!(picks, weights);
            }
        }
}
