//! Reads a Subscription's values, and makes the Secrets in which the command line keeps them.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    ObjectId, SubscriptionSpec, ValuesReference, digest::Digest, json, kinds, labels,
};
use oplift_format::{
    chart::{Typing, Values},
    document,
    object::Object,
};
use serde_json::{Value, json};

use super::{ChartStore, StoredCharts, error::ChartError};
use crate::{
    client::Client,
    engine::{error::Error, read::objects},
};

const SECRET_PREFIX: &str = "oplift-values-";
/// The key beside the values that has [`Values::integers`], as JSON.
const INTEGERS_KEY: &str = "integers.json";

/// `spec.valuesFrom` in order, and then `spec.values`.
pub async fn read(store: &ChartStore, spec: &SubscriptionSpec) -> Result<Values, Error> {
    read_with(&store.client, &store.namespace, store.hypothetical_values.as_slice(), spec).await
}

/// The same, where `given` objects count before the cluster's.
pub async fn read_with(
    client: &Client,
    namespace: &str,
    given: &[Object],
    spec: &SubscriptionSpec,
) -> Result<Values, Error> {
    let mut values = Values::default();
    for (position, reference) in spec.values_from.iter().enumerate() {
        let object = reference.object(namespace);
        let invalid = |cause: String| ChartError::InvalidValues {
            position,
            object: object.clone().into(),
            cause,
        };
        let body = match given.iter().find(|it| *it.id() == object) {
            Some(given) => Some(given.body().clone()),
            None => objects::body(client, &object).await?,
        };
        match body.as_ref().map(contents) {
            found
                if reference.optional
                    && found.as_ref().is_none_or(|it| !it.contains_key(reference.key())) => {}
            Some(contents) => add(&mut values, reference, &contents).map_err(invalid)?,
            None => {
                return Err(invalid(
                    "it does not exist; create it, or set optional to true".into(),
                )
                .into());
            }
        }
    }
    values.merge(spec.values.clone().map(|it| it.0).unwrap_or_default().into());
    Ok(values)
}

/// Changes whenever the values may have, and tells nothing of those in other objects.
pub async fn sources_version(store: &ChartStore, spec: &SubscriptionSpec) -> Result<String, Error> {
    let mut versions = Vec::new();
    for reference in &spec.values_from {
        let live = objects::find(&store.client, &reference.object(&store.namespace)).await?;
        versions.push(live.and_then(|(_, live)| live.resource_version));
    }
    let sources = json::to_value(&(&spec.values_from, &spec.values, versions));
    Ok(Digest::sha256(sources.to_string()).short())
}

/// A new Secret for each change, so that the change is one edit of the Subscription, and can be undone.
pub fn to_secret(values: &Values, package: &str, namespace: &str) -> Object {
    let name = format!("{SECRET_PREFIX}{package}-{}", &Digest::unique().short()[..8]);
    let text = document::to_exact_yaml(&json::to_value(&values.tree));
    let integers =
        (!values.integers.is_empty()).then(|| json::to_value(&values.integers).to_string());
    let body = json!({
        "metadata": {"labels": {labels::CHART_OF: package}},
        "data": {
            ValuesReference::DEFAULT_KEY: BASE64_STANDARD.encode(text),
            INTEGERS_KEY: integers.map(|it| BASE64_STANDARD.encode(it)),
        },
    });
    Object::generated(ObjectId::new(kinds::SECRET, Some(namespace), &name), body)
}

/// Whether it names a Secret from [`to_secret`].
pub fn is_own(reference: &ValuesReference) -> bool {
    *reference == ValuesReference::to_secret(&reference.name)
        && reference.name.starts_with(SECRET_PREFIX)
}

/// The Secrets from [`to_secret`] among those that are stored.
pub fn own_secrets(stored: &StoredCharts, namespace: &str) -> BTreeSet<ObjectId> {
    let names = stored.secrets.iter().filter_map(|it| it.name.as_deref());
    let own = names.filter(|name| name.starts_with(SECRET_PREFIX));
    own.map(|name| ObjectId::new(kinds::SECRET, Some(namespace), name)).collect()
}

fn add(
    values: &mut Values,
    reference: &ValuesReference,
    contents: &BTreeMap<String, Vec<u8>>,
) -> Result<(), String> {
    let key = reference.key();
    let content = contents
        .get(key)
        .ok_or_else(|| format!("it has no key {key:?}; add that, or set valuesKey"))?;
    let in_key = |cause: &dyn std::fmt::Display| format!("its key {key:?}: {cause}");
    let Some(path) = &reference.target_path else {
        let mut file = Values::parse(content).map_err(|cause| in_key(&cause))?;
        let integers = if is_own(reference) { contents.get(INTEGERS_KEY) } else { None };
        file.integers = integers.and_then(|it| serde_json::from_slice(it).ok()).unwrap_or_default();
        values.merge(file);
        return Ok(());
    };
    // As in Flux, quotes make it a string.
    let text = document::decode(content).map_err(|cause| in_key(&cause))?;
    let quoted =
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let typing = match quoted.unwrap_or(&text) {
        // `--set` would cut a password off at its comma, and take the rest for another key.
        plain if plain.contains(',') && !plain.contains("\\,") && !plain.starts_with('{') => {
            Typing::Literal
        }
        _ if quoted.is_some() => Typing::String,
        _ => Typing::Inferred,
    };
    // The parser's message could quote a part of the content as a key.
    values
        .set(&format!("{path}={}", quoted.unwrap_or(&text)), typing)
        .map_err(|_| in_key(&"it cannot be set at targetPath; check that path"))
}

/// The keys of a Secret or a ConfigMap.
fn contents(body: &Value) -> BTreeMap<String, Vec<u8>> {
    let mut contents = BTreeMap::new();
    for map in ["data", "binaryData"] {
        for (key, value) in body[map].as_object().into_iter().flatten() {
            let bytes = if map == "data" && body["kind"] == kinds::CONFIG_MAP.name {
                json::text(value).into()
            } else {
                BASE64_STANDARD.decode(json::text(value)).unwrap_or_default()
            };
            contents.insert(key.clone(), bytes);
        }
    }
    contents
}
