//! Decides how a call is to be answered.

use std::sync::Arc;

use super::Cache;
use super::detached::{Detached, UNATTENDED};
use super::entries::{Key, Known};
use super::entry::{Content, Entry};
use super::fetch::{Fetch, restore};
use super::flights::Part;
use super::http::request::{Asker, Conditions, Wishes};
use super::question::{self, KeyBuffer, Role};
use super::reply::{self, Lack, Why};
use super::tally::Served;
use super::visit::{Read, Stage, Visit};
use super::write::Write;
use crate::engine::nesting::{self, Address};
use crate::engine::{Has, Step, StepContext};
use crate::errors::outcome::{Outcome, Refusal};

pub enum Found {
    Answer(Outcome),
    /// The call goes on, and the cache has more to do with it unless this is `None`.
    Visit(Option<Box<Visit>>),
}

/// Whether a call that finds no answer may wait for another's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Company {
    Welcome,
    Alone,
}

#[inline(never)]
pub fn look_up<Set: Has<Cache>, Inner: Step<Set>>(
    cache: &Cache,
    company: Company,
    call: &mut StepContext<'_, Set>,
) -> Found {
    let mut key = KeyBuffer::default();
    let (asker, wishes) = match question::role(&cache.sharing, call, &mut key) {
        Role::Read(asker, wishes) => (asker, wishes),
        Role::None => return Found::Visit(None),
        Role::NoPeerAddress => return Found::Answer(call.refuse(Refusal::MissingPeer)),
        Role::Write(name) => {
            let write = Write::begin([cache.index.clone()], name, call);
            return Found::Visit(Some(Box::new(Visit::Write(write))));
        }
    };
    loop {
        let known = cache.entries.get(key.bytes());
        if let Some(Known::Answer(entry)) = &known
            && satisfies(entry, wishes, cache, call)
            && let Some(outcome) = reply::replay(entry, Why::Hit, wishes.is_conditional, call)
        {
            cache.tally.count(Served::Hit, call.reporter());
            return Found::Answer(outcome);
        }
        if let Some(found) =
            miss::<Set, Inner>(cache, key.bytes().into(), known, (asker, wishes), company, call)
        {
            return found;
        }
    }
}

#[inline]
fn satisfies<Set: Has<Cache>>(
    entry: &Entry,
    wishes: Wishes,
    cache: &Cache,
    call: &mut StepContext<'_, Set>,
) -> bool {
    let now = call.now();
    entry.is_fresh(&cache.options, now + wishes.min_fresh.unwrap_or_default())
        && !wishes.no_cache
        && wishes.max_age.is_none_or(|most| entry.age(now) < most)
        && entry.version.is_certain()
}

/// Finds the call its part in a fetch. `None` if what is `known` has changed meanwhile.
#[inline(never)]
fn miss<Set: Has<Cache>, Inner: Step<Set>>(
    cache: &Cache,
    key: Key,
    known: Option<Known>,
    (asker, wishes): (Asker, Wishes),
    company: Company,
    call: &mut StepContext<'_, Set>,
) -> Option<Found> {
    let (now, options) = (call.now(), &cache.options);
    let (previous, is_apart) = match known {
        Some(Known::Answer(entry)) => {
            (Some(entry.clone()), entry.needs_validation_for_each(options))
        }
        Some(Known::Unshareable(until)) => (None, now < until),
        Some(Known::Room(_)) | None => (None, false),
    };
    let stale = previous.clone().filter(|_| wishes.allow_stale());
    let mut read = Read::new(stale, asker, options, call);
    let visit = |read| Some(Found::Visit(Some(Box::new(Visit::Read(read)))));
    let Some(question) = call.request.question() else {
        return Some(Found::Visit(None));
    };
    let version = cache.index.version(&question::name_of(&question));
    // What a write may have changed must not come back by a 304 to its date.
    let to_validate = previous.as_ref().filter(|entry| entry.version.is(&version));
    let to_validate = to_validate.and_then(|entry| match &entry.content {
        Content::Http(stored) if stored.has_validator() => Some(stored),
        _ => None,
    });
    // A 304 to the caller's own conditions would be of no use to others.
    let is_own = wishes.no_cache || (asker.is_conditional && to_validate.is_none());

    let mut duty = None;
    // Another's fetch may be waiting for the very slot that this call's caller holds.
    let holds_slot = nesting::holds_slot_of(Address::of(&*call.rules().identity));
    if company == Company::Welcome && !is_apart && !is_own && !holds_slot {
        // Without a timeout a fetch may hang for good, and must not take every later call with it.
        let deadline = call.lane.deadline.min(call.facts.deadline).at();
        let closes = cache.time_limit.map_or(deadline.min(now + UNATTENDED), |limit| now + limit);
        let has_news = || match cache.entries.get(&key) {
            Some(Known::Answer(entry)) => {
                previous.as_ref().is_none_or(|seen| !Arc::ptr_eq(seen, &entry))
            }
            _ => false,
        };
        match cache.flights.take_part(&key, &version, (now, closes), has_news) {
            Part::LookAgain => return None,
            Part::Wait(news, closes) => read.wait_for(news, closes, cache),
            Part::Fetch(own) => duty = Some(own),
        }
    }

    if !matches!(read.stage, Stage::Waiting(_)) {
        let request = call.request.keep_request();
        let replaced = to_validate.zip(request).map(|(stored, request)| {
            let own = Conditions::take(request);
            stored.make_conditional(request);
            own
        });
        let fetch = Box::new(Fetch {
            cache: cache.clone(),
            key,
            version,
            asker,
            asked: now,
            previous,
            replaced: replaced.clone(),
            duty,
        });
        let detached = if fetch.duty.is_some() {
            Detached::start::<Set, Inner>(fetch, call)
        } else {
            Err(fetch)
        };
        match detached {
            Ok(detached) => read.stage = Stage::Detached(detached),
            Err(fetch) => {
                call.request.share();
                read.stage = Stage::Here(Some(fetch));
                return visit(read);
            }
        }
        restore(replaced.as_ref(), call);
    }
    match read.stale_answer(Lack::Fetching, cache, call) {
        Some(outcome) => Some(Found::Answer(outcome)),
        None => visit(read),
    }
}
