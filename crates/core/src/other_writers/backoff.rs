//! Slows down the repairs of an object that someone keeps changing, where nothing can be yielded.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use oplift_api::{ObjectId, text};

use super::changes::Change;
use crate::backoff::Backoff;

/// Repairs that are further apart than this are unrelated.
const LONGEST_GAP: Duration = Duration::from_mins(2);
const UNDELAYED_REPAIRS: u32 = 2;
/// After this many repairs, even edits by kubectl must come from a program.
const REPORTED_EDITS: u32 = 5;

#[derive(Debug, Default)]
pub struct RepairBackoff(BTreeMap<ObjectId, Repairs>);

#[derive(Debug)]
struct Repairs {
    count: u32,
    delayed_since: Option<Timestamp>,
    next_allowed: Timestamp,
    forgotten_at: Timestamp,
    /// What the last one undid.
    changes: Vec<Change>,
}

impl RepairBackoff {
    pub fn record(&mut self, id: &ObjectId, changes: Vec<Change>, now: Timestamp) {
        self.0.retain(|_, repairs| now < repairs.forgotten_at);
        let (count, since) = self.0.get(id).map_or((0, None), |it| (it.count, it.delayed_since));
        let count = count.saturating_add(1);
        let delayed_since = (count >= UNDELAYED_REPAIRS).then(|| since.unwrap_or(now));
        let delay = delayed_since.map(|since| Backoff::REPEATED_REPAIR.delay_since(since, now));
        let after = |delay: Duration| now.saturating_add(delay).unwrap_or(now);
        let (next_allowed, forgotten_at) = (after(delay.unwrap_or_default()), after(LONGEST_GAP));
        self.0.insert(
            id.clone(),
            Repairs { count, delayed_since, next_allowed, forgotten_at, changes },
        );
    }

    /// For an object that a new release or spec has changed, which may have ended the fight.
    pub fn forget(&mut self, id: &ObjectId) {
        self.0.remove(id);
    }

    pub fn postponed(&self, now: Timestamp) -> BTreeSet<ObjectId> {
        let postponed = self.0.iter().filter(|(_, repairs)| now < repairs.next_allowed);
        postponed.map(|(id, _)| id.clone()).collect()
    }

    /// What keeps happening to each object whose repairs are undone.
    pub fn repeated(&self, now: Timestamp) -> BTreeMap<ObjectId, String> {
        let describe = |changes: &[Change]| match changes {
            [] => "something deletes it or removes fields".into(),
            changes => text::some_of(changes),
        };
        let reported = self.0.iter().filter(|(_, repairs)| repairs.is_reported(now));
        reported.map(|(id, repairs)| (id.clone(), describe(&repairs.changes))).collect()
    }

    /// When a report ends, or a repair is due that was postponed at `planned_at`.
    pub fn deadline(&self, planned_at: Timestamp) -> Option<Timestamp> {
        let times = |repairs: &Repairs| {
            let due = repairs.delayed_since.is_some().then_some(repairs.next_allowed);
            [due, repairs.is_reported(planned_at).then_some(repairs.forgotten_at)]
        };
        self.0.values().flat_map(times).flatten().filter(|time| *time > planned_at).min()
    }
}

impl Repairs {
    fn is_reported(&self, now: Timestamp) -> bool {
        let is_by_controller = self.changes.iter().any(|change| change.is_by_controller);
        let least = if is_by_controller { UNDELAYED_REPAIRS } else { REPORTED_EDITS };
        now < self.forgotten_at && self.count >= least
    }
}

#[cfg(test)]
mod tests {
    use oplift_api::kinds;

    use super::*;

    #[test]
    fn an_endless_fight_costs_two_writes_a_minute_and_is_reported_until_it_ends() {
        let (id, mut backoff) = (ObjectId::new(kinds::ROLE, None, "a"), RepairBackoff::default());
        let change = Change {
            pointer: "/rules".into(),
            manager: Some("other".into()),
            is_by_controller: true,
        };
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut repaired = Vec::new();
        for second in 0..120 {
            if backoff.postponed(at(second)).is_empty() {
                assert_eq!(backoff.repeated(at(second)).is_empty(), repaired.len() < 2);
                backoff.record(&id, vec![change.clone()], at(second));
                repaired.push(second);
            }
        }
        assert_eq!(repaired, [0, 1, 3, 7, 19, 49, 79, 109]);
        assert_eq!(backoff.repeated(at(120))[&id], "other changes /rules");
        assert_eq!(backoff.deadline(at(120)), Some(at(139)));
        assert_eq!(backoff.deadline(at(139)), Some(at(229)));
        assert!(backoff.repeated(at(229)).is_empty() && backoff.deadline(at(229)).is_none());
    }
}
