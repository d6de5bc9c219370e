use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::in_flight::InFlight;
use super::operations::Operations;
use super::outage::OutageLog;
use super::traffic::Traffic;
use crate::errors::Origin;

/// What a policy is known by. It outlives every change of the policy's settings.
pub struct Identity {
    pub operations: Operations,
    pub traffic: Traffic,
    /// Only calls that begin while `traffic` is kept are in it.
    pub in_flight: InFlight,
    pub outage: OutageLog,
    /// Whether a call has ever failed with the error of a database's driver among its sources.
    pub has_seen_driver: AtomicBool,
    warned: AtomicU32,
    sides: AtomicU32,
}

/// The warnings that a policy logs only once.
#[derive(Clone, Copy)]
pub enum Warning {
    Undefined,
    UnlistedRoute,
    BothSides,
    CannotDetach,
    UnfitPredicate,
    UnfitFallback,
    UnfitFaultTest,
    UnfitKey,
    UnknownError,
    UnknownLibrary,
    UnknownResponse,
    UnknownBody,
    OpenedByUnknownError,
    MissingPeer,
    MissingClient,
    UnlistedHost,
    UnusedEndpoints,
    RedirectStopped,
    UnknownPlan,
    #[cfg(feature = "hyper")]
    NoTls,
    UncachedCalls,
    UnknownSize,
    Write,
}

/// Whether a call comes in or goes out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Route = 1,
    Client = 2,
}

// These bits lie beside those of `Side`.
const PLAIN_CLIENT: u32 = 4;
const WRAPPED_CLIENT: u32 = 8;

impl Identity {
    pub fn new(name: &str, standalone: bool) -> Self {
        let operations = Operations::new(Origin::new(name, standalone));
        Self {
            operations,
            traffic: Traffic::default(),
            in_flight: InFlight::default(),
            outage: OutageLog::default(),
            has_seen_driver: false.into(),
            warned: 0.into(),
            sides: 0.into(),
        }
    }

    pub fn name(&self) -> &str {
        self.operations.whole().policy()
    }

    pub fn is_standalone(&self) -> bool {
        self.operations.whole().is_standalone()
    }

    /// Returns true only the first time that it is called with this warning.
    pub fn first_time(&self, warning: Warning) -> bool {
        let bit = 1 << warning as u32;
        self.warned.load(Relaxed) & bit == 0 && self.warned.fetch_or(bit, Relaxed) & bit == 0
    }

    #[cold]
    pub fn warn_once(&self, warning: Warning, message: std::fmt::Arguments<'_>) {
        if self.first_time(warning) {
            tracing::warn!(policy = self.name(), "{message}");
        }
    }

    pub fn is_on_a_route(&self) -> bool {
        self.sides.load(Relaxed) & Side::Route as u32 != 0
    }

    /// Whether it has been used on a client without a service for each endpoint.
    pub fn has_a_plain_client(&self) -> bool {
        self.sides.load(Relaxed) & PLAIN_CLIENT != 0
    }

    /// Whether it has been used on a client that may have middleware inside the layer.
    pub fn has_a_wrapped_client(&self) -> bool {
        self.sides.load(Relaxed) & WRAPPED_CLIENT != 0
    }

    #[inline]
    pub fn used_on(&self, side: Side, has_own_clients: bool, is_bare_client: bool) {
        let mut bits = side as u32;
        if side == Side::Client {
            bits |= if has_own_clients { 0 } else { PLAIN_CLIENT };
            bits |= if is_bare_client { 0 } else { WRAPPED_CLIENT };
        }
        if self.sides.load(Relaxed) & bits != bits
            && self.sides.fetch_or(bits, Relaxed) & !(bits | PLAIN_CLIENT | WRAPPED_CLIENT) != 0
        {
            let message = format_args!(
                "this policy is used on both a route and a client, so they share one set of \
                 limits; give each a name of its own"
            );
            self.warn_once(Warning::BothSides, message);
        }
    }
}
