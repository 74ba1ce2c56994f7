//! The options that say which findings fail a command.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use oplift_api::{Finding, Severity};
use oplift_core::checks::gate::Gate;
use oplift_format::document;

use super::{console, value_parsers};

#[derive(clap::Args)]
pub struct GateArgs {
    /// The mildest severity that gives the exit code 1
    #[arg(long, value_name = "SEVERITY", default_value = "block", value_parser = value_parsers::severity())]
    fail_on: Severity,

    /// The id of a finding that is not to fail the command; repeat it for several
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    accept: Vec<String>,

    /// A file of such ids, where # starts a comment; repeat it for several
    #[arg(long, value_name = "FILE")]
    accept_file: Vec<PathBuf>,
}

impl GateArgs {
    pub fn read(&self) -> Result<Gate> {
        let mut accepted = self.accept.clone();
        for path in &self.accept_file {
            let content = console::read_input(path)?;
            accepted.extend(ids(
                &document::decode(&content).with_context(|| console::input_name(path))?
            ));
        }
        Ok(Gate { fail_on: self.fail_on, accepted })
    }
}

/// Fails if the gate does not let these findings pass. A survey is about no one change.
pub fn ensure_passed(gate: &Gate, findings: &[Finding], is_survey: bool) -> Result<()> {
    let unused: Vec<_> =
        gate.accepted.iter().filter(|id| findings.iter().all(|it| it.id != **id)).collect();
    if !unused.is_empty() && gate.failure(findings).is_some() {
        console::warn(format_args!(
            "no finding has the accepted id {}",
            oplift_api::text::some_of(unused)
        ));
    }
    match gate.failure(findings) {
        None => Ok(()),
        Some(Severity::Block) if is_survey => {
            bail!("the survey is complete, and has findings that block an upgrade")
        }
        Some(Severity::Block) => bail!("the change is blocked"),
        Some(Severity::Unchecked) => bail!("not everything was checked, which --fail-on rules out"),
        Some(Severity::Warn) => bail!("there are warnings, which --fail-on rules out"),
    }
}

/// An id has none of the punctuation of a list in YAML or JSON, so such a list reads the same.
fn ids(text: &str) -> Vec<String> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '-'));
    words.filter(|word| word.contains(char::is_alphanumeric)).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_are_read_from_lines_and_lists_but_not_from_comments() {
        for text in ["a-1 # b-2\r\n\r\nc-3\r\n", "---\n- a-1\n# - b-2\n- 'c-3'", r#"["a-1","c-3"]"#]
        {
            assert_eq!(super::ids(text), ["a-1", "c-3"], "{text}");
        }
    }
}
