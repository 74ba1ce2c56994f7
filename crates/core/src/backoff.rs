//! The one backoff policy: how long to wait before trying again.
//!
//! A delay grows with how long the problem has lasted. So it needs no count of attempts, and
//! attempts that events trigger in between do not lengthen it.

use std::time::Duration;

use jiff::Timestamp;

/// What another attempt can be expected to achieve.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ErrorClass {
    /// Someone else changed an object first. A fresh read should succeed.
    Conflict,
    /// A server or the network failed, and should recover.
    Transient,
    /// The request was refused, and will be until something changes.
    Terminal,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Backoff {
    shortest: Duration,
    longest: Duration,
    /// The delay as a multiple of how long the problem has lasted.
    growth: f64,
}

/// Six requests a minute, which leaves room below ten for renewing watches.
const DELAY_PER_REQUEST: Duration = Duration::from_secs(10);

impl Backoff {
    /// For something that should end by itself, such as a rollout or an outage.
    pub const WAITING: Self = Self::new(Duration::from_millis(500), Duration::from_mins(5), 0.2);

    /// For an uninstall. No event says that pods or users' resources are gone.
    pub const UNINSTALLING: Self = Self::WAITING.at_most(Duration::from_secs(15));

    /// For running the checks of a blocked transition again, which is costly.
    pub const RECHECK: Self = Self::new(Duration::from_secs(5), Duration::from_mins(5), 0.5);

    /// For repairs that another controller keeps undoing.
    pub const REPEATED_REPAIR: Self =
        Self::new(Duration::from_secs(2), Duration::from_secs(30), 2.0);

    /// For polling within one reconcile, for something that usually takes a moment.
    pub const POLLING: Self = Self::new(Duration::from_millis(5), Duration::from_secs(1), 0.5);

    const fn new(shortest: Duration, longest: Duration, growth: f64) -> Self {
        Self { shortest, longest, growth }
    }

    /// For a failed attempt that made this many requests.
    pub fn after_error(class: ErrorClass, requests: u32) -> Self {
        match class {
            ErrorClass::Conflict => Self::new(Duration::from_millis(50), budget(requests), 1.0),
            ErrorClass::Transient => Self::WAITING,
            ErrorClass::Terminal => Self::new(Duration::from_secs(2), budget(requests), 2.0),
        }
    }

    /// For a state that someone has to fix. One early attempt catches a fix that was made while
    /// the problem was being found.
    pub fn stalled(requests: u32) -> Self {
        Self::new(Duration::from_secs(5), budget(requests), 100.0)
    }

    pub const fn at_most(self, longest: Duration) -> Self {
        Self { longest, ..self }
    }

    pub const fn shortest(self) -> Duration {
        self.shortest
    }

    pub fn delay(self, lasted: Duration) -> Duration {
        if lasted < self.shortest {
            return self.shortest.min(self.longest);
        }
        let grown = Duration::try_from_secs_f64(lasted.as_secs_f64() * self.growth);
        grown.unwrap_or(Duration::MAX).max(self.shortest).min(self.longest)
    }

    pub fn delay_since(self, since: Timestamp, now: Timestamp) -> Duration {
        self.delay(elapsed(since, now))
    }
}

/// For a poll that a registry has not answered as it should: one quick retry, and then at most two in
/// any 30 seconds, whatever the Catalog's interval.
pub fn after_failed_poll(lasted: Duration, interval: Duration) -> Duration {
    const QUICK: Duration = Duration::from_secs(2);
    const SHORTEST: Duration = Duration::from_secs(16);
    if lasted < QUICK {
        QUICK
    } else {
        Backoff::WAITING.at_most(interval).delay(lasted).max(SHORTEST)
    }
}

/// Zero if `since` is later than `now`, which clock skew can cause.
pub fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

fn budget(requests: u32) -> Duration {
    DELAY_PER_REQUEST * requests.max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which attempts are made during the first hour.
    fn attempts(backoff: Backoff) -> Vec<f64> {
        let times = std::iter::successors(Some(Duration::ZERO), |lasted| {
            Some(*lasted + backoff.delay(*lasted))
        });
        times.map(|time| time.as_secs_f64()).take_while(|time| *time < 3600.0).collect()
    }

    #[test]
    fn a_failing_poll_is_made_at_most_three_times_in_any_thirty_seconds() {
        for interval in [1, 600].map(Duration::from_secs) {
            let next = |lasted: &Duration| Some(*lasted + after_failed_poll(*lasted, interval));
            let times: Vec<_> =
                std::iter::successors(Some(Duration::ZERO), next).take(50).collect();
            assert!(times.windows(4).all(|it| it[3] > it[0] + Duration::from_secs(30)));
            assert!(times[49] <= times[48] + interval.max(Duration::from_secs(16)));
        }
    }

    #[test]
    fn every_failure_ends_up_below_ten_requests_a_minute() {
        let classes = [ErrorClass::Conflict, ErrorClass::Transient, ErrorClass::Terminal];
        let backoffs = classes.map(|class| Backoff::after_error(class, 30));
        for backoff in backoffs.into_iter().chain([Backoff::stalled(30)]) {
            let late = attempts(backoff).into_iter().filter(|time| *time >= 1800.0).count();
            let (requests, minutes) = (late * 30, 30);
            assert!(requests > 0 && requests <= 10 * minutes, "{backoff:?}: {requests} requests");
        }
    }

    #[test]
    fn a_refusal_is_tried_three_times_in_its_first_ten_seconds() {
        let attempts = attempts(Backoff::after_error(ErrorClass::Terminal, 8));
        assert_eq!(attempts[..6], [0.0, 2.0, 6.0, 18.0, 54.0, 134.0]);
    }

    #[test]
    fn a_stall_is_tried_once_soon_and_then_at_its_budget() {
        assert_eq!(attempts(Backoff::stalled(12))[..4], [0.0, 5.0, 125.0, 245.0]);
    }

    #[test]
    fn extreme_times_give_a_delay_within_bounds() {
        let stalled = Backoff::stalled(1);
        assert_eq!(stalled.delay(Duration::MAX), DELAY_PER_REQUEST);
        assert_eq!(stalled.delay_since(Timestamp::MAX, Timestamp::MIN), stalled.shortest());
    }
}
