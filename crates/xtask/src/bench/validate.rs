//! Measures `validate`, with no cluster beside it.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::large::{self, Generator};
use super::measure::{self, Cost};

const RUNS: usize = 7;

pub(super) fn run(binary: &Path) -> Result<()> {
    let measure = |label: &str, root: &Path| -> Result<()> {
        let once = |_| measure::command(Command::new(binary).arg("validate").arg(root));
        let Cost { time, peak_mib } = Cost::summarize((0..RUNS).map(once).collect::<Result<_>>()?);
        println!("| {label} | {:.2} | {peak_mib} |", time.as_secs_f64());
        Ok(())
    };
    let generator = Generator::from_corpus(binary)?;
    let directory = tempfile::tempdir()?;
    println!("| Catalog | `validate`, s | Peak memory, MiB |\n|---|--:|--:|");
    measure("The corpus's, in YAML", &large::corpus().join("catalog"))?;
    for shape in large::SHAPES {
        let catalog = generator.write(directory.path(), shape)?;
        measure(&catalog.label, &catalog.root)?;
    }
    Ok(())
}
