//! A preview as text for a terminal, or as Markdown for a pull request.

use std::fmt::Write;

use oplift_api::{Finding, Severity, text};
use oplift_format::document;
use serde_json::Value;

use super::{Preview, PreviewStep};
use crate::{dependency::RequiredOperator, diff::FieldChange, plan::Action};

const VALUE_BYTES: usize = 160;

impl Preview {
    pub fn to_text(&self, name: &str) -> String {
        let mut blocks = vec![format!("{}\n", title(name, self))];
        blocks.extend(self.subscription.as_ref().map(document::to_yaml));
        if !self.dependencies.is_empty() {
            blocks.push(dependency_tree(self, ""));
        }
        for steps in self.steps.chunk_by(|a, b| a.version == b.version) {
            let mut lines = vec![format!("{}:", heading(steps))];
            for step in shown(steps) {
                lines.push(format!("  {:<15} {}", step.action, step.object));
                lines.extend(
                    step.changes.iter().flat_map(change_lines).map(|line| format!("      {line}")),
                );
            }
            lines.extend(relabelled(steps).map(|note| format!("  {note}")));
            blocks.push(lines.join("\n") + "\n");
        }
        blocks.extend(self.findings_to_text());
        blocks.push(format!("{}\n", summary(self)));
        blocks.join("\n")
    }

    /// A block of text for each. The gravest come last, where a terminal leaves them in sight.
    pub fn findings_to_text(&self) -> impl Iterator<Item = String> {
        self.findings.iter().rev().map(|finding| {
            let Finding { id, object, message, .. } = finding;
            format!("{} {id}{}\n  {object}\n  {message}\n", label(finding), in_version(finding))
        })
    }

    /// Empty if there are none.
    pub fn findings_to_markdown(&self) -> String {
        let mut table = String::new();
        if !self.findings.is_empty() {
            table += "\n| Severity | Id | Object | Finding |\n|---|---|---|---|\n";
        }
        for finding in &self.findings {
            let _ = writeln!(
                table,
                "| {}{} | `{}` | {} | {} |",
                label(finding),
                in_version(finding),
                finding.id,
                escaped(&finding.object),
                escaped(&finding.message)
            );
        }
        table
    }

    /// How many findings there are of each severity.
    pub fn tally(&self) -> String {
        tally(self, "Nothing blocks")
    }

    pub fn to_markdown(&self, name: &str) -> String {
        let mut page = format!("### {}\n\n**{}**\n", escaped(&title(name, self)), summary(self));
        if !self.dependencies.is_empty() {
            let _ = write!(page, "\n{}", dependency_tree(self, "- "));
        }
        if let Some(subscription) = &self.subscription {
            let indented = document::to_yaml(subscription).replace('\n', "\n    ");
            let _ = write!(page, "\n    {}\n", indented.trim_end());
        }
        page += &self.findings_to_markdown();
        for steps in self.steps.chunk_by(|a, b| a.version == b.version) {
            let _ = writeln!(page, "\n<details><summary>{}</summary>\n", heading(steps));
            for step in shown(steps) {
                let _ = writeln!(page, "- {} {}", step.action, escaped(&step.object.to_string()));
                if !step.changes.is_empty() {
                    let lines: Vec<String> = step.changes.iter().flat_map(change_lines).collect();
                    let _ = writeln!(page, "  ```diff\n  {}\n  ```", lines.join("\n  "));
                }
            }
            page.extend(relabelled(steps).map(|note| format!("- {note}\n")));
            page += "\n</details>\n";
        }
        page
    }
}

fn dependency_tree(preview: &Preview, bullet: &str) -> String {
    let line = |provider: &RequiredOperator| {
        let state = match (&provider.subscription, provider.ready) {
            (None, _) => "to be installed",
            (Some(_), false) => "not ready yet",
            (Some(_), true) => "installed",
        };
        format!(
            "{}{bullet}{} needs {provider} ({state})\n",
            "  ".repeat(provider.depth - 1),
            provider.needed_by
        )
    };
    preview.dependencies.iter().map(line).collect()
}

fn title(name: &str, preview: &Preview) -> String {
    let versions: Vec<String> =
        preview.from.iter().chain(&preview.path).map(ToString::to_string).collect();
    format!(
        "Plan for {name}{}{}",
        if versions.is_empty() { "" } else { ": " },
        versions.join(" → ")
    )
}

fn heading(steps: &[PreviewStep]) -> String {
    steps
        .first()
        .and_then(|step| step.version.as_ref())
        .map_or("Steps".into(), |version| format!("Steps for {version}"))
}

fn shown(steps: &[PreviewStep]) -> impl Iterator<Item = &PreviewStep> {
    steps.iter().filter(|step| !matches!(step.action, Action::Relabel | Action::Wait))
}

fn relabelled(steps: &[PreviewStep]) -> Option<String> {
    let count = steps.iter().filter(|step| step.action == Action::Relabel).count();
    (count > 0).then(|| {
        format!("{} unchanged, apart from oplift's own annotations", text::count(count, "object"))
    })
}

fn change_lines(FieldChange { field, from, to }: &FieldChange) -> impl Iterator<Item = String> {
    let line = move |(sign, value): (char, &Value)| {
        format!(
            "{sign} {}: {}",
            field.to_string().replace('\n', " "),
            text::clip(&value.to_string(), VALUE_BYTES)
        )
    };
    [('-', from), ('+', to)].into_iter().filter(|(_, value)| !value.is_null()).map(line)
}

fn label(finding: &Finding) -> &'static str {
    match finding.severity {
        Severity::Block => "BLOCK",
        _ if finding.accepted => "Accepted",
        Severity::Warn => "Warning",
        Severity::Unchecked => "Unchecked",
    }
}

fn in_version(finding: &Finding) -> String {
    finding.version.as_ref().map(|version| format!(" in {version}")).unwrap_or_default()
}

fn summary(preview: &Preview) -> String {
    tally(preview, if preview.steps.is_empty() { "Nothing to do" } else { "Nothing blocks" })
}

fn tally(preview: &Preview, unblocked: &str) -> String {
    let open = || preview.findings.iter().filter(|finding| !finding.accepted);
    let count = |severity| open().filter(|finding| finding.severity == severity).count();
    let accepted = match preview.findings.len() - open().count() {
        0 => String::new(),
        accepted => format!(", {accepted} accepted"),
    };
    let outcome = match count(Severity::Block) {
        0 => unblocked.into(),
        blocks => format!("Blocked by {}", text::count(blocks, "finding")),
    };
    format!(
        "{outcome}; {}, {} unchecked{accepted}.",
        text::count(count(Severity::Warn), "warning"),
        count(Severity::Unchecked)
    )
}

/// Keeps text from becoming a link, a mention, a tag, a formula or the end of a table cell in Markdown.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' => " ".into(),
        '@' => "@\u{200b}".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '!' | '$' => {
            format!("\\{c}")
        }
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}
