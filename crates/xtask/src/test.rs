//! Runs every test. Those that need cluster programs are `#[ignore]`d for plain `cargo test`.

use anyhow::Result;
use testbed::process::Run;
use testbed::{Pods, Program, cargo};

#[derive(clap::Args)]
pub struct Args {
    /// For the test harness: part of a test's name, --nocapture and so on
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    args: Vec<String>,
}

pub fn run(Args { args }: &Args) -> Result<()> {
    // Fetching first keeps downloads out of the tests' time limits.
    Pods::Simulated.prepare()?;
    Pods::best_available();
    Program::Helm.path()?;
    Program::Skopeo.path()?;
    Program::Cosign.path()?;
    // Cluster tests spend much of their time waiting.
    let threads = std::thread::available_parallelism()?.saturating_add(1).to_string();
    cargo::command()
        .env("RUST_TEST_THREADS", std::env::var("RUST_TEST_THREADS").unwrap_or(threads))
        .args(["test", "--workspace", "--locked", "--", "--include-ignored"])
        .args(args)
        .run()?;
    if args.is_empty() {
        crate::conformance::run_sample()?;
    }
    Ok(())
}
