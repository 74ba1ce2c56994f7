//! Helm's record of one revision of a release, as Helm 3 and 4 keep it in a Secret or a ConfigMap.

use std::io::{self, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use json_patch::jsonptr::PointerBuf;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{
    ObjectId,
    json::{self, Edit, text},
    kinds,
    version::{self, Version},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    archive::{Archive, ArchiveError, CHART_FILE},
    contents,
    hook::{HOOK, HOOK_DELETE_POLICY, Hook},
    rendering::{Manifest, Rendering},
    values::{SMALLEST_WITH_EXPONENT, Values},
};
use crate::{
    diagnostic::Diagnostic,
    document,
    files::Files,
    limits,
    object::{Crd, Object},
};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const SOURCE_COMMENT: &str = "# Source: ";
/// For the objects whose comment a post-renderer has dropped.
const UNKNOWN_SOURCE: &str = "chart/templates/manifest.yaml";

#[derive(Deserialize)]
pub struct Record {
    pub name: String,
    /// Where the release runs. Flux may keep its records elsewhere.
    pub namespace: String,
    #[serde(rename = "version")]
    pub revision: u32,
    info: RecordInfo,
    chart: RecordChart,
    config: Option<Map<String, Value>>,
    #[serde(default)]
    manifest: String,
    hooks: Option<Vec<RecordedHook>>,
    apply_method: Option<String>,
}

#[derive(Deserialize)]
struct RecordInfo {
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct RecordChart {
    metadata: RecordedMetadata,
    values: Option<Map<String, Value>>,
    files: Option<Vec<RecordedFile>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordedMetadata {
    name: String,
    version: String,
    app_version: Option<String>,
    kube_version: Option<String>,
}

#[derive(Deserialize)]
struct RecordedFile {
    name: String,
    data: Option<String>,
}

#[derive(Deserialize)]
struct RecordedHook {
    path: String,
    manifest: String,
    events: Vec<String>,
}

impl Record {
    /// `None` if the Secret or ConfigMap is damaged, or holds something else.
    pub fn read(stored: &Value) -> Option<Self> {
        let mut bytes = BASE64_STANDARD.decode(text(&stored["data"]["release"])).ok()?;
        if ObjectId::from_body(stored).is(kinds::SECRET) {
            bytes = BASE64_STANDARD.decode(bytes).ok()?;
        }
        if bytes.starts_with(&GZIP_MAGIC) {
            let packed = std::mem::take(&mut bytes);
            let mut unpacked = MultiGzDecoder::new(&packed[..]).take(limits::CHART.unpacked_bytes);
            unpacked.read_to_end(&mut bytes).ok()?;
        }
        serde_json::from_slice(&bytes).ok()
    }

    pub fn chart(&self) -> &str {
        &self.chart.metadata.name
    }

    pub fn version(&self) -> Option<Version> {
        version::parse_tolerant(&self.chart.metadata.version).ok()
    }

    pub fn app_version(&self) -> Option<&str> {
        self.chart.metadata.app_version.as_deref()
    }

    /// The range of Kubernetes versions that the chart declares.
    pub fn kube_version(&self) -> Option<&str> {
        self.chart.metadata.kube_version.as_deref()
    }

    /// The chart's own values.
    pub fn defaults(&self) -> Map<String, Value> {
        self.chart.values.clone().unwrap_or_default()
    }

    /// False for every record of Helm 3.
    pub fn is_applied_server_side(&self) -> bool {
        self.apply_method.as_deref() == Some("ssa")
    }

    /// The CRDs in the `crds/` of the top chart. Subcharts are not recorded.
    pub fn untemplated_crds(&self) -> Vec<Crd> {
        let files = self.chart.files.iter().flatten();
        let files = files.filter(|file| contents::is_untemplated(&file.name));
        let decoded = files.filter_map(|file| BASE64_STANDARD.decode(file.data.as_ref()?).ok());
        decoded.flat_map(|content| contents::crds_in(&content)).collect()
    }

    /// What `helm history` shows.
    pub fn description(&self) -> &str {
        &self.info.description
    }

    /// The values that the user gave. The record does not say which numbers came from `--set`, so a
    /// large one counts as an integer if it was rendered as one.
    pub fn values(&self) -> Values {
        let mut values = Values::from(self.config.clone().unwrap_or_default());
        let mut pending = vec![(PointerBuf::root(), Value::Object(values.tree.clone()))];
        while let Some((pointer, value)) = pending.pop() {
            let below = |key: &str| pointer.with_trailing_token(key);
            match value {
                Value::Object(fields) => {
                    pending.extend(fields.into_iter().map(|(key, it)| (below(&key), it)));
                }
                Value::Array(items) => {
                    let items = items.into_iter().enumerate();
                    pending.extend(items.map(|(at, it)| (below(&at.to_string()), it)));
                }
                number if self.has_rendered_integer(&number) => {
                    values.integers.insert(pointer.to_string());
                }
                _ => {}
            }
        }
        values
    }

    /// The objects and the hooks, without tests. Helm does not record `crds/`.
    pub fn manifests(&self, revision: u32) -> Result<Vec<Manifest>, Diagnostic> {
        let mut files = Files::new();
        let mut add = |path: &str, document: &str| {
            files.entry(path.into()).or_default().extend(format!("---\n{document}\n").bytes());
        };
        let manifest = format!("\n{}", self.manifest);
        let separator = format!("\n---\n{SOURCE_COMMENT}");
        let mut pieces = manifest.split(&separator);
        add(UNKNOWN_SOURCE, pieces.next().unwrap_or_default());
        for (path, document) in pieces.filter_map(|piece| piece.split_once('\n')) {
            add(path, document);
        }
        for hook in self.hooks().filter(|hook| !hook.events.iter().any(|it| it == "test")) {
            add(&hook.path, &hook.manifest);
        }
        Manifest::read_all(&files, revision)
    }

    /// The Secret with which Helm takes a rendering for the first revision of a deployed release.
    ///
    /// Helm never renders a recorded chart again, so the templates are left out. The chart's default
    /// values are needed, since `--reuse-values` takes them instead of the next chart's.
    pub fn secret_for(
        rendering: &Rendering,
        archive: &Archive,
        description: &str,
        now: &Time,
    ) -> Result<Object, ArchiveError> {
        let Rendering { release_name: name, namespace, .. } = rendering;
        let (mut manifest, mut hooks) = (String::new(), Vec::new());
        for templated in rendering.manifests.iter().filter(|it| !it.is_untemplated()) {
            let path = format!("{}/{}", rendering.chart.name, templated.source);
            let document = document::to_exact_yaml(&templated.object);
            let document = document.strip_prefix("---\n").unwrap_or(&document);
            let object = Object::restorable(templated.object.clone());
            if object.annotation(HOOK).is_some() {
                hooks.push(recorded_hook(&Hook(object), &path, document));
            } else {
                manifest.extend(["---\n", SOURCE_COMMENT, &path, "\n", document]);
            }
        }
        let record = json!({
            "name": name,
            "namespace": namespace,
            "version": 1,
            "info": {"status": "deployed", "description": description, "first_deployed": now, "last_deployed": now},
            "chart": recorded_chart(&archive.files()?)?,
            "config": rendering.values.tree,
            "manifest": manifest,
            "hooks": hooks,
            "apply_method": "ssa",
        });
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(&serde_json::to_vec(&record).map_err(io::Error::other)?)?;
        let body = json!({
            "type": "helm.sh/release.v1",
            "metadata": {"labels": {"owner": "helm", "name": name, "status": "deployed", "version": "1"}},
            "data": {"release": BASE64_STANDARD.encode(BASE64_STANDARD.encode(encoder.finish()?))},
        });
        let id =
            ObjectId::new(kinds::SECRET, Some(namespace), &format!("sh.helm.release.v1.{name}.v1"));
        Ok(Object::generated(id, body))
    }

    fn hooks(&self) -> impl Iterator<Item = &RecordedHook> {
        self.hooks.iter().flatten()
    }

    fn has_rendered_integer(&self, value: &Value) -> bool {
        let mut texts = self.hooks().map(|hook| &hook.manifest).chain([&self.manifest]);
        value.as_i64().is_some_and(|number| {
            number.unsigned_abs() >= SMALLEST_WITH_EXPONENT
                && texts.any(|it| it.contains(&number.to_string()))
        })
    }
}

fn recorded_hook(hook: &Hook, path: &str, manifest: &str) -> Value {
    let words = |key| {
        let list = hook.0.annotation(key).into_iter().flat_map(|list| list.split(','));
        list.map(|word| word.trim().to_lowercase()).collect::<Vec<_>>()
    };
    json!({
        "name": hook.0.id().name,
        "kind": hook.0.id().kind,
        "path": path,
        "manifest": manifest,
        "events": words(HOOK),
        "weight": hook.weight(),
        "delete_policies": words(HOOK_DELETE_POLICY),
    })
}

fn recorded_chart(files: &Files) -> Result<Value, ArchiveError> {
    let read = |file: &str| {
        let values = Values::parse(files.get(file).map_or(&[], Vec::as_slice));
        values.map_err(|it| ArchiveError::InvalidFile { file: file.into(), cause: it.to_string() })
    };
    let mut metadata = Value::Object(read(CHART_FILE)?.tree);
    // Helm reads a number as text from YAML, but not from its record.
    let deprecated = metadata["deprecated"] == true;
    scalars_as_text(&mut metadata);
    metadata.set(&["deprecated"], deprecated);
    for dependency in metadata.each(&["dependencies", "*"]) {
        dependency.unset(&["enabled"]);
    }
    Ok(json!({"metadata": metadata, "values": read("values.yaml")?.tree}))
}

fn scalars_as_text(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(scalars_as_text),
        Value::Array(items) => items.iter_mut().for_each(scalars_as_text),
        scalar => *scalar = json::scalar_text(scalar).into(),
    }
}

#[cfg(test)]
mod tests {
    use oplift_api::digest::Digest;

    use super::*;
    use crate::{
        chart::ValueSources,
        testing::{files, v, yaml},
    };

    fn in_config_map(manifest: &str, rest: &str) -> Record {
        let mut record = yaml(&format!(
            "{{name: r, namespace: ns, version: 1, info: {{}}, chart: {{metadata: {{name: db, version: v1.2.0+abc}}}}, {rest}}}"
        ));
        record["manifest"] = manifest.into();
        let data = json!({"release": BASE64_STANDARD.encode(record.to_string())});
        Record::read(&json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data})).unwrap()
    }

    fn sources(record: &Record) -> Vec<String> {
        let line = |it: Manifest| format!("{} {}", it.source, text(&it.object["metadata"]["name"]));
        record.manifests(1).unwrap().into_iter().map(line).collect()
    }

    fn object(name: &str) -> String {
        format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\n")
    }

    #[test]
    fn objects_and_hooks_keep_their_templates_unless_a_post_renderer_dropped_them() {
        let (a, b) = (object("a"), object("b"));
        let hook = |name: &str, event: &str| json!({"path": "db/templates/h.yaml", "manifest": object(name), "events": [event]});
        let hooks = format!("hooks: [{}, {}]", hook("h", "pre-upgrade"), hook("t", "test"));
        let manifest = format!(
            "---\n# Source: db/templates/a.yaml\n# Source: generated\n{a}---\n# Source: db/templates/empty.yaml\n# nothing\n---\n# Source: db/charts/x/templates/b.yaml\n{b}"
        );
        let record = in_config_map(&manifest, &hooks);
        assert_eq!((record.chart(), record.version()), ("db", Some(v("1.2.0+abc"))));
        assert_eq!(
            sources(&record),
            ["charts/x/templates/b.yaml b", "templates/a.yaml a", "templates/h.yaml h"]
        );
        assert_eq!(
            sources(&in_config_map(&format!("{a}---\n{b}"), "hooks: null")),
            ["templates/manifest.yaml a", "templates/manifest.yaml b"]
        );
        assert!(
            Record::read(&yaml("{apiVersion: v1, kind: Secret, data: {release: eA==}}")).is_none()
        );
    }

    #[test]
    fn a_large_number_is_an_integer_if_it_was_rendered_as_one() {
        let config = "config: {a: [{id: 123456789012}], float: 2000000, small: 3}";
        let record = in_config_map("# 123456789012 2e+06 3", config);
        assert_eq!(record.values().integer_expressions(), ["a[0].id=123456789012"]);
    }

    #[test]
    fn a_written_record_reads_back_without_the_untemplated_crds() {
        let chart = files(&[(CHART_FILE, "{name: db, version: 1.2, appVersion: 3}")]);
        let archive = Archive::from_files(&chart).unwrap();
        let manifest =
            |source: &str, text: &str| Manifest { source: source.into(), object: yaml(text) };
        let manifests = vec![
            manifest("crds/a.yaml", &object("crd")),
            manifest(
                "templates/a.yaml",
                &format!("{}stringData: {{a: \"yes\\n---\\nb\"}}", object("a")),
            ),
            manifest(
                "templates/h.yaml",
                &format!("{}  annotations: {{helm.sh/hook: pre-delete}}", object("h")),
            ),
        ];
        let rendering = Rendering {
            chart: archive.metadata.clone(),
            release_name: "r".into(),
            namespace: "ns".into(),
            values: Values::parse(b"a: {b: null}").unwrap(),
            value_sources: ValueSources::default(),
            manifests,
            generated: [].into(),
            warnings: Vec::new(),
            salt: Digest::sha256(""),
        };
        let now = json::typed(yaml("'2026-01-01T00:00:00Z'")).unwrap();
        let secret = Record::secret_for(&rendering, &archive, "why", &now).unwrap();
        let record = Record::read(secret.body()).unwrap();
        assert_eq!((record.description(), record.version()), ("why", Some(v("1.2.0"))));
        assert!(record.values() == rendering.values);
        assert!(record.manifests(1).unwrap() == rendering.manifests[1..]);
    }
}
