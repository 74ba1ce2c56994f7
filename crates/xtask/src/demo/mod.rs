//! The narrated demo: an operator's whole life on a throwaway cluster.

mod keeper;
mod narrator;
mod stage;
mod story;

use anyhow::Result;
use testbed::Pods;

use stage::Stage;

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
    keeper: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.stop {
        keeper::stop()
    } else if args.keeper {
        keeper::serve(|| perform(args))
    } else if args.keep {
        keeper::launch()
    } else {
        drop(perform(args)?);
        println!("\nThe cluster is gone. To play with one, run `cargo xtask demo --keep`.");
        Ok(())
    }
}

fn perform(args: &Args) -> Result<Stage> {
    let pods = if args.simulate { Pods::Simulated } else { Pods::best_available() };
    let stage = Stage::set(pods)?;
    story::tell(&stage)?;
    Ok(stage)
}
