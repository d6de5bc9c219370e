//! Tells the pool whose attempt it chooses for, and what endpoints have asked of that caller.

use std::hash::{BuildHasher, Hasher};
use std::num::NonZero;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::Endpoints;
use super::line::{LineKey, Turn};
use super::pool::{Asking, Caller, Plea};
use super::tried::EndpointId;
use crate::engine::rules::Rules;
use crate::engine::{Has, LimiterTerms, StepContext};
use crate::errors::outcome::{Outcome, Refusal};
use crate::layers::server_limits::{Position, Reply, Segment, says_too_many};
use crate::options::Per;
use crate::util::time::Moment;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// What a call keeps if it has met a rest, or follows the endpoints' quotas.
#[derive(Default)]
pub struct Waits {
    /// The running attempts whose answers the pool is to hear of.
    pub positions: SmallVec<[(EndpointId, Position); 1]>,
    /// Its place among the calls that wait for any endpoint to have quota, and since when it has it.
    pub turn: Option<(Turn, Moment)>,
    /// How long it had waited as it passed the [gate](super::gate), if it has.
    pub waited_at_gate: Option<Duration>,
    /// Whether it has passed the gate in this poll, and has yet to reach the endpoints' step.
    pub is_passing: bool,
    /// Since when an attempt has been waiting for an endpoint, if one is.
    pub waiting_since: Option<Moment>,
    /// How long attempts have waited for that in all. A timeout does not blame the dependency for it.
    pub waited: Duration,
}

fn identify<Set: Has<Endpoints>>(
    endpoints: &Endpoints,
    call: &StepContext<'_, Set>,
) -> NonZero<Caller> {
    let mut hasher = HASHER.build_hasher();
    if let Some((_, headers)) = call.protocol().path_and_headers() {
        endpoints.credentials.feed(headers, &mut hasher);
    }
    match call.rules().needs.limiter.as_ref().map(|limiter| &limiter.per) {
        None | Some(Per::Policy) => {}
        Some(Per::Operation) => {
            hasher.write(call.reporter().origin().operation().unwrap_or_default().as_bytes());
        }
        Some(per) => _ = call.protocol().identify(per, call.rules(), &mut hasher),
    }
    NonZero::new(hasher.finish() as Caller).unwrap_or(NonZero::<Caller>::MIN)
}

pub(super) fn following(rules: &Rules) -> Option<&LimiterTerms> {
    rules.needs.limiter.as_ref().filter(|limiter| limiter.follows_server)
}

impl Endpoints {
    /// Works out whose call this is, once. That must be done while the request is still there.
    pub(super) fn caller<Set: Has<Self>>(&self, call: &mut StepContext<'_, Set>) -> Caller {
        let caller = call.own::<Self>().caller.unwrap_or_else(|| identify(self, call));
        call.own::<Self>().caller = Some(caller);
        caller.get()
    }

    pub(super) fn asking<Set: Has<Self>>(&self, call: &mut StepContext<'_, Set>) -> Asking {
        let charge = following(call.rules()).map(|_| {
            (call.protocol().charge().cost.map_or(1, |cost| cost.amount), Segment::of(call))
        });
        Asking { caller: self.caller(call), charge }
    }

    /// Returns until when the call may wait for quota: the rate limiter's `max_wait`, or its deadline.
    pub(super) fn latest<Set: Has<Self>>(call: &mut StepContext<'_, Set>) -> Moment {
        let (now, max_wait) = (call.now(), following(call.rules()).map(|it| it.max_wait));
        let joined =
            call.own::<Self>().waits().and_then(|it| it.turn.as_ref()).map_or(now, |it| it.1);
        // A first attempt has one `max_wait` for the limiter's own quota and for the endpoints'.
        let since = if call.history.attempts == 0 { call.history.started } else { joined };
        let deadline = call.lane.deadline.min(call.facts.deadline).at();
        (since + max_wait.unwrap_or_default()).min(deadline - Duration::from_nanos(1))
    }

    /// Waits behind the calls that already wait for quota, if there are any.
    pub(super) fn poll_turn<Set: Has<Self>>(
        &self,
        asking: Asking,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        if asking.charge.is_none() {
            return Poll::Ready(Ok(()));
        }
        let (now, latest) = (call.now(), Self::latest(call));
        let (priority, began) = (call.priority(), call.history.started);
        let Waits { turn: place, is_passing, .. } = &mut call.own::<Self>().tried().waits;
        if std::mem::take(is_passing) {
            return Poll::Ready(Ok(()));
        }
        if place.is_none()
            && let line = self.line(asking)
            && self.shared.lines.has_calls(line)
        {
            *place = Some((self.shared.lines.join(line, priority, began), now));
        }
        if place.as_ref().is_none_or(|(turn, _)| turn.poll(cx).is_ready()) {
            return Poll::Ready(Ok(()));
        }
        if now < latest && call.may_wait(cx) {
            ready!(call.poll_until(latest));
        }
        let max_wait = following(call.rules()).map(|it| it.max_wait).unwrap_or_default();
        Poll::Ready(Err(Self::reject(max_wait, call)))
    }

    /// Waits as the first in line until some endpoint has quota, if that is soon enough.
    #[cold]
    pub(super) fn poll_quota<Set: Has<Self>>(
        &self,
        until: Moment,
        asking: Asking,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<Refusal> {
        let now = call.now();
        if until > Self::latest(call) || !call.may_wait(cx) {
            return Poll::Ready(Self::reject(until.since(now), call));
        }
        let (priority, began) = (call.priority(), call.history.started);
        let join = || (self.shared.lines.join(self.line(asking), priority, began), now);
        // A line that it opens is its own at once. If another thread was quicker, the next poll waits.
        _ = call.own::<Self>().tried().waits.turn.get_or_insert_with(join).0.poll(cx);
        ready!(call.poll_until(until));
        crate::util::yield_now(cx);
        Poll::Pending
    }

    fn line(&self, asking: Asking) -> LineKey {
        (asking.caller, self.shared.pool.lock().named_segment(asking).unwrap_or_default())
    }

    fn reject<Set: Has<Self>>(retry_after: Duration, call: &mut StepContext<'_, Set>) -> Refusal {
        let terms = following(call.rules());
        call.note_over_quota(terms.map_or(&Per::Policy, |it| &it.per));
        let (limit, window) = terms.map(|it| it.limit).unwrap_or_default();
        Refusal::RateLimit { limit, window, retry_after }
    }

    /// Lets the next call in line have its turn.
    pub(super) fn leave_line<Set: Has<Self>>(call: &mut StepContext<'_, Set>) {
        if let Some(waits) = call.own::<Self>().waits() {
            waits.turn = None;
        }
    }

    /// Records the wait or the quota that an attempt's answer tells of.
    #[inline]
    pub(super) fn record_wait<Set: Has<Self>>(
        &self,
        id: EndpointId,
        outcome: &Outcome,
        call: &mut StepContext<'_, Set>,
    ) {
        let position = call.own::<Self>().waits().and_then(|waits| {
            let at = waits.positions.iter().position(|(known, _)| *known == id)?;
            Some(waits.positions.remove(at).1)
        });
        if position.is_some() || outcome.is_fault() {
            self.record_slowly(id, position, outcome, call);
        }
    }

    #[cold]
    fn record_slowly<Set: Has<Self>>(
        &self,
        id: EndpointId,
        position: Option<Position>,
        outcome: &Outcome,
        call: &mut StepContext<'_, Set>,
    ) {
        let (caller, now, terms) = (self.caller(call), call.now(), following(call.rules()));
        let reply = terms.map(|_| Reply::of(outcome, call));
        let plea = match outcome {
            Outcome::Failed(failure)
                if failure.verdict.fault && failure.verdict.nested.is_none() =>
            {
                let verdict = &failure.verdict;
                let is_answer = verdict.status.is_some() || verdict.grpc.is_some();
                // The wait for a key that is still in flight binds no other call, and that for a named
                // quota which is followed binds only its own paths.
                if verdict.status == Some(http::StatusCode::CONFLICT)
                    || reply.is_some_and(|reply| reply.name().is_some())
                {
                    None
                } else if says_too_many(verdict) && (is_answer || verdict.retry_after.is_some()) {
                    Some(Plea::OverQuota(verdict.retry_after))
                } else {
                    verdict.retry_after.map(Plea::Busy)
                }
            }
            _ => None,
        };
        self.shared.change(|pool| {
            if let (Some(terms), Some(reply), Some(position)) = (terms, reply, position) {
                pool.follow((caller, id), reply, position, terms.longest_hold, now);
            }
            match plea {
                Some(plea) => pool.rest(caller, id, plea, now),
                None => pool.end_rest(caller, id, terms.is_some(), now),
            }
        });
    }
}
