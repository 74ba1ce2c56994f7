//! Terminal output and prompts. Control characters in text for people are escaped here.

use super::value_parsers;
use std::{
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use oplift_api::text;
use oplift_format::{catalog::output::Format, diagnostic::Diagnostics, document, limits};
use serde::Serialize;
use serde_json::json;
use tabwriter::TabWriter;

/// The choice between text for people and data for programs.
#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print data instead of text
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_parser = value_parsers::format())]
    pub format: Option<Format>,
}

impl Output {
    pub fn print(self, value: &impl Serialize, as_text: impl FnOnce() -> String) -> Result<()> {
        match self.format {
            None => data(&text::printable(&as_text())),
            Some(Format::Json) => data(&Format::Json.write([value])),
            Some(Format::Yaml) => data(&document::to_yaml(value)),
        }
    }
}

/// Prints objects as kubectl reads them: a YAML stream, or a List in JSON.
pub fn objects(format: Format, objects: &[impl Serialize]) -> Result<()> {
    data(&match format {
        Format::Yaml => format.write(objects),
        Format::Json => {
            format.write([json!({"apiVersion": "v1", "kind": "List", "items": objects})])
        }
    })
}

/// Prints unchanged. A closed pipe, as with `head`, is not an error.
pub fn data(text: &str) -> Result<()> {
    bytes(text.as_bytes())
}

pub fn bytes(content: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(content).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(()),
    }
}

pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", text::printable(&line.to_string()));
}

pub fn warn(line: impl Display) {
    say(format_args!("warning: {line}"));
}

/// Aligns rows in columns.
pub fn table(rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> String {
    let mut table = TabWriter::new(Vec::new()).padding(3);
    for row in rows {
        let cell = |cell: &String| text::printable(&cell.replace('\n', " ")).into_owned();
        let cells: Vec<String> = row.as_ref().iter().map(cell).collect();
        let _ = writeln!(table, "{}", cells.join("\t"));
    }
    let aligned = table.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

pub fn headed_table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table([head.map(String::from)].into_iter().chain(rows))
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Goes on only after an answer of yes.
pub fn confirm(question: &str) -> Result<()> {
    let _ = write!(io::stderr(), "{} [y/N] ", text::printable(question));
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).context("cannot read the answer")? == 0 {
        say("");
        bail!("cannot prompt: stdin is closed, so nothing was changed. Pass --yes.");
    }
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}

/// For a change that a script may make unasked.
pub fn confirm_on_terminal(question: &str) -> Result<()> {
    if io::stdin().is_terminal() { confirm(question) } else { Ok(()) }
}

/// Reads a file, or standard input for `-`.
pub fn read_input(path: &Path) -> Result<Vec<u8>> {
    read_up_to(path, limits::BUNDLE.unpacked_bytes)
}

pub fn read_up_to(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let read = if path == "-" {
        io::stdin().take(limit + 1).read_to_end(&mut content)
    } else {
        std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut content))
    };
    read.with_context(|| format!("cannot read {}", input_name(path)))?;
    ensure!(
        content.len() as u64 <= limit,
        "{} is over the limit of {}",
        input_name(path),
        limits::in_mib(limit)
    );
    Ok(content)
}

pub fn input_name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// Prints every problem, and fails if one is an error.
pub fn report_diagnostics(subject: impl Display, diagnostics: &Diagnostics) -> Result<()> {
    diagnostics.warnings.iter().for_each(warn);
    diagnostics.errors.iter().for_each(|error| say(format_args!("error: {error}")));
    ensure!(
        diagnostics.errors.is_empty(),
        "{subject} is not valid: it has {}",
        text::count(diagnostics.errors.len(), "error")
    );
    Ok(())
}
