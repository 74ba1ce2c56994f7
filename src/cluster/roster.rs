//! The controller's copy of all Subscriptions, so that a pass does not cost more as they grow in number.
//!
//! A watch feeds it. Only the leader writes a status, and each is noted here as it is written, so
//! statuses are never behind. A spec may be, by the moment that the watch takes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use kube::{ResourceExt, runtime::reflector::Store};
use oplift_api::Subscription;
use oplift_core::seen::resource_version;
use oplift_format::sync::lock;

pub struct Roster {
    watched: Store<Subscription>,
    /// By uid, until the watch has caught up.
    written: Mutex<HashMap<String, Arc<Subscription>>>,
}

impl Roster {
    pub fn new(watched: Store<Subscription>) -> Self {
        Self { watched, written: Mutex::default() }
    }

    pub fn note(&self, mut stored: Subscription) {
        stored.managed_fields_mut().clear();
        lock(&self.written).insert(stored.uid().unwrap_or_default(), stored.into());
    }

    /// In the order of their names, as a list has them.
    pub fn all(&self) -> Vec<Arc<Subscription>> {
        let version = |of: &Subscription| resource_version(&of.metadata);
        let mut written = lock(&self.written);
        let (mut earlier, mut all) = (std::mem::take(&mut *written), self.watched.state());
        for seen in &mut all {
            let ours = earlier.remove_entry(seen.metadata.uid.as_deref().unwrap_or_default());
            if let Some((uid, ours)) = ours.filter(|(_, ours)| version(ours) > version(seen)) {
                *seen = written.entry(uid).or_insert(ours).clone();
            }
        }
        all.sort_by(|a, b| a.name().cmp(b.name()));
        all
    }
}

#[cfg(test)]
mod tests {
    use kube::runtime::{reflector, watcher::Event};
    use oplift_api::SubscriptionSpec;

    use super::*;

    #[test]
    fn a_write_shows_before_its_event_and_never_outlives_the_object() {
        let at = |version: &str| {
            let mut subscription = Subscription::new("db", SubscriptionSpec::default());
            subscription.metadata.resource_version = Some(version.into());
            subscription
        };
        let (store, mut writer) = reflector::store();
        let roster = Roster::new(store);
        let versions =
            || roster.all().iter().filter_map(|it| it.resource_version()).collect::<Vec<_>>();
        writer.apply_watcher_event(&Event::Apply(at("9")));
        roster.note(at("10"));
        assert_eq!([versions(), versions()], [["10"], ["10"]]);
        writer.apply_watcher_event(&Event::Apply(at("11")));
        assert_eq!(versions(), ["11"]);
        writer.apply_watcher_event(&Event::Delete(at("13")));
        roster.note(at("12"));
        assert!(versions().is_empty());
    }
}
