//! Errors and warnings about files, each with its location.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

/// A file, and a line in it where one is known.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[error("{location}: {message}")]
pub struct Diagnostic {
    #[serde(flatten)]
    pub location: Location,
    pub message: String,
}

/// Everything that a validation found.
#[derive(Debug, Default)]
pub struct Diagnostics {
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

impl Location {
    pub fn file(file: impl Into<String>) -> Self {
        Self { file: file.into(), line: None }
    }

    pub fn line(file: impl Into<String>, line: usize) -> Self {
        Self { file: file.into(), line: Some(line) }
    }

    pub fn diagnostic(&self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic { location: self.clone(), message: message.to_string() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(error: Diagnostic) -> Self {
        Self { errors: vec![error], warnings: Vec::new() }
    }
}

impl Diagnostics {
    /// The JSON report: opm's `passed` and `error` fields, plus each diagnostic with its location.
    pub fn as_data(&self) -> Value {
        let mut data = json!({"passed": self.errors.is_empty(), "errors": self.errors, "warnings": self.warnings});
        if !self.errors.is_empty() {
            let lines: Vec<String> = self.errors.iter().map(ToString::to_string).collect();
            data["error"] = json!({"message": lines.join("\n")});
        }
        data
    }

    pub fn error(&mut self, location: &Location, message: impl fmt::Display) {
        self.errors.push(location.diagnostic(message));
    }

    pub fn warn(&mut self, location: &Location, message: impl fmt::Display) {
        self.warnings.push(location.diagnostic(message));
    }
}
