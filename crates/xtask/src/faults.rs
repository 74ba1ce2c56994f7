//! Runs the exhaustive fault test. By default the test suite runs only a sample of it.

use anyhow::Result;
use testbed::process::Run;
use testbed::{Pods, Program, cargo};

#[derive(clap::Args)]
pub struct Args {
    /// Which one. Without it, all are run
    #[arg(value_parser = ["lifecycle", "data", "tenants", "dependencies", "hooks", "olm_api"])]
    scenario: Option<String>,
    /// Try only a few crash points and faults
    #[arg(long)]
    sample: bool,
    /// Decides which requests fail, and how
    #[arg(long, default_value = "1")]
    seed: String,
}

pub fn run(Args { scenario, sample, seed }: &Args) -> Result<()> {
    Pods::Simulated.prepare()?;
    Program::Helm.path()?;
    let mut command = cargo::command();
    if !sample {
        command.env(testbed::TEST_ALL, "1");
    }
    command
        .env("OPLIFT_FAULTS_SEED", seed)
        .args(["test", "--workspace", "--locked", "--test=suite", "--"])
        .args(["--include-ignored", "--nocapture"])
        .arg(format!("cluster::faults::{}", scenario.as_deref().unwrap_or_default()))
        .run()
}
