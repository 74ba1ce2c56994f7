//! Reads which of a Subscription's watched and tenant namespaces are gone or being deleted.

use oplift_api::{SubscriptionSpec, kinds};
use oplift_core::plan::{
    install::{Observed, PlanInput},
    namespaces::{self, Absence, MissingNamespaces},
};
use oplift_format::object::Object;

use crate::{
    client::{Client, ObjectPath},
    engine::{error::Error, read::concurrently},
};

/// Removes their objects from `desired` and `observed`.
pub async fn leave_out_missing(
    client: &Client,
    spec: &SubscriptionSpec,
    desired: &mut Vec<Object>,
    observed: &mut Observed,
    input: PlanInput<'_>,
) -> Result<MissingNamespaces, Error> {
    let read = async |name: String| {
        let absence = match client.metadata(&ObjectPath::new(kinds::NAMESPACE, None, &name)).await {
            Ok(None) => Some(Absence::Gone),
            Ok(Some(live)) => live.deletion_timestamp.map(|_| Absence::Terminating),
            // The dry run of its objects tells the user of a preview what there is to know.
            Err(error) if error.is_forbidden() => None,
            Err(error) => return Err(error),
        };
        Ok(absence.map(|absence| (name, absence)))
    };
    let in_doubt = namespaces::in_doubt(spec, desired, &observed.live, input);
    let absent = concurrently(in_doubt.into_iter().map(read)).await?.into_iter().flatten();
    Ok(namespaces::leave_out(absent.collect(), spec, desired, observed)?)
}
