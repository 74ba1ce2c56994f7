//! Reads what keeps a release's workloads from taking it. A healthy operator needs no read.

use http::StatusCode;
use jiff::Timestamp;
use oplift_api::kinds;
use oplift_core::{
    plan::{
        install::{Mode, Observed},
        stateful_sets,
    },
    rollout::stuck_pods,
};
use oplift_format::object::Object;

use crate::{
    client::{Client, Error},
    engine::read::{objects, readiness},
};

/// For after the dry run, which tells what is recreated.
pub async fn add_blockers(
    client: &Client,
    observed: &mut Observed,
    desired: &[Object],
    mode: Mode,
    now: Timestamp,
) -> Result<(), Error> {
    for object in desired {
        let id = object.id();
        let is_pending = observed.rollouts.get(id).is_some_and(|it| it.pending.is_some());
        if observed.immutable.contains(id) {
            if id.is(kinds::STATEFUL_SET)
                && let Some(live) = objects::body(client, id).await?
                && stateful_sets::may_own_claims(&live)
            {
                observed.claim_owners.insert(id.clone());
            }
        } else if is_pending
            && stuck_pods::are_possible(id)
            && let Some(live) = objects::body(client, id).await?
        {
            let pods = match readiness::pods_of(client, id, &live).await {
                // The user of a preview may not be allowed to list pods.
                Err(error) if error.code() == Some(StatusCode::FORBIDDEN) => Vec::new(),
                pods => pods?,
            };
            let next = (mode == Mode::Start).then(|| object.body());
            observed.stuck_pods.append(&mut stuck_pods::among(&pods, &live, next, now));
        }
    }
    Ok(())
}
