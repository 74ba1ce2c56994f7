//! How soon to try again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use oplift_api::{
    Reason, Release, Subscription, conditions::StatusMessage, digest::Digest, labels,
};
use oplift_core::resolve::gate::Blocker;
use oplift_format::sync::lock;
use tokio::time::Instant;

/// Repairs further apart than this are unrelated.
const CALM: Duration = Duration::from_secs(30);
pub const SOONEST_RECHECK: Duration = Duration::from_secs(5);
const LATEST_RECHECK: Duration = Duration::from_mins(5);
const FREE_REPAIRS: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Seven or eight a minute, which leaves room below ten for renewing watches.
const PER_STALLED_REQUEST: Duration = Duration::from_secs(8);

/// A pause that grows with how long something has been waited for. It needs no memory of attempts.
pub fn backoff(since: Timestamp, longest: Duration) -> Duration {
    let waited = Timestamp::now().duration_since(since).unsigned_abs();
    (waited / 5).max(Duration::from_millis(500)).min(longest)
}

/// Why each stalled Subscription is, and since when for that very cause.
#[derive(Default)]
pub struct Stalls(Mutex<HashMap<String, (StatusMessage, Instant)>>);

impl Stalls {
    /// The pause after a pass that made this many requests, and found that someone has to act.
    pub fn pause(
        &self,
        subscription: &str,
        why: &StatusMessage,
        requests: u32,
        now: Instant,
    ) -> Duration {
        let mut stalls = lock(&self.0);
        let known = stalls.get(subscription).filter(|(earlier, _)| earlier == why);
        let since = known.map_or(now, |(_, since)| *since);
        stalls.insert(subscription.into(), (why.clone(), since));
        let (age, paid_for) = (now - since, PER_STALLED_REQUEST * requests.max(1));
        if age < SOONEST_RECHECK {
            // One early look, for what was put right while it was being found.
            SOONEST_RECHECK
        } else if why.reason == Reason::Uninstalling {
            // An uninstall that was held up for long is overdue, though its pods are about to stop.
            paid_for.min(age)
        } else {
            paid_for
        }
    }

    pub fn forget(&self, subscription: &str) {
        lock(&self.0).remove(subscription);
    }
}

/// Slows down repairs that another controller keeps undoing.
#[derive(Default)]
pub struct Pace {
    streaks: Mutex<HashMap<String, (u32, Instant)>>,
}

impl Pace {
    /// Counts a repair, and says how long to rest after it.
    pub fn after_repair(&self, subscription: &str, now: Instant) -> Duration {
        let mut streaks = lock(&self.streaks);
        streaks.retain(|_, (_, last)| now - *last < CALM);
        let (count, last) = streaks.entry(subscription.into()).or_insert((0, now));
        (*count, *last) = (count.saturating_add(1), now);
        LONGEST_PAUSE.min(Duration::from_secs(count.saturating_sub(FREE_REPAIRS).into()))
    }
}

/// Everything that the checks of a move depend on, short of the cluster's content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Question {
    subscription: String,
    generation: Option<i64>,
    refresh: Option<String>,
    release: Digest,
    hold: Option<Blocker>,
}

impl Question {
    pub fn of(subscription: &Subscription, release: &Release, hold: Option<&Blocker>) -> Self {
        Self {
            subscription: subscription.metadata.uid.clone().unwrap_or_default(),
            generation: subscription.metadata.generation,
            refresh: labels::annotation(&subscription.metadata, labels::REFRESH).map(Into::into),
            release: release.digest.clone(),
            hold: hold.cloned(),
        }
    }
}

/// The last verdict against each Subscription's next move. Checking is costly, and passes are
/// frequent. Only a "not now" is ever reused: a move always rests on a fresh check.
#[derive(Clone, Default)]
pub struct Verdicts(Arc<Mutex<HashMap<String, Verdict>>>);

struct Verdict {
    question: Question,
    first_given: Timestamp,
    hindrance: Blocker,
}

impl Verdicts {
    pub fn recall(&self, question: &Question, now: Timestamp) -> Option<Blocker> {
        let verdicts = lock(&self.0);
        let verdict =
            verdicts.get(&question.subscription).filter(|verdict| verdict.question == *question)?;
        (verdict.hindrance.until > Some(now)).then(|| verdict.hindrance.clone())
    }

    /// Returns the hindrance with the time to check again: after `at_least`, and later the longer it lasts.
    pub fn remember(
        &self,
        question: Question,
        mut hindrance: Blocker,
        at_least: Duration,
        now: Timestamp,
    ) -> Blocker {
        let mut verdicts = lock(&self.0);
        let earlier =
            verdicts.get(&question.subscription).filter(|verdict| verdict.question == question);
        let first_given = earlier.map_or(now, |verdict| verdict.first_given);
        let pause = (now.duration_since(first_given).unsigned_abs() / 2)
            .clamp(SOONEST_RECHECK, LATEST_RECHECK)
            .max(at_least);
        hindrance.until = hindrance.until.into_iter().chain(now.checked_add(pause).ok()).min();
        verdicts.insert(
            question.subscription.clone(),
            Verdict { question, first_given, hindrance: hindrance.clone() },
        );
        hindrance
    }

    pub fn forget(&self, uid: &str) {
        lock(&self.0).remove(uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_looked_at_once_soon_and_then_within_ten_requests_a_minute() {
        let (stalls, start) = (Stalls::default(), Instant::now());
        let pause = |why, second| {
            stalls.pause("a", &why, 12, start + Duration::from_secs(second)).as_secs()
        };
        let blocked = [0, 5, 101].map(|second| pause(Reason::Blocked.with_message("a"), second));
        assert_eq!(blocked, [5, 96, 96]);
        let stopping = [200, 205, 220, 900]
            .map(|second| pause(Reason::Uninstalling.with_message("b"), second));
        assert_eq!(stopping, [5, 5, 20, 96]);
    }

    #[test]
    fn only_a_fight_is_slowed_down() {
        let (pace, start) = (Pace::default(), Instant::now());
        let pauses: Vec<u64> = (0..20).map(|_| pace.after_repair("a", start).as_secs()).collect();
        assert_eq!((pauses[4], pauses[5], pauses[19]), (0, 1, 10));
        assert!(pace.after_repair("b", start).is_zero());
        assert!(pace.after_repair("a", start + CALM).is_zero());
    }
}
