//! All Subscriptions, for a reconcile that has to know about the others.
//!
//! In the controller a watch feeds this, so that a reconcile does not cost more as Subscriptions
//! grow in number. Only the leader writes a status, and each is put here as it is written, so
//! statuses are never stale. A spec may be, by the time that the watch takes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use kube::{ResourceExt, runtime::reflector::Store};
use oplift_api::Subscription;
use oplift_core::seen::resource_version;
use oplift_format::sync::lock;

use crate::client::{Client, Error, oplift_kinds};

pub struct SubscriptionCache {
    client: Client,
    watched: OnceLock<WriteThrough>,
}

struct WriteThrough {
    store: Store<Subscription>,
    /// By uid, until the watch has caught up.
    written: Mutex<HashMap<String, Arc<Subscription>>>,
}

impl SubscriptionCache {
    pub fn new(client: Client) -> Self {
        Self { client, watched: OnceLock::new() }
    }

    /// From now on no request is made. The store must be filled before the next read.
    pub fn follow(&self, store: Store<Subscription>) {
        self.watched.get_or_init(|| WriteThrough { store, written: Mutex::default() });
    }

    pub fn note_written(&self, stored: Subscription) {
        if let Some(watched) = self.watched.get() {
            watched.note(stored);
        }
    }

    /// Sorted by name.
    pub async fn all(&self) -> Result<Vec<Arc<Subscription>>, Error> {
        if let Some(watched) = self.watched.get() {
            return Ok(watched.all());
        }
        Ok(oplift_kinds::list_lenient(&self.client).await?.into_iter().map(Arc::new).collect())
    }

    pub async fn other_than(&self, name: &str) -> Result<Vec<Arc<Subscription>>, Error> {
        let mut all = self.all().await?;
        all.retain(|other| other.name() != name);
        Ok(all)
    }
}

impl WriteThrough {
    fn note(&self, mut stored: Subscription) {
        stored.managed_fields_mut().clear();
        lock(&self.written).insert(stored.uid().unwrap_or_default(), stored.into());
    }

    fn all(&self) -> Vec<Arc<Subscription>> {
        let mut written = lock(&self.written);
        let mut pending = std::mem::take(&mut *written);
        let mut all = self.store.state();
        for watched in &mut all {
            if let Some((uid, ours)) = pending.remove_entry(&watched.uid().unwrap_or_default())
                && resource_version(&ours.metadata) > resource_version(&watched.metadata)
            {
                *watched = ours.clone();
                written.insert(uid, ours);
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
        let cache = WriteThrough { store, written: Mutex::default() };
        let versions =
            || cache.all().iter().filter_map(|it| it.resource_version()).collect::<Vec<_>>();
        writer.apply_watcher_event(&Event::Apply(at("9")));
        cache.note(at("10"));
        assert_eq!([versions(), versions()], [["10"], ["10"]]);
        writer.apply_watcher_event(&Event::Apply(at("11")));
        assert_eq!(versions(), ["11"]);
        writer.apply_watcher_event(&Event::Delete(at("13")));
        cache.note(at("12"));
        assert!(versions().is_empty());
    }
}
