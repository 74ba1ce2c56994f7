//! Runs the exhaustive fault test. By default the test suite runs only a sample of it.

use anyhow::Result;
use testbed::process::Run;
use testbed::{Pods, Program, cargo};

#[derive(clap::Args)]
pub struct Args {
    /// Decides which requests fail, and how
    #[arg(long, default_value = "1")]
    seed: String,
}

pub fn run(Args { seed }: &Args) -> Result<()> {
    Pods::Simulated.prepare()?;
    Program::Helm.path()?;
    cargo::command()
        .env(testbed::TEST_ALL, "1")
        .env("OPLIFT_FAULTS_SEED", seed)
        .args(["test", "--workspace", "--locked", "--test=suite", "--"])
        .args(["--include-ignored", "--nocapture", "cluster::faults::"])
        .run()
}
