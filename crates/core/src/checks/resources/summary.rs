//! Turns the API server's dry-run results for each resource into findings.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Check, Finding, ObjectId, json::text, text::some_of};
use serde_json::Value;

use super::{SchemaCheck, rule::SchemaRules};
use crate::checks::schema;

/// The result of validating one resource against one schema.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ValidationResult {
    pub erased: BTreeSet<String>,
    pub violations: BTreeSet<Violation>,
    /// Why the server's answer is partial or missing.
    pub unchecked: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    field: String,
    rule: String,
}

impl ValidationResult {
    /// Reads the server's answer to a dry-run create: its warnings, and the causes of a refusal.
    pub fn from_response(warnings: &[String], causes: &[Value]) -> Self {
        let unknown = warnings
            .iter()
            .filter_map(|warning| warning.strip_prefix("unknown field \"")?.strip_suffix('"'));
        // The server evaluates no CEL rule on a resource that breaks its schema, and says so in a cause.
        let (skipped, broken): (Vec<_>, Vec<_>) = causes
            .iter()
            .partition(|cause| text(&cause["message"]).contains("rules were not checked"));
        Self {
            erased: unknown.map(Into::into).collect(),
            violations: broken.into_iter().map(Violation::from_cause).collect(),
            unchecked: (!skipped.is_empty()).then(|| "the schema's CEL rules are not evaluated for a resource that is invalid already".into()),
        }
    }
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is invalid ({})", self.field, self.rule)
    }
}

impl Violation {
    /// The value is left out: it may be a password, and this goes into a status.
    fn from_cause(cause: &Value) -> Self {
        let field = text(&cause["field"]);
        let message = text(&cause["message"]);
        let (kind, rest) = message.split_once(": ").unwrap_or((message, ""));
        let mut values =
            serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
        // Older servers print a value as Go does. Newer ones print none for an object's CEL rule.
        let starts_with_go_value =
            rest.split(' ').next().is_some_and(|word| word.contains(['"', '[', '{']));
        let detail = match values.next() {
            // Go's `[]string{...}` only begins like JSON.
            Some(Ok(_)) if !rest[values.byte_offset()..].starts_with(char::is_alphabetic) => {
                &rest[values.byte_offset()..]
            }
            _ if matches!(kind, "Invalid value" | "Duplicate value") && starts_with_go_value => {
                rest.split_once(": ").map_or("", |(_, detail)| detail)
            }
            _ => rest,
        };
        let detail =
            detail.trim_start_matches([':', ' ']).replace(&format!("{field} in body "), "");
        let detail = detail
            .split_once(": \"")
            .filter(|(rule, _)| rule.starts_with("must be of type"))
            .map_or(&*detail, |(rule, _)| rule);
        Self {
            field: if matches!(field, "" | "<nil>") { "the resource".into() } else { field.into() },
            rule: if detail.is_empty() { kind.to_lowercase() } else { detail.into() },
        }
    }
}

/// The results of one schema check, collected over all resources.
#[derive(Debug, Default)]
pub struct Summary {
    checked: usize,
    erased: BTreeMap<String, BTreeSet<ObjectId>>,
    newly_invalid: BTreeMap<Violation, BTreeSet<ObjectId>>,
    invalid_before: BTreeMap<Violation, BTreeSet<ObjectId>>,
    unchecked: BTreeMap<String, BTreeSet<ObjectId>>,
}

impl Summary {
    pub fn add(
        &mut self,
        check: &SchemaCheck,
        id: &ObjectId,
        new: ValidationResult,
        old: &ValidationResult,
    ) {
        self.checked += 1;
        for field in &new.erased {
            note(&mut self.erased, schema::generalized(field), id);
        }
        let added = added_violations(
            (&check.old_schema, &old.violations),
            (&check.new_schema, &new.violations),
        );
        if let Some(cause) = new.unchecked
            && added.is_empty()
        {
            note(&mut self.unchecked, cause, id);
        }
        for violation in new.violations {
            let by_cause = if added.contains(&violation) {
                &mut self.newly_invalid
            } else {
                &mut self.invalid_before
            };
            note(
                by_cause,
                Violation { field: schema::generalized(&violation.field), ..violation },
                id,
            );
        }
    }

    pub fn findings(self, check: &SchemaCheck) -> Vec<Finding> {
        let crd = check.crd.id();
        let version = &check.validated_as;
        let mut changes = if check.is_for_storage {
            schema::changes(&check.old_schema, &check.new_schema)
        } else {
            schema::Changes::default()
        };
        changes.removed.retain(|field| !self.erased.contains_key(field));
        let mut findings = Vec::new();
        let by = if check.is_for_storage {
            String::new()
        } else {
            format!(" by any write in {version}")
        };
        for (field, ids) in self.erased {
            let cause = if schema::defines(&check.new_schema, &field) {
                "allows no null there"
            } else {
                "lacks it"
            };
            let message = format!(
                "{field} would be erased{by}, as the new schema of {version} {cause}; move the value and remove the field"
            );
            findings.push(
                Check::ErasedField.block(&crd, message).with_detail(field).with_resources(ids),
            );
        }
        for (Violation { field, rule }, ids) in self.newly_invalid {
            let message = format!(
                "{field} would be invalid in {version} ({rule}), so edits could be refused; correct it"
            );
            findings.push(
                Check::InvalidResource
                    .block(&crd, message)
                    .with_detail(format_args!("{field} {rule}"))
                    .with_resources(ids),
            );
        }
        for (Violation { field, rule }, ids) in self.invalid_before {
            let message = format!("{field} is invalid already ({rule}), and stays so");
            findings.push(
                Check::OldViolation
                    .warn(&crd, message)
                    .with_detail(format_args!("{field} {rule}"))
                    .with_resources(ids),
            );
        }
        for (cause, ids) in self.unchecked {
            let message =
                format!("checked for erased fields, but not in full for validity: {cause}");
            findings.push(
                Check::InvalidResource
                    .unchecked(&crd, message)
                    .with_detail(cause)
                    .with_resources(ids),
            );
        }
        if !changes.removed.is_empty() {
            let message = format!(
                "{version} no longer has {}, which no stored resource uses ({} checked)",
                some_of(changes.removed),
                self.checked
            );
            findings.push(Check::RemovedField.warn(&crd, message).with_detail(version));
        }
        if !changes.defaults.is_empty() {
            let message = format!(
                "{version} has different defaults, which apply to resources that do not have the field yet: {}",
                some_of(changes.defaults)
            );
            findings.push(Check::ChangedDefault.warn(&crd, message).with_detail(version));
        }
        findings
    }
}

/// The violations of the new schema whose field did not break the same rule of the old one.
fn added_violations(
    (old_schema, old): (&Value, &BTreeSet<Violation>),
    (new_schema, new): (&Value, &BTreeSet<Violation>),
) -> BTreeSet<Violation> {
    let mut added = new - old;
    if added.is_empty() {
        return added;
    }
    let (old_rules, new_rules) =
        (SchemaRules::from_schema(old_schema), SchemaRules::from_schema(new_schema));
    // Each accounts for one at most, since a computed message can be that of several rules.
    for before in old.difference(new) {
        let rules = old_rules.behind(&before.rule);
        let reworded = added
            .iter()
            .find(|it| it.field == before.field && !rules.is_disjoint(&new_rules.behind(&it.rule)));
        if let Some(reworded) = reworded.cloned() {
            added.remove(&reworded);
        }
    }
    added
}

fn note<K: Ord>(by_cause: &mut BTreeMap<K, BTreeSet<ObjectId>>, key: K, id: &ObjectId) {
    by_cause.entry(key).or_default().insert(id.clone());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each side is a field's CEL rules, and what the server says about that field.
    fn added(old: (&str, &[&str]), new: (&str, &[&str])) -> Vec<String> {
        let [old, new] = [old, new].map(|(cel, messages)| {
            let field = json!({"x-kubernetes-validations": oplift_format::testing::yaml(cel)});
            let violation = |it| Violation::from_cause(&json!({"field": "a", "message": it}));
            (json!({"properties": {"a": field}}), messages.iter().map(violation).collect())
        });
        let added = added_violations((&old.0, &old.1), (&new.0, &new.1));
        added.into_iter().map(|it| it.rule).collect()
    }

    #[test]
    fn a_keyword_with_other_parameters_is_the_same_rule() {
        let rules = [
            [
                r#"Unsupported value: "x": supported values: "a""#,
                r#"Unsupported value: "x": supported values: "a", "b""#,
            ],
            [
                "Invalid value: 9: a in body should be less than 5",
                "Invalid value: 9: a in body should be less than or equal to 7",
            ],
            [
                r#"Invalid value: "x": a in body should match '^a'"#,
                r#"Invalid value: "x": a in body should match '^[ab]'"#,
            ],
            ["Too long: may not be more than 1 byte", "Too long: may not be more than 2 bytes"],
            ["Too many: 3: must have at most 1 item", "Too many: 3: must have at most 2 items"],
        ];
        for [old, reworded] in rules {
            for [_, new] in rules {
                let added = added(("[]", &[old]), ("[]", &[new]));
                assert_eq!(added.is_empty(), new == reworded, "{old} to {new}");
            }
        }
    }

    #[test]
    fn a_cel_rule_is_told_by_its_expression() {
        let plain = ("[{rule: self<5}]", &["Invalid value: 9: failed rule: self<5"][..]);
        let worded = ("[{rule: self < 5, message: too big}]", &["Invalid value: 9: too big"][..]);
        let computed =
            "[{rule: self < 5, messageExpression: m}, {rule: self < 7, messageExpression: n}]";
        assert!(added(plain, worded).is_empty());
        assert!(added(worded, (computed, &["Invalid value: 9: over 5"])).is_empty());
        let both = ["Invalid value: 9: over 5", "Invalid value: 9: over 7"];
        assert_eq!(added(worded, (computed, &both)), ["over 7"]);
        let other = ("[{rule: self != 9, message: odd}]", &["Invalid value: 9: odd"][..]);
        assert_eq!(added(worded, other), ["odd"]);
    }

    #[test]
    fn a_violation_keeps_the_rule_and_drops_the_value() {
        for (message, rule) in [
            (
                r#"Invalid value: "hunter2: x": spec.a in body should match '^b'"#,
                "should match '^b'",
            ),
            (
                r#"Invalid value: "hunter2": spec.a in body must be of type date: "hunter2""#,
                "must be of type date",
            ),
            (
                r#"Unsupported value: "hunter2": supported values: "a", "b""#,
                r#"supported values: "a", "b""#,
            ),
            ("Invalid value: 7: failed rule: self < 5", "failed rule: self < 5"),
            (r#"Duplicate value: map[string]interface {}{"name":"hunter2"}"#, "duplicate value"),
            (r#"Invalid value: []interface {}{"hunter2"}: too few"#, "too few"),
            ("Invalid value: min must not exceed max", "min must not exceed max"),
            ("Invalid value: failed rule: has(self.b)", "failed rule: has(self.b)"),
            ("Required value", "required value"),
        ] {
            assert_eq!(
                Violation::from_cause(&json!({"field": "spec.a", "message": message})).rule,
                rule
            );
        }
    }
}
