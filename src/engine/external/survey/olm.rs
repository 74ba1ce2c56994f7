//! Finds the operators that OLM v0 and OLM v1 have installed.

use std::collections::BTreeMap;

use oplift_api::{ObjectId, kinds, labels};
use oplift_core::external::olm::{self, OlmInstall};
use oplift_format::{catalog::Index, object::Object};

use super::installed::InstalledOperator;
use crate::{
    client::{self, Client},
    engine::{
        Error,
        read::{foreign_install, objects},
        sources::{Repository, UserAccess},
    },
};

pub async fn find(
    client: &Client,
    user: &UserAccess,
) -> Result<Vec<InstalledOperator>, client::Error> {
    let mut live = Vec::new();
    for kind in [
        kinds::OLM_SUBSCRIPTION,
        kinds::CATALOG_SOURCE,
        kinds::CLUSTER_EXTENSION,
        kinds::CLUSTER_CATALOG,
    ] {
        live.extend(foreign_install::in_any_version(client, kind).await?);
    }
    // Where oplift serves OLM's API, its own Subscription stands for the operator.
    let served = objects::select(client, kinds::CSV, None, labels::OLM_API).await?;
    let served: Vec<&str> =
        served.values().filter_map(|it| labels::label(it, labels::OLM_API)).collect();
    live.retain(|it| !served.iter().any(|package| it.body()["spec"]["name"] == *package));
    let csvs =
        foreign_install::olm_owners(client).await?.into_keys().filter(|id| id.is(kinds::CSV));
    live.extend(
        objects::bodies(client, &csvs.collect()).await?.into_iter().map(Object::restorable),
    );

    let mut opened: BTreeMap<ObjectId, Result<(Repository, Index), Error>> = BTreeMap::new();
    let mut all = Vec::new();
    for OlmInstall { operator, package, channel, groups, requirements, catalogs } in
        olm::installs(&live)
    {
        let mut installed =
            InstalledOperator { groups, requirements, ..InstalledOperator::new(operator) };
        let mut failure = Ok(());
        for (id, spec) in catalogs {
            if !opened.contains_key(&id) {
                let open = async {
                    let namespace = id.namespace.as_deref().unwrap_or_default();
                    let repository = Repository::with_secret(client, namespace, spec, user).await?;
                    let index = repository.index().await?;
                    Ok((repository, index))
                };
                opened.insert(id.clone(), open.await);
            }
            match &opened[&id] {
                Ok((repository, index)) if index.packages.contains_key(&package) => {
                    installed.set_source(repository.clone(), index, &package, channel.clone());
                    break;
                }
                Ok(_) => {}
                Err(error) => {
                    failure = Err(error.clone());
                    break;
                }
            }
        }
        installed.tolerate(failure)?;
        let provided = installed.entry().map(|it| it.dependencies.provides.clone());
        installed.groups.extend(provided.into_iter().flatten().map(|api| api.group));
        all.push(installed);
    }
    Ok(all)
}
