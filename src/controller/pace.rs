//! How soon to try again.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::sync::lock;

/// Repairs further apart than this are unrelated.
const CALM: Duration = Duration::from_secs(30);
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
