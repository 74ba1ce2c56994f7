//! A chart's files as Helm gets them: with subcharts unpacked, and with no reference to anything outside.

use std::{collections::BTreeSet, fmt, io};

use flate2::Compression;
use memchr::memmem;
use serde_json::{Map, Value};

use super::archive::{self, Archive, ArchiveError};
use crate::{
    document,
    files::Files,
    limits::{self, Size},
    object::{self, Crd},
};

const SCHEMA_FILE: &str = "values.schema.json";
const SCHEMA_REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// Helm has these built in, and would fetch any other.
const KNOWN_METASCHEMAS: [&str; 6] = [
    "json-schema.org/schema",
    "json-schema.org/draft-04/schema",
    "json-schema.org/draft-06/schema",
    "json-schema.org/draft-07/schema",
    "json-schema.org/draft/2019-09/schema",
    "json-schema.org/draft/2020-12/schema",
];

pub struct Contents {
    files: Files,
    /// The schemas that referred to a URL or a file. What they referred to is not validated.
    pub weakened_schemas: Vec<String>,
}

impl Contents {
    pub fn read(archive: &Archive) -> Result<Self, ArchiveError> {
        let mut files = with_subcharts_unpacked(archive.files()?)?;
        let mut weakened_schemas = Vec::new();
        for (path, content) in &mut files {
            // Helm takes a backslash for a separator, and so would see another path than this.
            if path.contains('\\') {
                return Err(invalid(path, "its name has a backslash; package the chart again"));
            }
            if within_own_chart(path) == SCHEMA_FILE && !content.trim_ascii().is_empty() {
                let text = document::decode(content).map_err(|cause| invalid(path, cause))?;
                let mut schema = serde_json::from_str(&text).map_err(|it| invalid(path, it))?;
                if remove_outside_references(&mut schema) {
                    weakened_schemas.push(path.clone());
                }
                *content = schema.to_string().into();
            }
        }
        Ok(Self { files, weakened_schemas })
    }

    pub fn to_archive(&self) -> io::Result<Vec<u8>> {
        archive::pack(&self.files, Compression::none())
    }

    /// The CRDs in `crds/`, also of subcharts that may turn out to be disabled.
    pub fn untemplated_crds(&self) -> Vec<Crd> {
        let files = self.files.iter().filter(|(path, _)| is_untemplated(path));
        files.flat_map(|(_, content)| crds_in(content)).collect()
    }

    /// Replaces the top chart's `values.yaml`.
    pub fn set_defaults(&mut self, defaults: &Map<String, Value>) {
        let text = document::to_flow_yaml(&Value::Object(defaults.clone()));
        self.files.insert("values.yaml".into(), text.into());
    }

    /// `helm template` always renders revision 1. But all templates share one `.Release`, and the
    /// one with the deepest path is rendered first.
    pub fn set_revision(&mut self, revision: u32) {
        if self.files.values().any(|it| memmem::find(it, b"Release.Revision").is_some()) {
            let depth = self.files.keys().map(|path| path.matches('/').count()).max();
            let path = format!("templates/{}revision.yaml", "first/".repeat(depth.unwrap_or(0)));
            let template = format!(r#"{{{{- $_ := set .Release "Revision" {revision} -}}}}"#);
            self.files.insert(path, template.into());
        }
    }

    /// Whether any file defines a CRD, whatever the values make of it.
    pub fn has_crds(&self) -> bool {
        let manifests = self.files.iter().filter(|(path, _)| !path.to_lowercase().ends_with(".md"));
        manifests
            .into_iter()
            .any(|(_, it)| memmem::find(it, b"\nkind: CustomResourceDefinition").is_some())
    }

    /// The arguments of `.Capabilities.APIVersions.Has` that are written out in the templates.
    pub fn queried_apis(&self) -> BTreeSet<String> {
        let templates =
            self.files.iter().filter(|it| within_own_chart(it.0).starts_with("templates/"));
        let texts = templates.filter_map(|(_, content)| str::from_utf8(content).ok());
        let arguments = texts.flat_map(|text| text.split("APIVersions.Has").skip(1));
        let quoted =
            arguments.filter_map(|it| Some(it.trim_start().strip_prefix('"')?.split_once('"')?.0));
        quoted.map(Into::into).collect()
    }
}

/// None if the file cannot be read, which Helm then reports.
pub(super) fn crds_in(file: &[u8]) -> Vec<Crd> {
    let documents = document::read(file).unwrap_or_default().into_iter();
    let objects = documents.flat_map(|document| object::expand_lists(document.value));
    objects.filter(|it| it["kind"] == "CustomResourceDefinition").map(|it| Crd::read(&it)).collect()
}

/// Whether a path below the top directory is in the `crds/` of the chart or of a subchart.
pub(super) fn is_untemplated(path: &str) -> bool {
    within_own_chart(path).starts_with("crds/")
}

/// The path without the directories of the subcharts that it is in.
fn within_own_chart(mut path: &str) -> &str {
    while let Some((_, rest)) = path.strip_prefix("charts/").and_then(|it| it.split_once('/')) {
        path = rest;
    }
    path
}

fn with_subcharts_unpacked(top: Files) -> Result<Files, ArchiveError> {
    let mut left = limits::CHART;
    let (mut pending, mut files) = (Vec::from_iter(top), Files::new());
    while let Some((path, content)) = pending.pop() {
        left = Size {
            unpacked_bytes: left.unpacked_bytes.saturating_sub(content.len() as u64),
            files: left.files.saturating_sub(1),
            ..left
        };
        match path.strip_suffix(".tgz") {
            Some(directory) if within_own_chart(&path).starts_with("charts/") => {
                let inner = archive::unpack(&content, left).map_err(|it| invalid(&path, it))?;
                let moved =
                    inner.into_iter().map(|(name, it)| (format!("{directory}_/{name}"), it));
                pending.extend(moved);
            }
            _ => drop(files.insert(path, content)),
        }
    }
    Ok(files)
}

/// True if a reference was removed. Helm would follow it to the network or to this machine's files.
fn remove_outside_references(schema: &mut Value) -> bool {
    let mut is_weakened = false;
    match schema {
        Value::Object(fields) => fields.retain(|key, value| match value.as_str() {
            Some(target) if SCHEMA_REFERENCES.contains(&key.as_str()) => {
                is_weakened |= !target.starts_with('#');
                target.starts_with('#')
            }
            Some(url) if key == "$schema" => {
                let name = url.strip_prefix("https://").or(url.strip_prefix("http://"));
                name.is_some_and(|name| KNOWN_METASCHEMAS.contains(&name.trim_end_matches('#')))
            }
            _ => {
                is_weakened |= remove_outside_references(value);
                true
            }
        }),
        Value::Array(items) => {
            for item in items {
                is_weakened |= remove_outside_references(item);
            }
        }
        _ => {}
    }
    is_weakened
}

fn invalid(file: &str, cause: impl fmt::Display) -> ArchiveError {
    ArchiveError::InvalidFile { file: file.into(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::files;

    fn chart(entries: &[(&str, &str)]) -> Files {
        files(&[&[("Chart.yaml", "{name: db, version: 1.0.0}")], entries].concat())
    }

    #[test]
    fn no_schema_refers_to_anything_outside_even_in_a_packed_subchart() {
        let schema = json!({
            "$schema": "https://example.test/meta",
            "properties": {"a": {"$ref": "file:///etc/x"}, "$ref": {"$ref": "#/$defs/b"}},
            "allOf": [{"$dynamicRef": "http://example.test/c"}],
        });
        let inner = Archive::from_files(&chart(&[(SCHEMA_FILE, &schema.to_string())])).unwrap();
        let mut outer = chart(&[]);
        outer.insert("charts/db-1.0.0.tgz".into(), inner.bytes().into());

        let contents = Contents::read(&Archive::from_files(&outer).unwrap()).unwrap();
        let path = "charts/db-1.0.0_/values.schema.json";
        assert_eq!(contents.weakened_schemas, [path]);
        assert_eq!(
            serde_json::from_slice::<Value>(&contents.files[path]).unwrap(),
            json!({"properties": {"a": {}, "$ref": {"$ref": "#/$defs/b"}}, "allOf": [{}]})
        );
    }

    #[test]
    fn a_subchart_called_crds_has_templates_like_any_other() {
        let paths = ["crds/a", "charts/x/crds/a", "charts/crds/templates/a", "templates/crds/a"];
        assert_eq!(paths.map(is_untemplated), [true, true, false, false]);
    }

    #[test]
    fn the_apis_that_templates_ask_about_are_found() {
        let template = r#"{{ if .Capabilities.APIVersions.Has "a.io/v1/B" }}{{ $.Capabilities.APIVersions.Has $x }}"#;
        let archive = Archive::from_files(&chart(&[("templates/a.yaml", template)])).unwrap();
        assert_eq!(Contents::read(&archive).unwrap().queried_apis(), ["a.io/v1/B".into()].into());
    }
}
