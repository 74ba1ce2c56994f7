//! How soon to try again.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    api::{Release, Subscription, marks},
    digest::Digest,
    resolve::gate::Hold,
    sync::lock,
};

/// Repairs further apart than this are unrelated.
const CALM: Duration = Duration::from_secs(30);
const SOONEST_RECHECK: Duration = Duration::from_secs(5);
const LATEST_RECHECK: Duration = Duration::from_mins(5);
const FREE_REPAIRS: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A pause that grows with how long something has been waited for. It needs no memory of attempts.
pub fn backoff(since: Timestamp, longest: Duration) -> Duration {
    let waited = Timestamp::now().duration_since(since).unsigned_abs();
    (waited / 5).max(Duration::from_millis(500)).min(longest)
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
    hold: Option<Hold>,
}

impl Question {
    pub fn of(subscription: &Subscription, release: &Release, hold: Option<&Hold>) -> Self {
        Self {
            subscription: subscription.metadata.uid.clone().unwrap_or_default(),
            generation: subscription.metadata.generation,
            refresh: marks::annotation(&subscription.metadata, marks::REFRESH).map(Into::into),
            release: release.digest.clone(),
            hold: hold.cloned(),
        }
    }
}

/// The last verdict against each Subscription's next move. Checking is costly, and passes are
/// frequent. Only a "not now" is ever reused: a move always rests on a fresh check.
#[derive(Default)]
pub struct Verdicts(Mutex<HashMap<String, Verdict>>);

struct Verdict {
    question: Question,
    first_given: Timestamp,
    hindrance: Hold,
}

impl Verdicts {
    pub fn recall(&self, question: &Question, now: Timestamp) -> Option<Hold> {
        let verdicts = lock(&self.0);
        let verdict =
            verdicts.get(&question.subscription).filter(|verdict| verdict.question == *question)?;
        (verdict.hindrance.until > Some(now)).then(|| verdict.hindrance.clone())
    }

    /// Returns the hindrance with the time to check again: after `at_least`, and later the longer it lasts.
    pub fn remember(
        &self,
        question: Question,
        mut hindrance: Hold,
        at_least: Duration,
        now: Timestamp,
    ) -> Hold {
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
    fn only_a_fight_is_slowed_down() {
        let (pace, start) = (Pace::default(), Instant::now());
        let pauses: Vec<u64> = (0..20).map(|_| pace.after_repair("a", start).as_secs()).collect();
        assert_eq!((pauses[4], pauses[5], pauses[19]), (0, 1, 10));
        assert!(pace.after_repair("b", start).is_zero());
        assert!(pace.after_repair("a", start + CALM).is_zero());
    }
}
