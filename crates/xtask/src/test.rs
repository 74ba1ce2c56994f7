//! Runs the tests. Those that need cluster programs are `#[ignore]`d for plain `cargo test`.

use anyhow::Result;
use testbed::process::Run;
use testbed::{Pods, Program, cargo};

#[derive(clap::Args)]
pub struct Args {
    /// Also run the long sweeps: every corpus bundle and series, every crash point, and the
    /// conformance sample
    #[arg(long)]
    all: bool,
    /// For the test harness: part of a test's name, --nocapture and so on
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    args: Vec<String>,
}

pub fn run(Args { all, args }: &Args) -> Result<()> {
    // Fetching first keeps downloads out of the tests' time limits.
    Pods::Simulated.prepare()?;
    Pods::best_available();
    Program::Helm.path()?;
    Program::Skopeo.path()?;
    Program::Cosign.path()?;
    // Cluster tests spend much of their time waiting.
    let threads = std::thread::available_parallelism()?.saturating_add(2).to_string();
    let mut test = cargo::command();
    if *all {
        test.env(testbed::TEST_ALL, "1");
    }
    // With every core busy, a Go program's idle threads only spin.
    test.env("GOMAXPROCS", "1")
        .env("RUST_TEST_THREADS", std::env::var("RUST_TEST_THREADS").unwrap_or(threads))
        .args(["test", "--workspace", "--locked", "--no-fail-fast", "--", "--include-ignored"])
        .args(args)
        .run()?;
    if args.is_empty() && (*all || testbed::run_long_test("the conformance sample")) {
        crate::conformance::run_sample()?;
    }
    Ok(())
}
