//! Leader election on a Lease.
//!
//! Expiry is measured on this process's own clock, from when it last saw the Lease change, so
//! clocks need not agree. The leader's writes go through a fence, which each renewal opens for
//! less than the Lease lasts, counted from before the renewal was sent.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use oplift_api::{digest::Digest, kinds, labels};
use oplift_core::backoff::{Backoff, ErrorClass};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::client::{Client, CollectionPath, Error, Fence, ObjectPath};

const LEASE_SECONDS: u8 = 15;
const LEASE_DURATION: Duration = Duration::from_secs(LEASE_SECONDS as u64);
/// A leader that cannot renew gives up this soon, well before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const REQUESTS_PER_ATTEMPT: u32 = 2;
/// How long a leader that is stopping waits for the answers to its last writes.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Leadership {
    client: Client,
    namespace: String,
    identity: String,
    fence: Arc<Fence>,
}

impl Leadership {
    pub fn new(client: Client, namespace: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "oplift".into());
        Self {
            client,
            namespace: namespace.into(),
            identity: format!("{host}_{}", Digest::unique().short()),
            fence: Arc::default(),
        }
    }

    /// A connection that writes only while this process leads.
    pub fn fenced_client(&self) -> Client {
        self.client.fenced(self.fence.clone())
    }

    pub async fn acquire(&self) {
        let mut last_change = (None, Instant::now());
        let mut refused_since = None;
        loop {
            let deadline = Instant::now() + RENEW_DEADLINE;
            let attempt = async {
                let lease = self.read().await?;
                let version =
                    lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
                if version != last_change.0 {
                    last_change = (version, Instant::now());
                }
                let is_free = holder(lease.as_ref()).is_none_or(|holder| holder == self.identity)
                    || last_change.1.elapsed() > LEASE_DURATION;
                if is_free {
                    self.write(lease, Some(&self.identity)).await?;
                }
                Ok::<_, Error>(is_free)
            };
            let error = match timeout_at(deadline, attempt).await {
                Ok(Ok(true)) => return self.fence.open_until(deadline),
                Ok(Err(error)) if !error.is_conflict() => Some(error),
                _ => None,
            };
            if let Some(error) = &error {
                tracing::warn!(%error, "cannot acquire the leadership");
            }
            let class = error.map(|error| error.class());
            sleep(retry_delay(class, &mut refused_since, Instant::now())).await;
        }
    }

    /// Returns once the leadership is lost.
    pub async fn hold(&self) {
        let mut pause = RENEW_INTERVAL;
        while let Some(deadline) = self.fence.deadline() {
            let renewal = async {
                sleep(pause).await;
                (Instant::now(), self.set_holder(Some(&self.identity)).await)
            };
            pause = match timeout_at(deadline, renewal).await {
                Ok((began, Ok(true))) => {
                    self.fence.open_until(began + RENEW_DEADLINE);
                    RENEW_INTERVAL
                }
                Ok((_, Err(error))) => {
                    tracing::warn!(%error, "cannot renew the leadership");
                    RETRY_INTERVAL
                }
                Ok((_, Ok(false))) | Err(_) => return self.fence.close(),
            };
        }
    }

    /// Ends this process's writes, and lets a standby take over at once. If that fails, the Lease
    /// expires instead.
    pub async fn release(&self) {
        self.fence.close();
        let _ = timeout(DRAIN_TIMEOUT, self.fence.drained()).await;
        // A renewal that was already on its way may get there first.
        let release =
            async { while self.set_holder(None).await.is_err_and(|error| error.is_conflict()) {} };
        let _ = timeout(RENEW_INTERVAL, release).await;
    }

    /// False if another process holds the Lease.
    async fn set_holder(&self, next: Option<&str>) -> Result<bool, Error> {
        let lease = self.read().await?;
        if holder(lease.as_ref()).is_some_and(|holder| holder != self.identity) {
            return Ok(false);
        }
        self.write(lease, next).await.map(|()| true)
    }

    fn path(&self) -> ObjectPath {
        ObjectPath::new(kinds::LEASE, Some(&self.namespace), labels::LEADER_LEASE)
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        self.client.get(&self.path()).await
    }

    /// Fails with a conflict if the Lease is no longer as it was read.
    async fn write(&self, read: Option<Lease>, holder: Option<&str>) -> Result<(), Error> {
        let exists = read.is_some();
        let mut metadata = read.map_or_else(
            || ObjectMeta { name: Some(labels::LEADER_LEASE.into()), ..ObjectMeta::default() },
            |lease| lease.metadata,
        );
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(labels::CONTROLLER_VERSION.into(), env!("CARGO_PKG_VERSION").into());
        let lease = Lease {
            metadata,
            spec: Some(LeaseSpec {
                holder_identity: holder.map(Into::into),
                lease_duration_seconds: Some(LEASE_SECONDS.into()),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..LeaseSpec::default()
            }),
        };
        if exists {
            return self.client.replace(&self.path(), &lease).await;
        }
        let leases = CollectionPath::new(kinds::LEASE, Some(&self.namespace));
        self.client.create::<Lease>(&leases, &lease).await.map(drop)
    }
}

/// Only a refusal backs off, since a standby has to notice soon that the Lease is free.
fn retry_delay(
    error: Option<ErrorClass>,
    refused_since: &mut Option<Instant>,
    now: Instant,
) -> Duration {
    if error != Some(ErrorClass::Terminal) {
        *refused_since = None;
        return RETRY_INTERVAL;
    }
    let lasted = now - *refused_since.get_or_insert(now);
    Backoff::after_error(ErrorClass::Terminal, REQUESTS_PER_ATTEMPT).delay(lasted)
}

fn holder(lease: Option<&Lease>) -> Option<&str> {
    lease?.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_refusal_slows_the_attempts_to_lead() {
        let (start, mut refused_since) = (Instant::now(), None);
        let refused = Some(ErrorClass::Terminal);
        for (second, error, expected) in [
            (0, None, 1),
            (1, Some(ErrorClass::Transient), 1),
            (10, refused, 2),
            (12, refused, 4),
            (16, refused, 12),
            (600, refused, 20),
            (616, None, 1),
            (617, refused, 2),
        ] {
            let delay = retry_delay(error, &mut refused_since, start + Duration::from_secs(second));
            assert_eq!(delay.as_secs(), expected, "at {second}");
        }
    }
}
