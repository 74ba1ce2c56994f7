//! A release: each machine builds the part for its own platform, and one of them assembles the parts.

mod assemble;
mod installers;
mod part;
mod sbom;

use std::path::PathBuf;

use anyhow::{Result, ensure};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// The repository for the controller's image, such as ghcr.io/you/oplift. Its tag is the version
    #[arg(long, value_name = "REPOSITORY")]
    image: String,
    /// The project's page on GitHub, below whose releases the archives will be
    #[arg(long, value_name = "URL")]
    homepage: String,
    /// The Git tag that is being released. It has to be that of the version
    #[arg(long)]
    tag: Option<String>,
    /// Do only this step
    #[arg(long, value_name = "STEP")]
    only: Option<Step>,
    /// Where to write `parts/` and `release/`
    #[arg(long, value_name = "DIR", default_value = "target/dist-files")]
    out: PathBuf,
    /// Reach the registry without TLS
    #[arg(long)]
    plain_http: bool,
    /// The Cargo profile to build with
    #[arg(long, default_value = "dist")]
    profile: String,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Step {
    /// Build this machine's part
    Build,
    /// Push the image, and write the release from all parts
    Assemble,
}

/// By Go's names, which images and krew use.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Platform {
    os: &'static str,
    arch: &'static str,
}

const PLATFORMS: [Platform; 4] = [
    Platform { os: "darwin", arch: "amd64" },
    Platform { os: "darwin", arch: "arm64" },
    Platform { os: "linux", arch: "amd64" },
    Platform { os: "linux", arch: "arm64" },
];

pub fn run(args: &Args) -> Result<()> {
    let expected = format!("v{VERSION}");
    ensure!(
        args.tag.as_ref().is_none_or(|tag| *tag == expected),
        "the workspace has the version {VERSION}; tag it {expected}, or change the version"
    );
    if args.only != Some(Step::Assemble) {
        part::build(args)?;
    }
    if args.only != Some(Step::Build) {
        assemble::run(args)?;
    }
    Ok(())
}

impl Args {
    fn tagged_image(&self) -> String {
        format!("{}:{VERSION}", self.image)
    }

    fn part(&self, platform: Platform) -> PathBuf {
        self.out.join(format!("parts/{}-{}", platform.os, platform.arch))
    }
}

impl Platform {
    const HOST: Self = Self { os: testbed::GO_OS, arch: testbed::GO_ARCH };

    fn archive(self) -> String {
        format!("oplift-{VERSION}-{}-{}.tar.gz", self.os, self.arch)
    }
}
