//! Checks how a release changes the operator's permissions.

use oplift_api::Finding;
use oplift_core::checks::rbac::{self, OperatorIdentity, Permissions};
use oplift_format::object::Object;

use crate::{
    client::{Client, Error},
    engine::read,
};

pub async fn permissions(
    client: &Client,
    before: &[Object],
    after: &[Object],
    operator: &OperatorIdentity<'_>,
) -> Result<Vec<Finding>, Error> {
    let before = granted_by(client, before).await?;
    Ok(rbac::changes(&before, &granted_by(client, after).await?, operator))
}

async fn granted_by(client: &Client, objects: &[Object]) -> Result<Permissions, Error> {
    let referenced = read::rbac::referenced_roles(client, objects).await?;
    Ok(Permissions::from_objects(objects, &referenced))
}
