//! Points an operator's pods at mirrored images.

use oplift_api::{Mirror, json::Edit};
use oplift_format::{
    bundle::{
        Bundle,
        images::{CONTAINERS, in_bundle, is_related_image, named_in, pod_of, pod_path},
    },
    object::Object,
    reference::Reference,
};
use serde_json::Value;

/// Rewrites images to their mirrors: container images, `RELATED_IMAGE_*`, and any other variable or
/// argument that contains an image of the bundle, because operators pass those to their operands.
pub fn redirect(bundle: &Bundle, mirrors: &[Mirror], objects: &mut [Object]) {
    let mut known = in_bundle(bundle);
    known.extend(objects.iter().filter_map(pod_of).flat_map(named_in).map(String::from));
    let redirect_in = |value: &mut Value, is_image: bool| {
        // Elsewhere, a word such as `postgres` is more likely a user or a host.
        let is_meant = |word: &str| known.contains(word) && (is_image || word.contains('/'));
        if let Value::String(text) = value {
            *text = map_words(text, |word| is_meant(word).then(|| mirrored(word, mirrors))?);
        }
    };
    for object in objects {
        let Some(pod) = pod_path(object.id()) else { continue };
        for kind in CONTAINERS {
            for container in object.body_mut().each(&[pod, &[kind, "*"]].concat()) {
                for (path, is_image) in
                    [(&["image"][..], true), (&["args", "*"], false), (&["command", "*"], false)]
                {
                    container.each(path).into_iter().for_each(|text| redirect_in(text, is_image));
                }
                for variable in container.each(&["env", "*"]) {
                    let is_image = is_related_image(variable);
                    if let Some(value) = variable.get_mut("value") {
                        redirect_in(value, is_image);
                    }
                }
            }
        }
    }
}

/// Keeps the tag and digest as written, and adds none, because an operator may append its own.
fn mirrored(image: &str, mirrors: &[Mirror]) -> Option<String> {
    let repository = Mirror::locate(mirrors, &image.parse::<Reference>().ok()?.repository())?;
    let last = image.rsplit('/').next()?;
    Some(repository + last.find([':', '@']).map_or("", |at| &last[at..]))
}

fn map_words(text: &str, replacement: impl Fn(&str) -> Option<String>) -> String {
    let is_separator = |c: char| c.is_whitespace() || "=,;\"'".contains(c);
    let replace = |piece: &str| {
        let (word, separator) = piece.split_at(piece.trim_end_matches(is_separator).len());
        replacement(word).map_or_else(|| piece.into(), |new| new + separator)
    };
    text.split_inclusive(is_separator).map(replace).collect()
}

#[cfg(test)]
mod tests {
    use oplift_api::digest::Digest;
    use oplift_format::testing::{example, mirrors, objects};

    use super::*;

    #[test]
    fn images_are_redirected_wherever_a_pod_names_them_and_nothing_else_is() {
        let pinned = format!("db:16@{}", Digest::sha256("db"));
        let manifests = |quay: &str, hub: &str| {
            let pod = format!(
                r#"{{initContainers: [{{image: '{hub}postgres'}}, {{image: ghcr.io/acme/init:1}}],
                  containers: [{{image: '{quay}/operator:1', args: ['--user=postgres', '--helper={quay}/operator:1'], env: [
                    {{name: RELATED_IMAGE_DB, value: '{quay}/{pinned}'}},
                    {{name: RELATED_IMAGE_BASE, value: '{quay}/base'}},
                    {{name: RELATED_IMAGE_OTHER, valueFrom: {{}}}},
                    {{name: IMAGES, value: "15=quay.io/unknown:15\n16={quay}/{pinned}\n"}},
                    {{name: DOCS, value: 'https://quay.io/operator:1'}}]}}]}}"#
            );
            objects(&format!(
                "---\n{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: a}}, spec: {{template: {{spec: {pod}}}}}}}
---\n{{apiVersion: batch/v1, kind: CronJob, metadata: {{name: a}}, spec: {{jobTemplate: {{spec: {{template: {{spec: {pod}}}}}}}}}}}"
            ))
        };
        let mut redirected = manifests("quay.io", "");
        let mirrors = mirrors(&[("quay.io", "corp:5000/quay"), ("docker.io", "corp:5000/hub")]);
        redirect(&example("1.0.0"), &mirrors, &mut redirected);
        assert_eq!(redirected, manifests("corp:5000/quay", "corp:5000/hub/library/"));
    }
}
