//! What is recorded of one kind: its reconciles, and each object's samples.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock},
    time::Instant,
};

use kube::{Resource, api::ObjectMeta, runtime::reflector::Store};
use oplift_format::sync::lock;
use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};

use super::{Labels, samples::Sample};
use crate::client::Error;

pub struct KindMetrics<K: Resource<DynamicType = ()> + 'static> {
    kind: &'static str,
    durations: Histogram,
    errors: Counter,
    /// Only the objects in here are exported. Acting on deletes instead would miss those that
    /// happen during a reconcile, or while the watch is broken.
    existing: OnceLock<Store<K>>,
    by_uid: Mutex<HashMap<String, Vec<Sample>>>,
}

/// Times a reconcile, until it is dropped.
pub struct Timer<'a>(&'a Histogram, Instant);

impl<K: Resource<DynamicType = ()> + Clone> KindMetrics<K> {
    pub(super) fn new(
        kind: &'static str,
        durations: &Family<Labels, Histogram>,
        errors: &Family<Labels, Counter>,
    ) -> Self {
        let labels = vec![("kind", kind.into())];
        Self {
            kind,
            durations: durations.get_or_create_owned(&labels),
            errors: errors.get_or_create_owned(&labels),
            existing: OnceLock::new(),
            by_uid: Mutex::default(),
        }
    }

    pub fn follow(&self, store: Store<K>) {
        self.existing.get_or_init(|| store);
    }

    pub fn time(&self) -> Timer<'_> {
        Timer(&self.durations, Instant::now())
    }

    /// Counts and logs a failed request that left a reconcile unfinished.
    pub fn fail(&self, name: &str, error: &Error) {
        self.errors.inc();
        tracing::warn!(kind = %self.kind, %name, %error, "cannot reconcile");
    }

    pub(super) fn note(&self, object: &ObjectMeta, samples: Vec<Sample>) {
        let mut by_uid = lock(&self.by_uid);
        // Deleted objects must not pile up, even if nobody scrapes.
        if by_uid.insert(object.uid.clone().unwrap_or_default(), samples).is_none() {
            self.drop_deleted(&mut by_uid);
        }
    }

    pub(super) fn samples(&self) -> Vec<Sample> {
        let mut by_uid = lock(&self.by_uid);
        self.drop_deleted(&mut by_uid);
        by_uid.values().flatten().cloned().collect()
    }

    fn drop_deleted(&self, by_uid: &mut HashMap<String, Vec<Sample>>) {
        let existing = self.existing.get().map(Store::state).unwrap_or_default();
        let kept =
            existing.iter().filter_map(|object| by_uid.remove_entry(object.meta().uid.as_ref()?));
        *by_uid = kept.collect();
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}
