//! Which quota, bulkhead or circuit a call uses.

use std::hash::Hasher;

use super::{Stack, StepContext, Unidentified};
use crate::engine::keyed::{self, Key};
use crate::errors::outcome::Refusal;
use crate::options::Per;
use crate::store::{self, Holder};
use crate::telemetry::{OperationId, Warning};

impl<'a, Set: Stack> StepContext<'a, Set> {
    /// Whose limit or circuit this call uses.
    #[inline(always)]
    pub fn key(&self, per: &Per) -> Result<Key<'a>, Refusal> {
        Ok(match (per, self.operation) {
            (Per::Policy, _) | (Per::Operation, OperationId::Whole) => Key::Whole,
            (Per::Operation, OperationId::Listed(index)) => {
                Key::Listed(*index, self.reporter().origin())
            }
            (Per::Operation, OperationId::Unlisted(origin)) => Key::of_operation(origin),
            _ => {
                let mut hasher = keyed::hasher();
                self.identify(per, &mut hasher).ok_or(Refusal::MissingPeer)?;
                Key::Hashed(hasher.finish())
            }
        })
    }

    /// The same as [`key`](Self::key), in terms that every node of a fleet agrees on.
    pub fn holder(&self, per: &Per) -> Holder {
        match (per, self.operation) {
            (Per::Policy, _) | (Per::Operation, OperationId::Whole) => Holder::Policy,
            (Per::Operation, _) => Holder::Operation(self.reporter().origin().clone()),
            _ => {
                let mut hasher = store::caller_hasher();
                self.identify(per, &mut hasher);
                Holder::Caller(hasher.finish())
            }
        }
    }

    /// Says that the refusal which follows is a quota at work, and no sign of trouble. `per` is who
    /// shares that quota.
    #[cold]
    pub fn note_over_quota(&mut self, per: &Per) {
        // A call whose retry or hedge is refused ends by what its earlier attempts come to.
        if self.history.attempts > 0 {
            return;
        }
        self.is_over_quota = true;
        let traffic = &self.rules().identity.traffic;
        if traffic.is_kept() {
            traffic.over_quota(match self.key(per) {
                Ok(Key::Hashed(caller)) => Some(caller),
                _ => None,
            });
        }
    }

    #[inline(never)]
    fn identify(&self, per: &Per, key: &mut dyn Hasher) -> Option<()> {
        match self.protocol().identify(per, self.rules(), key) {
            Ok(()) => {}
            Err(Unidentified::NoPeerAddress) => return None,
            Err(Unidentified::Unfit) => {
                let message = format_args!(
                    "`per` is {per}, which does not fit these calls: they share one key"
                );
                self.rules().identity.warn_once(Warning::UnfitKey, message);
            }
        }
        Some(())
    }
}
