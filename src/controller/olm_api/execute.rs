//! Sends the mapping's writes.

use kube::core::params::{Patch, PropagationPolicy};
use oplift_api::kinds;
use oplift_core::olm_api::Write;
use serde_json::Value;

use crate::client::{Client, Error};

/// Returns the object as it is stored now, unless it was deleted.
pub async fn run(client: &Client, write: &Write) -> Result<Option<Value>, Error> {
    let id = write.id();
    let kind = client.discovery().required_for(id).await?;
    let path = kind.path_to(id);
    let merge = |patch: &Value| Patch::Merge(patch.clone());
    match write {
        Write::Create(object) => {
            client.create(&kind.collection(id.namespace.as_deref()), object).await.map(Some)
        }
        Write::Update(_, patch) => client.patch(&path, &merge(patch)).await.map(Some),
        Write::Status(_, patch) => client.patch_status(&path, &merge(patch)).await.map(Some),
        // An operator may have made it the owner of what holds data.
        Write::Delete(_, live) if id.is(kinds::CSV) => {
            client.delete_with(&path, live, PropagationPolicy::Orphan).await.map(|()| None)
        }
        Write::Delete(_, live) => client.delete(&path, live).await.map(|()| None),
    }
}
