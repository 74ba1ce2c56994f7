//! Commands that are compatible with opm, including its flags and aliases.

mod inspect;
mod render;
mod scaffold;

use anyhow::Result;

use super::Global;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print bundles and catalogs as the documents of a file-based catalog
    Render(render::Render),
    /// Check a catalog against opm's rules, and warn about problems that opm does not detect
    Validate(inspect::Validate),
    /// Print the olm.package document that starts a package
    Init(scaffold::Init),
    /// Generate a supporting file for a catalog
    #[command(subcommand)]
    Generate(scaffold::Generate),
    /// Write a catalog to a directory, with one file per package
    Migrate(render::Migrate),
    #[command(flatten)]
    Promoted(Alpha),
    /// The commands that opm has under `alpha`
    #[command(subcommand, hide = true)]
    Alpha(Alpha),
}

#[derive(clap::Subcommand)]
pub enum Alpha {
    /// Turn a basic or semver template into a catalog
    RenderTemplate(render::RenderTemplate),
    /// List a catalog's packages, channels or bundles
    List(inspect::ListArgs),
    /// Draw a catalog's upgrade graphs
    #[command(alias = "render-graph")]
    Graph(inspect::GraphArgs),
}

impl Command {
    pub async fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Render(args) => args.run(global).await,
            Self::Validate(args) => args.run(global).await,
            Self::Init(args) => args.run(),
            Self::Generate(command) => command.run(),
            Self::Migrate(args) => args.run(global).await,
            Self::Promoted(command) | Self::Alpha(command) => match command {
                Alpha::RenderTemplate(args) => args.run(global).await,
                Alpha::List(args) => args.run(global).await,
                Alpha::Graph(args) => args.run(global).await,
            },
        }
    }
}
