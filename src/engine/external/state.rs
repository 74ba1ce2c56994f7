//! Reads what an upgrade meets in the cluster, as far as the user may.

use std::collections::BTreeSet;

use oplift_api::{Class, Gvk, ObjectId, json};
use oplift_core::{
    external::{ClusterState, ExternalUpgrade},
    plan::lifted_schema,
};

use crate::{
    client::{Client, Error},
    engine::read::{concurrently, objects},
};

/// Also gives the upgrade's objects the scopes that their kinds have here.
pub async fn read(client: &Client, upgrade: &mut ExternalUpgrade) -> Result<ClusterState, Error> {
    let mut state = ClusterState::default();
    for api in upgrade.ids().iter().map(Gvk::from_id).collect::<BTreeSet<_>>() {
        if let Some(kind) = client.discovery().kind(&api.api_version(), &api.kind).await? {
            state.scopes.insert(api, kind.namespaced);
        }
    }
    upgrade.set_scopes(&state.scopes);

    let mut ids = BTreeSet::new();
    ids.extend(upgrade.ids().into_iter().filter(|id| state.scopes.contains_key(&Gvk::from_id(id))));
    let read = async |id: &ObjectId| {
        Ok(if id.class() == Class::Crd {
            objects::body(client, id)
                .await
                .map(|it| it.map(|body| (json::metadata(&body), Some(body))))
        } else {
            objects::find(client, id).await.map(|it| it.map(|(_, metadata)| (metadata, None)))
        })
    };
    let answers = concurrently(ids.iter().map(read)).await?;
    for (id, answer) in ids.into_iter().zip(answers) {
        match answer {
            Ok(None) => {}
            Ok(Some((metadata, crd))) => {
                if let Some(mut crd) = crd {
                    if lifted_schema::restore(&mut crd) {
                        state.observed.lifted_schemas.insert(id.clone());
                    }
                    state.observed.crds.insert(id.clone(), crd);
                }
                state.observed.live.insert(id, metadata);
            }
            Err(error) if error.is_forbidden() => _ = state.unreadable.insert(id),
            Err(error) => return Err(error),
        }
    }
    Ok(state)
}
