//! Builds and pushes the controller's image, as `deploy/Containerfile` would.

use std::process::Command;

use anyhow::{Context, Result};
use testbed::image::Image;
use testbed::{Program, cargo};

#[derive(clap::Args)]
pub struct Args {
    /// Where to push it, such as ghcr.io/you/oplift:0.1.0
    #[arg(value_name = "REF")]
    reference: String,
    /// Reach the registry without TLS
    #[arg(long)]
    plain_http: bool,
    /// The Cargo profile to build with
    #[arg(long, default_value = "dist")]
    profile: String,
}

pub fn run(args: &Args) -> Result<()> {
    // This crane runs in the user's own environment, to have their registry credentials.
    let crane_path = Program::Crane.path()?;
    let mut crane = Command::new(&crane_path);
    crane.args(args.plain_http.then_some("--insecure"));

    let binary = cargo::build_static("oplift", &args.profile, &[])?;
    let image = Image::from_binary(&binary)?.with_ca_roots()?.with_helm()?;
    let pinned = image.push(crane, &args.reference).with_context(|| {
        format!(
            "cannot push {}; if the registry needs credentials, use `docker login` or `{} auth login`",
            args.reference,
            crane_path.display()
        )
    })?;
    println!("{pinned}");
    eprintln!("To run it: oplift setup --image {pinned}");
    Ok(())
}
