//! The values of an Application's source. From weakest to strongest they are: `valueFiles`,
//! `valuesObject` or else `values`, `parameters`, and the parameters that force a string.

use oplift_api::{ValuesReference, json};
use oplift_format::{
    chart::{Typing, merge, set},
    document,
};
use serde_json::{Map, Value};

use crate::convert::{Error, chart, fields::Fields};

const PARAMETERS: &str = "helm.parameters";

/// From here on Go prints a float with an exponent.
const LARGE: u64 = 1_000_000;

struct Parameter {
    name: String,
    value: String,
    typing: Typing,
}

pub fn files(fields: &mut Fields<'_>, package: &str) -> Result<Vec<ValuesReference>, Error> {
    const FILES: &str = "helm.valueFiles";
    const FILE_PARAMETERS: &str = "helm.fileParameters";
    if fields.take::<Vec<Value>>(FILE_PARAMETERS)?.is_some_and(|files| !files.is_empty()) {
        let advice = "oplift cannot read these files; move their content to helm.valuesObject";
        return Err(fields.error(FILE_PARAMETERS, advice));
    }
    fields.drop_unless(
        "helm.ignoreMissingValueFiles",
        false,
        "remove the entry of a missing file from spec.valuesFrom",
    );
    let files: Vec<String> = fields.take(FILES)?.unwrap_or_default();
    Ok(chart::values_files(fields, FILES, &files, package))
}

pub fn inline(
    fields: &mut Fields<'_>,
    namespace: Option<&str>,
    has_files: bool,
) -> Result<Map<String, Value>, Error> {
    let mut values = written(fields)?;
    let mut parameters = fields.each(PARAMETERS, |entry| parameter(entry, namespace))?;
    parameters.sort_by_key(|parameter| parameter.typing == Typing::String);
    for Parameter { name, value, typing } in parameters {
        let integers = set(&mut values, &format!("{name}={}", escape_commas(&value)), typing)
            .map_err(|cause| fields.error(PARAMETERS, cause))?;
        if !integers.is_empty() && value.parse::<i64>().is_ok_and(|n| n.unsigned_abs() >= LARGE) {
            fields.note(PARAMETERS, format_args!(
                "{name} is now read as from a file, and a template may print it like 1e+06; if so, quote it in spec.values"
            ));
        }
        if has_files && name.contains('[') {
            fields.note(PARAMETERS, format_args!(
                "{name} now replaces a list from the values files; if they have one, complete it in spec.values"
            ));
        }
    }
    Ok(values)
}

fn written(fields: &mut Fields<'_>) -> Result<Map<String, Value>, Error> {
    const TEXT: &str = "helm.values";
    if let Some(values) = chart::inline_values(fields, "helm.valuesObject")? {
        fields.drop(TEXT, "Argo CD also ignores it beside valuesObject");
        return Ok(values);
    }
    let Some(text) = fields.take::<Value>(TEXT)? else { return Ok(Map::new()) };
    // A parser's message could quote a value.
    let invalid = || fields.error(TEXT, "it must be a string of YAML that holds a mapping");
    let text = text.as_str().ok_or_else(invalid)?;
    let mut values = Map::new();
    for document in document::read(text.as_bytes()).map_err(|_| invalid())? {
        let Value::Object(more) = document.value else { return Err(invalid()) };
        merge(&mut values, more);
    }
    Ok(values)
}

fn parameter(entry: &mut Fields<'_>, namespace: Option<&str>) -> Result<Parameter, Error> {
    let written = entry.take("value")?.unwrap_or_else(|| Value::from(""));
    let written = json::scalar_text(&written)
        .ok_or_else(|| entry.error("value", "it must be a string; put it in quotes"))?;
    let variable = |name: &str| match name {
        "ARGOCD_APP_NAME" => Some(entry.object.id().name.as_str()),
        "ARGOCD_APP_NAMESPACE" => namespace,
        _ => None,
    };
    let value = substitute(&written, variable).ok_or_else(|| {
        let advice =
            "Argo CD replaces a $VARIABLE in it; write the result, or $$ for a dollar sign";
        entry.error("value", advice)
    })?;
    let is_string = entry.take("forceString")? == Some(true);
    let typing = if is_string { Typing::String } else { Typing::Inferred };
    Ok(Parameter { name: entry.require("name")?, value, typing })
}

/// Expands `$NAME`, `${NAME}` and `$$`. Returns `None` if a variable is not known.
fn substitute<'a>(text: &str, variable: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, following) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            // These are the shell's special variables.
            None if after.starts_with(['$', '*', '#', '@', '!', '?', '-']) => after.split_at(1),
            None => after.split_at(end.unwrap_or(after.len())),
        };
        result.extend([before, if matches!(name, "" | "$") { "$" } else { variable(name)? }]);
        rest = following;
    }
    Some(result + rest)
}

/// Argo CD makes a comma part of the value, except in a list.
fn escape_commas(value: &str) -> String {
    if value.starts_with('{') && value.ends_with('}') {
        return value.into();
    }
    value.replace(r"\,", ",").replace(',', r"\,")
}
