//! Renders the schemas of oplift's CRDs as the manual's field reference.

use anyhow::{Context, Result};
use serde_json::Value;

const HEAD: &str = "\
# Fields

<!-- Written by `cargo xtask generate`. -->

Every field of `oplift.dev/v1alpha1`, from the schemas in `crds/`. [API](api.md) has examples, conditions and labels.

`[]` in a path stands for each item of a list. A required field is required only if its parent is present. A `duration`
is written as in Go, such as `90s` or `1h30m`. A `Condition` is Kubernetes' standard `metav1.Condition`.
";

/// `crds` are YAML documents.
pub fn markdown(crds: &[&str]) -> Result<String> {
    let mut blocks = vec![HEAD.trim_end().to_owned()];
    for crd in crds {
        blocks.extend(kind_section(&serde_saphyr::from_str(crd)?)?);
    }
    Ok(blocks.join("\n\n") + "\n")
}

fn kind_section(crd: &Value) -> Result<Vec<String>> {
    let kind = crd["spec"]["names"]["kind"].as_str().context("a CRD has no kind")?;
    let schema = crd
        .pointer("/spec/versions/0/schema/openAPIV3Schema")
        .with_context(|| format!("{kind} has no schema"))?;
    let mut blocks = vec![format!("## {kind}"), description(schema)];
    blocks.extend(rules(schema));
    for part in ["spec", "status"] {
        let schema = &schema["properties"][part];
        let mut table = vec!["| Field | Type | Description |\n|---|---|---|".to_owned()];
        add_rows("", schema, &mut table);
        blocks.extend([format!("### {kind} {part}"), description(schema), table.join("\n")]);
        blocks.extend(rules(schema));
    }
    blocks.retain(|block| !block.is_empty());
    Ok(blocks)
}

/// Adds a row for each field below `schema`, depth first.
fn add_rows(prefix: &str, schema: &Value, rows: &mut Vec<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let mut kind = type_name(field);
        if items(&schema["required"]).any(|required| required == name) {
            kind += ", required";
        }
        let mut sentences = vec![description(field)];
        sentences.extend(constraints(field));
        let text = sentences.join(" ").trim().replace('|', "\\|");
        rows.push(format!("| `{prefix}{name}` | {kind} | {text} |"));
        match field.get("items") {
            Some(item) if is_condition(item) => {}
            Some(item) => add_rows(&format!("{prefix}{name}[]."), item, rows),
            None => add_rows(&format!("{prefix}{name}."), field, rows),
        }
    }
}

fn type_name(schema: &Value) -> String {
    if let Some(item) = schema.get("items") {
        format!("list of {}", type_name(item))
    } else if let Some(value) = schema.get("additionalProperties") {
        format!("map of {}", type_name(value))
    } else if is_condition(schema) {
        "Condition".into()
    } else if schema["format"] == "date-time" {
        "timestamp".into()
    } else if schema["pattern"].as_str().is_some_and(|pattern| pattern.contains("(ms|s|m|h)")) {
        "duration".into()
    } else {
        schema["type"].as_str().unwrap_or("any").into()
    }
}

fn is_condition(schema: &Value) -> bool {
    schema["properties"].get("lastTransitionTime").is_some()
}

fn constraints(schema: &Value) -> Vec<String> {
    let mut sentences = Vec::new();
    let choices = items(&schema.get("items").unwrap_or(schema)["enum"]).filter_map(Value::as_str);
    let choices: Vec<String> = choices.map(|choice| format!("`{choice}`")).collect();
    if !choices.is_empty() {
        sentences.push(format!("Values: {}.", choices.join(", ")));
    }
    for (key, label) in [
        ("default", "Default"),
        ("maxLength", "Maximum length"),
        ("minItems", "Minimum items"),
        ("maxItems", "Maximum items"),
    ] {
        if let Some(value) = schema.get(key) {
            sentences.push(format!("{label}: `{value}`."));
        }
    }
    sentences
}

/// The messages of a schema's CEL rules, if it has any.
fn rules(schema: &Value) -> Option<String> {
    let messages = items(schema.get("x-kubernetes-validations")?);
    let list: Vec<String> =
        messages.filter_map(|rule| Some(format!("- {}", rule["message"].as_str()?))).collect();
    Some(format!("The API server enforces these rules:\n\n{}", list.join("\n")))
}

/// On one line, as a table cell needs it.
fn description(schema: &Value) -> String {
    let text = schema["description"].as_str().unwrap_or_default();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_fields_get_a_row_with_their_path_and_constraints() -> Result<()> {
        let page = markdown(&[r#"
spec:
  names: {kind: Widget}
  versions:
    - schema:
        openAPIV3Schema:
          properties:
            spec:
              x-kubernetes-validations: [{message: parts is immutable}]
              properties:
                parts:
                  type: array
                  items:
                    type: object
                    required: [size]
                    properties:
                      size: {type: string, description: "S | L,\nonly.", enum: [S, L, null]}
            status:
              properties:
                conditions: {type: array, items: {properties: {lastTransitionTime: {}}}}
"#])?;
        for line in [
            r"| `parts[].size` | string, required | S \| L, only. Values: `S`, `L`. |",
            "| `conditions` | list of Condition |  |",
            "- parts is immutable",
        ] {
            assert!(page.lines().any(|found| found == line), "no {line} in:\n{page}");
        }
        assert!(!page.contains("lastTransitionTime"));
        Ok(())
    }
}
