//! Short waits within one reconcile.

use std::time::Duration;

use oplift_core::backoff::Backoff;
use oplift_format::object::Crd;
use tokio::time::{Instant, sleep};

use crate::client::{Client, Error};

/// How long a reconcile waits for what usually takes a moment, before it reports that it is waiting.
pub const POLL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Poller {
    began: Instant,
}

impl Poller {
    pub fn start() -> Self {
        Self { began: Instant::now() }
    }

    /// Sleeps and returns true, or returns false once the time is used up.
    pub async fn again(&self) -> bool {
        let elapsed = self.began.elapsed();
        if elapsed >= POLL_TIMEOUT {
            return false;
        }
        sleep(Backoff::POLLING.delay(elapsed)).await;
        true
    }
}

/// The first of these CRDs that is still missing from discovery, where a CRD appears once it is established.
pub async fn first_unserved<'a>(
    client: &Client,
    crds: &'a [Crd],
) -> Result<Option<&'a Crd>, Error> {
    let discovery = client.discovery();
    let mut wanted = Vec::new();
    for crd in crds {
        for version in &crd.served {
            let api_version = format!("{}/{version}", crd.group);
            discovery.forget(&api_version);
            wanted.push((crd, api_version));
        }
    }
    let poller = Poller::start();
    for (crd, api_version) in wanted {
        while discovery.kind(&api_version, &crd.kind).await?.is_none() {
            if !poller.again().await {
                return Ok(Some(crd));
            }
        }
    }
    Ok(None)
}
