//! Helm's flags for values.

use std::path::PathBuf;

use anyhow::{Context, Result};
use oplift_format::{
    chart::{InvalidValues, Typing, Values},
    document,
};

use crate::cli::console;

#[derive(clap::Args)]
pub struct ValueFlags {
    /// A file of values; `-` for standard input; repeat it for several
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    values: Vec<PathBuf>,

    /// Values, as `helm --set` takes them
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// The same, as strings
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,

    /// The same, as JSON
    #[arg(long, value_name = "KEY=JSON")]
    set_json: Vec<String>,

    /// One string, which may hold commas
    #[arg(long, value_name = "KEY=VALUE")]
    set_literal: Vec<String>,

    /// One string, from a file
    #[arg(long, value_name = "KEY=FILE")]
    set_file: Vec<String>,
}

impl ValueFlags {
    pub fn are_given(&self) -> bool {
        let expressions =
            [&self.set, &self.set_string, &self.set_json, &self.set_literal, &self.set_file];
        !self.values.is_empty() || expressions.iter().any(|it| !it.is_empty())
    }

    pub fn read(&self) -> Result<Values> {
        self.read_with(Values::parse)
    }

    /// In Helm's order, whatever the order on the command line. `parse` reads a file.
    pub fn read_with(&self, parse: fn(&[u8]) -> Result<Values, InvalidValues>) -> Result<Values> {
        let mut values = Values::default();
        for path in &self.values {
            values.merge(
                parse(&console::read_input(path)?).with_context(|| console::input_name(path))?,
            );
        }
        for (option, expressions, typing) in [
            ("--set-json", &self.set_json, Typing::Json),
            ("--set", &self.set, Typing::Inferred),
            ("--set-string", &self.set_string, Typing::String),
            ("--set-file", &self.file_expressions()?, Typing::Literal),
            ("--set-literal", &self.set_literal, Typing::Literal),
        ] {
            for expression in expressions {
                values.set(expression, typing).context(option)?;
            }
        }
        Ok(values)
    }

    fn file_expressions(&self) -> Result<Vec<String>> {
        let with_content = |expression: &String| {
            let (key, path) = expression.split_once('=').context("--set-file takes KEY=FILE")?;
            let content = console::read_input(path.as_ref())?;
            Ok(format!("{key}={}", document::decode(&content).with_context(|| path.to_owned())?))
        };
        self.set_file.iter().map(with_content).collect()
    }
}
