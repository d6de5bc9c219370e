//! Deals out picks in exact proportion to weights, and evenly mixed.
//!
//! The weights lie end to end on a circle, and each pick moves on by the same stride. A stride that
//! shares no factor with the total visits every point once in a lap. One near the golden ratio
//! keeps the shares close at any time within a lap too.

const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;

#[derive(Default)]
pub struct Shares {
    /// Where each weight ends.
    ends: Vec<u64>,
    stride: u64,
    position: u64,
}

impl Shares {
    /// Each weight must be at least 1.
    pub fn set(&mut self, weights: impl Iterator<Item = u64>) {
        let mut total = 0;
        self.ends.clear();
        self.ends.extend(weights.map(|weight| {
            total += weight;
            total
        }));
        let golden = (total as f64 / GOLDEN_RATIO) as u64;
        self.stride = (golden..total).find(|stride| divisor(*stride, total) == 1).unwrap_or(1);
    }

    /// The index of the next pick's weight.
    pub fn next(&mut self) -> usize {
        self.position = (self.position + self.stride) % self.ends.last().unwrap_or(&1);
        self.ends.partition_point(|end| *end <= self.position)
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
        fn a_lap_gives_each_its_weight(weights in proptest::collection::vec(1..100u64, 1..8)) {
            let (mut shares, mut picks) = (Shares::default(), vec![0; weights.len()]);
            shares.set(weights.iter().copied());
            (0..weights.iter().sum()).for_each(|_: u64| picks[shares.next()] += 1);
            assert_eq!(picks, weights);
        }
    }
}
