//! Reads Helm's release records.

use std::{collections::BTreeSet, io::Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::MultiGzDecoder;
use oplift_api::{ObjectId, json::text, kinds};
use oplift_format::{bundle, document::AliasBudget, limits};
use serde_json::Value;

/// The objects of the revision in a Secret or a ConfigMap. Those that name no namespace are in the
/// release's, unless they are cluster-scoped.
pub fn contents(record: &Value) -> Option<BTreeSet<ObjectId>> {
    let id = ObjectId::from_body(record);
    let mut packed = BASE64_STANDARD.decode(text(&record["data"]["release"])).ok()?;
    if id.is(kinds::SECRET) {
        packed = BASE64_STANDARD.decode(packed).ok()?;
    }
    let unpacked = MultiGzDecoder::new(&packed[..]).take(limits::BUNDLE.unpacked_bytes);
    let release: Value = serde_json::from_reader(std::io::BufReader::new(unpacked)).ok()?;
    let manifest = text(&release["manifest"]).as_bytes();
    let manifests = bundle::read_manifests(&id.name, manifest, &AliasBudget::default()).ok()?;
    let placed = |mut object: ObjectId| {
        object.namespace = if kinds::is_cluster_scoped(object.group(), &object.kind) {
            None
        } else {
            object.namespace.or(id.namespace.clone())
        };
        object
    };
    Some(manifests.iter().map(|manifest| placed(manifest.object.id().clone())).collect())
}
