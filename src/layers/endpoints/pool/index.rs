//! The members by their state, so that neither a pick nor a change of state has to look at all.

use std::collections::BTreeSet;

use crate::layers::endpoints::shares::Shares;
use crate::layers::endpoints::tried::EndpointId;
use crate::util::time::Moment;

#[derive(Default)]
pub struct Index {
    /// What each member was last filed under, by its id.
    filings: Vec<Filing>,
    /// The closed members of `urls`, and then those of `backups`.
    pub groups: [Group; 2],
    /// How many members are closed, and how many of those keep failing.
    closed: usize,
    failing: usize,
    /// The members that are closed or ejected.
    pub usable: BTreeSet<EndpointId>,
    /// The ejected members, by when each may next be probed.
    probes: BTreeSet<(Moment, EndpointId)>,
    /// The first of `probes`, kept here because every pick asks for it.
    next_probe: Option<(Moment, EndpointId)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Filing {
    /// It has left, is isolated or has no weight.
    #[default]
    Unusable,
    Closed {
        is_backup: bool,
        weight: u64,
        is_failing: bool,
    },
    Ejected {
        probe_at: Moment,
    },
}

impl Index {
    pub fn file(&mut self, id: EndpointId, new: Filing) {
        let at = usize::from(id);
        self.filings.resize(self.filings.len().max(at + 1), Filing::Unusable);
        let old = std::mem::replace(&mut self.filings[at], new);
        if old == new {
            return;
        }
        match old {
            Filing::Unusable => _ = self.usable.insert(id),
            Filing::Closed { is_backup, weight, is_failing } => {
                self.groups[usize::from(is_backup)].remove(id, weight);
                self.closed -= 1;
                self.failing -= usize::from(is_failing);
            }
            Filing::Ejected { probe_at } => _ = self.probes.remove(&(probe_at, id)),
        }
        match new {
            Filing::Unusable => _ = self.usable.remove(&id),
            Filing::Closed { is_backup, weight, is_failing } => {
                self.groups[usize::from(is_backup)].insert(id, weight);
                self.closed += 1;
                self.failing += usize::from(is_failing);
            }
            Filing::Ejected { probe_at } => _ = self.probes.insert((probe_at, id)),
        }
        self.next_probe = self.probes.first().copied();
    }

    pub fn closed(&self) -> usize {
        self.closed
    }

    /// Returns how many members are closed and do not keep failing.
    pub fn well(&self) -> usize {
        self.closed - self.failing
    }

    pub fn all_failing(&self) -> bool {
        self.failing == self.closed
    }

    pub fn uses_backups(&self) -> bool {
        self.groups[0].ids.is_empty()
    }

    /// Returns the closed members of `urls`, or while there is none, those of `backups`.
    pub fn in_use(&self) -> &Group {
        &self.groups[usize::from(self.uses_backups())]
    }

    /// Returns the ejected member whose probe has been due for longest.
    pub fn due_probe(&self, now: Moment) -> Option<EndpointId> {
        self.next_probe.filter(|(due, _)| *due <= now).map(|(_, id)| id)
    }
}

/// A set of members to pick from, at random or by weight.
#[derive(Default)]
pub struct Group {
    pub ids: Vec<EndpointId>,
    /// Where each member is in `ids`, by its id.
    positions: Vec<usize>,
    /// The members' weights, by their ids.
    pub shares: Shares,
}

impl Group {
    pub fn insert(&mut self, id: EndpointId, weight: u64) {
        let at = usize::from(id);
        self.positions.resize(self.positions.len().max(at + 1), 0);
        self.positions[at] = self.ids.len();
        self.ids.push(id);
        self.shares.change(at, 0, weight);
    }

    pub fn remove(&mut self, id: EndpointId, weight: u64) {
        let position = self.positions[usize::from(id)];
        self.ids.swap_remove(position);
        if let Some(moved) = self.ids.get(position) {
            self.positions[usize::from(*moved)] = position;
        }
        self.shares.change(id.into(), weight, 0);
    }
}
