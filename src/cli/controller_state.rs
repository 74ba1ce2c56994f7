//! Whether a controller runs, and which version it is.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::params::ListParams;
use oplift_api::{kinds, labels, version::Version};
use oplift_core::{backoff, setup};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::console;
use crate::{
    client::{Client, CollectionPath, Error},
    engine::claim,
};

/// Far longer than the Lease lasts, since this machine's clock may be wrong.
const ABANDONED_AT: Duration = Duration::from_mins(5);
/// A leader renews its Lease more often than this.
const RENEWAL: Duration = Duration::from_secs(5);
/// For a controller that has just been started beside the cluster.
const STARTUP: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub fn own_version() -> Version {
    env!("CARGO_PKG_VERSION").parse().expect("Cargo has checked the version")
}

pub struct Leader {
    /// `None` for the first release, which did not state it.
    version: Option<Version>,
}

/// In any namespace. A controller that is killed, or loses its role first, cannot give up its Lease.
pub async fn leader(client: &Client) -> Result<Option<Leader>, Error> {
    let Some(lease) = held_lease(client).await? else { return Ok(None) };
    let seconds = lease.spec.as_ref().and_then(|it| it.lease_duration_seconds).unwrap_or_default();
    if age(&lease) > Some(Duration::from_secs(seconds.unsigned_abs().into())) {
        // Only a renewal tells a wrong clock from a controller that is gone.
        sleep(RENEWAL).await;
        if held_lease(client).await?.is_none_or(|later| later.spec == lease.spec) {
            return Ok(None);
        }
    }
    Ok(Some(Leader { version: stated_version(&lease) }))
}

/// That of the leader, also if it has stopped in the last few minutes.
pub async fn last_version(client: &Client) -> Result<Option<Version>, Error> {
    Ok(held_lease(client).await?.as_ref().and_then(stated_version))
}

fn stated_version(lease: &Lease) -> Option<Version> {
    labels::annotation(&lease.metadata, labels::CONTROLLER_VERSION)?.parse().ok()
}

async fn held_lease(client: &Client) -> Result<Option<Lease>, Error> {
    let params = ListParams::default().fields(&format!("metadata.name={}", labels::LEADER_LEASE));
    let leases: Vec<Lease> = client.list(CollectionPath::new(kinds::LEASE, None), params).await?;
    let is_held =
        |lease: &Lease| claim::holder_name(lease).is_some() && age(lease) < Some(ABANDONED_AT);
    Ok(leases.into_iter().find(is_held))
}

fn age(lease: &Lease) -> Option<Duration> {
    let renewed = lease.spec.as_ref()?.renew_time.as_ref()?;
    Some(backoff::elapsed(renewed.0, Timestamp::now()))
}

/// Fails if nothing would act on a change. A user who may not see the controller is not held up.
pub async fn ensure_present(client: &Client) -> Result<()> {
    if is_missing(client).await.unwrap_or(false) {
        bail!(
            "oplift's controller does not run in this cluster; install it with `oplift setup`, or scale its Deployment up"
        );
    }
    Ok(())
}

/// For a command that only reads.
pub async fn note_problem(client: &Client) {
    match leader(client).await {
        Ok(Some(leader)) => leader.note_other_version(),
        Ok(None) => console::warn(
            "oplift's controller does not run, so this may be out of date; `oplift setup` installs it",
        ),
        Err(_) => {}
    }
}

async fn is_missing(client: &Client) -> Result<bool, Error> {
    let began = Instant::now();
    while began.elapsed() < STARTUP {
        if let Some(leader) = leader(client).await? {
            leader.note_other_version();
            return Ok(false);
        }
        sleep(POLL_INTERVAL).await;
    }
    let params = ListParams::default().labels(&format!("{}={}", setup::NAME_LABEL, setup::NAME));
    let deployments: Vec<Value> =
        client.list(CollectionPath::new(kinds::DEPLOYMENT, None), params).await?;
    Ok(deployments.iter().all(|it| it["spec"]["replicas"] == 0))
}

impl Leader {
    fn note_other_version(&self) {
        let own = own_version();
        let Some(running) = self.version.as_ref().filter(|it| **it != own) else { return };
        let advice =
            if *running < own { "`oplift setup` upgrades it" } else { "use the newer command" };
        console::warn(format_args!(
            "this is oplift {own}, and the controller is {running}; {advice}"
        ));
    }
}
