//! A map that is read without a lock, and to which entries are only ever added.

use std::hash::BuildHasher;
use std::sync::OnceLock;

/// Each level of the trie uses this many bits of a key's hash.
const BITS: u32 = 3;

/// A hash trie whose places are each written once. A map behind an `ArcSwap` would have to be
/// copied for each new key.
pub struct GrowOnlyMap<V> {
    hasher: foldhash::fast::RandomState,
    root: Level<V>,
}

type Level<V> = [OnceLock<Box<Node<V>>>; 1 << BITS];

struct Node<V> {
    hash: u64,
    key: Box<str>,
    value: V,
    below: Level<V>,
}

impl<V> Default for GrowOnlyMap<V> {
    fn default() -> Self {
        Self { hasher: Default::default(), root: Default::default() }
    }
}

impl<V> GrowOnlyMap<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.find(key, self.hasher.hash_one(key)).ok()
    }

    /// Adds the value unless the key has one. Returns whether it was added.
    pub fn insert(&self, key: &str, value: V) -> bool {
        let hash = self.hasher.hash_one(key);
        let mut node = Box::new(Node { hash, key: key.into(), value, below: Default::default() });
        // Another thread may take the vacant place first, for this key or for another.
        while let Err(vacant) = self.find(key, hash) {
            match vacant.set(node) {
                Ok(()) => return true,
                Err(refused) => node = refused,
            }
        }
        false
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        let mut pending: Vec<_> = self.root.iter().filter_map(OnceLock::get).collect();
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(node.below.iter().filter_map(OnceLock::get));
            Some((&*node.key, &node.value))
        })
    }

    /// Returns the key's value, or else the vacant place where it belongs.
    fn find(&self, key: &str, hash: u64) -> Result<&V, &OnceLock<Box<Node<V>>>> {
        let (mut level, mut path) = (&self.root, hash);
        loop {
            let place = &level[path as usize % level.len()];
            let node = place.get().ok_or(place)?;
            if node.hash == hash && *node.key == *key {
                return Ok(&node.value);
            }
            (level, path) = (&node.below, path.rotate_right(BITS));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_threads_that_race_for_each_key_one_adds_it() {
        let map = GrowOnlyMap::default();
        let fill = || (0..2_000).filter(|at| map.insert(&at.to_string(), *at)).count();
        let added = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(fill)).map(|thread| thread.join().unwrap())
        });
        assert_eq!((added.iter().sum::<usize>(), map.iter().count()), (2_000, 2_000));
        assert!((0..2_000).all(|at| map.get(&at.to_string()) == Some(&at)));
        assert_eq!(map.get("2000"), None);
    }
}
