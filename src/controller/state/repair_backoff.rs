//! Slows down repairs that another controller keeps undoing.

use std::time::Duration;

use oplift_core::backoff::Backoff;
use tokio::time::Instant;

/// Repairs that are further apart than this are unrelated.
const LONGEST_GAP: Duration = Duration::from_secs(30);
const UNDELAYED_REPAIRS: u32 = 5;

#[derive(Default)]
pub struct RepairBackoff {
    last: Option<Instant>,
    count: u32,
    delayed_since: Option<Instant>,
}

impl RepairBackoff {
    /// Counts a repair, and returns how long to wait before the next reconcile.
    pub fn after_repair(&mut self, now: Instant) -> Duration {
        if self.last.is_none_or(|last| now - last >= LONGEST_GAP) {
            *self = Self::default();
        }
        self.last = Some(now);
        self.count = self.count.saturating_add(1);
        if self.count <= UNDELAYED_REPAIRS {
            return Duration::ZERO;
        }
        Backoff::REPEATED_REPAIR.delay(now - *self.delayed_since.get_or_insert(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_repairs_are_delayed() {
        let (mut backoff, mut now) = (RepairBackoff::default(), Instant::now());
        let delays = [(); 12].map(|()| {
            let delay = backoff.after_repair(now);
            now += delay;
            delay.as_secs()
        });
        assert_eq!(delays, [0, 0, 0, 0, 0, 1, 1, 2, 4, 8, 10, 10]);
        assert!(backoff.after_repair(now + LONGEST_GAP).is_zero());
    }
}
