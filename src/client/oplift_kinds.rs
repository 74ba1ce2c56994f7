//! Reading and writing oplift's own kinds.
//!
//! The API server can store an object that oplift cannot decode, such as one with a number that is
//! too large. Objects are decoded one by one, so that such an object affects no other.

use json_patch::{AddOperation, PatchOperation, TestOperation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Resource,
    core::params::{ListParams, Patch},
};
use oplift_api::{
    self as api, Catalog, InstallPlan, Reason, Subscription,
    conditions::Reportable,
    json::{self, Edit},
    kinds::Kind,
    labels,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Client,
    error::{Error, found},
    path::{CollectionPath, ObjectPath},
    verbs::{MetadataOnly, pointer},
};

pub trait OpliftKind: Resource<DynamicType = ()> + DeserializeOwned {
    const KIND: Kind;

    /// An object that has nothing but this metadata.
    fn empty(metadata: ObjectMeta) -> Self;
}

impl OpliftKind for Catalog {
    const KIND: Kind = api::CATALOG;

    fn empty(metadata: ObjectMeta) -> Self {
        Self { metadata, spec: api::CatalogSpec::default(), status: None }
    }
}

impl OpliftKind for Subscription {
    const KIND: Kind = api::SUBSCRIPTION;

    fn empty(metadata: ObjectMeta) -> Self {
        Self { metadata, spec: api::SubscriptionSpec::default(), status: None }
    }
}

/// A stored object, as far as it can be decoded.
#[derive(Debug, Clone)]
pub struct Decoded<K> {
    /// If there is an error, this lacks the fields that cannot be decoded, and must not be acted on.
    pub object: K,
    pub error: Option<UndecodableError>,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "{kind} {name} cannot be read: {cause}; correct it with `kubectl edit {plural}.oplift.dev {name}{option}`"
)]
pub struct UndecodableError {
    kind: &'static str,
    plural: &'static str,
    name: String,
    option: &'static str,
    cause: String,
}

impl Reportable for UndecodableError {
    fn reason(&self) -> Reason {
        Reason::InvalidSpec
    }
}

impl<K: OpliftKind> Decoded<K> {
    pub fn new(body: &Value) -> Self {
        let cause = match json::typed_copy(body) {
            Ok(object) => return Self { object, error: None },
            Err(cause) => cause.to_string(),
        };
        // Others still need the rest: a Subscription holds its package and needs its providers.
        let mut readable = json!({"metadata": body["metadata"], "spec": {}});
        let mut option = " --subresource=status";
        for part in ["spec", "status"] {
            for (name, value) in body[part].as_object().into_iter().flatten() {
                let mut candidate = readable.clone();
                candidate.set(&[part, name], value.clone());
                if K::deserialize(&candidate).is_ok() {
                    readable = candidate;
                } else if part == "spec" {
                    option = "";
                }
            }
        }
        let object = K::deserialize(&readable).unwrap_or_else(|_| K::empty(json::metadata(body)));
        let name = object.meta().name.clone().unwrap_or_default();
        let error =
            UndecodableError { kind: K::KIND.name, plural: K::KIND.plural, name, option, cause };
        Self { object, error: Some(error) }
    }

    pub fn strict(self) -> Result<K, UndecodableError> {
        match self.error {
            None => Ok(self.object),
            Some(error) => Err(error),
        }
    }
}

pub fn path<K: OpliftKind>(name: &str) -> ObjectPath {
    ObjectPath::new(K::KIND, None, name)
}

pub async fn get<K: OpliftKind>(client: &Client, name: &str) -> Result<Option<Decoded<K>>, Error> {
    Ok(client.get(&path::<K>(name)).await?.as_ref().map(Decoded::new))
}

pub async fn list<K: OpliftKind>(client: &Client) -> Result<Vec<Decoded<K>>, Error> {
    let bodies = client.list(CollectionPath::new(K::KIND, None), ListParams::default()).await;
    Ok(found(bodies)?.ok_or(Error::NotInstalled)?.iter().map(Decoded::new).collect())
}

/// Every object of a kind. One that cannot be decoded is there with its name and its status.
pub async fn list_lenient<K: OpliftKind>(client: &Client) -> Result<Vec<K>, Error> {
    Ok(list(client).await?.into_iter().map(|decoded| decoded.object).collect())
}

/// The same, in a cluster that may lack oplift's CRDs.
pub async fn list_if_installed<K: OpliftKind>(client: &Client) -> Result<Vec<K>, Error> {
    match list_lenient(client).await {
        Err(Error::NotInstalled) => Ok(Vec::new()),
        listed => listed,
    }
}

/// A Subscription's plans, from the oldest to the newest. They are only a record, so one that cannot
/// be decoded is left out.
pub async fn install_plans(client: &Client, subscription: &str) -> Result<Vec<InstallPlan>, Error> {
    let params = ListParams::default().labels(&format!("{}={subscription}", labels::SUBSCRIPTION));
    let bodies = found(client.list(CollectionPath::new(api::INSTALL_PLAN, None), params).await)?;
    let decode = |body: Value| serde_json::from_value(body).ok();
    let mut plans: Vec<InstallPlan> = bodies.into_iter().flatten().filter_map(decode).collect();
    plans.sort_by_key(InstallPlan::number);
    Ok(plans)
}

/// Replaces the whole status of the object with this uid, whatever has happened to its spec.
pub async fn set_status(
    client: &Client,
    kind: Kind,
    object: &ObjectMeta,
    status: &impl Serialize,
) -> Result<Value, Error> {
    let patch = json_patch::Patch(vec![
        PatchOperation::Test(TestOperation {
            path: pointer(["metadata", "uid"]),
            value: json!(object.uid),
        }),
        PatchOperation::Add(AddOperation {
            path: pointer(["status"]),
            value: json::to_value(status),
        }),
    ]);
    let path = ObjectPath::new(kind, None, object.name.as_deref().unwrap_or_default());
    client.patch_status(&path, &Patch::Json(patch)).await
}

/// The same, but it fails with a conflict if the spec was edited or the object deleted since `read`.
pub async fn set_status_unless_edited(
    client: &Client,
    kind: Kind,
    read: &ObjectMeta,
    status: &impl Serialize,
) -> Result<Value, Error> {
    let path = ObjectPath::new(kind, None, read.name.as_deref().unwrap_or_default());
    let set = async |live: &ObjectMeta| {
        let fields = [super::unchanged_since(live), (pointer(["status"]), json::to_value(status))];
        client.patch_status(&path, &super::json_patch(fields)).await
    };
    match set(read).await {
        Err(error) if error.is_conflict() => match client.metadata(&path).await? {
            Some(live) if (&live.uid, live.generation) == (&read.uid, read.generation) => {
                set(&live).await
            }
            _ => Err(error),
        },
        stored => stored,
    }
}

/// Sets these fields of the status, and leaves the others as they are.
pub async fn merge_status(
    client: &Client,
    kind: Kind,
    name: &str,
    fields: Value,
) -> Result<(), Error> {
    let (path, patch) = (ObjectPath::new(kind, None, name), json!({"status": fields}));
    found(client.patch_status::<MetadataOnly>(&path, &Patch::Merge(patch)).await).map(drop)
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn an_undecodable_subscription_keeps_its_package_and_status() {
        let body = yaml(
            "{metadata: {name: a}, spec: {package: p, upgrade: {timeout: soon}}, status: {neededBy: [b]}}",
        );
        let Decoded::<Subscription> { object, error } = Decoded::new(&body);
        assert_eq!(object.package(), "p");
        assert_eq!(object.status.unwrap().needed_by, ["b"]);
        assert!(error.unwrap().cause.contains("spec.upgrade.timeout"));
    }

    #[test]
    fn one_bad_status_field_leaves_the_others() {
        let body = yaml(
            "{metadata: {name: a}, spec: {}, status: {upgradedAt: soon, contract: {needs: [{api: {group: g}}]}}}",
        );
        let Decoded::<Subscription> { object, error } = Decoded::new(&body);
        assert_eq!(object.status.unwrap().contract.needs.len(), 1);
        assert!(error.unwrap().to_string().ends_with("a --subresource=status`"));
    }

    #[test]
    fn an_undecodable_status_or_catalog_keeps_its_name() {
        let body =
            yaml("{metadata: {name: a}, spec: {priority: 9999999999}, status: {packages: x}}");
        let decoded = Decoded::<Catalog>::new(&body);
        assert_eq!(decoded.object.metadata.name.as_deref(), Some("a"));
        assert!(decoded.strict().is_err());
    }
}
