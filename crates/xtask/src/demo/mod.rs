//! The narrated demo: an operator's whole life on a throwaway cluster.

mod daemon;
mod env;
mod narrator;
mod steps;

use anyhow::Result;
use testbed::Pods;

use env::DemoEnv;

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    /// Leave the cluster running afterwards, to play with
    #[arg(long)]
    keep: bool,
    /// Simulate pods even where they could be real
    #[arg(long)]
    simulate: bool,
    /// Remove the cluster that --keep left
    #[arg(long, exclusive = true)]
    stop: bool,
    /// Be the background process that --keep starts
    #[arg(long, hide = true, requires = "keep")]
    daemon: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.stop {
        daemon::stop()
    } else if args.daemon {
        daemon::serve(|| perform(args))
    } else if args.keep {
        daemon::launch()
    } else {
        drop(perform(args)?);
        println!("\nThe cluster is gone. To play with one, run `cargo xtask demo --keep`.");
        Ok(())
    }
}

fn perform(args: &Args) -> Result<DemoEnv> {
    let pods = if args.simulate { Pods::Simulated } else { Pods::best_available() };
    let demo = DemoEnv::start(pods)?;
    steps::run(&demo)?;
    demo.cluster.check_planned_writes(0)?;
    Ok(demo)
}
