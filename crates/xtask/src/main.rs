//! `cargo xtask`: oplift's demo and development tasks.

mod bench;
mod conformance;
mod demo;
mod dist;
mod faults;
mod field_reference;
mod generate;
mod image;
mod layers;
mod test;

use std::process::ExitCode;

use clap::Parser;

/// oplift's demo and development tasks
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Take an operator through its whole life on a throwaway cluster
    Demo(demo::Args),
    /// Run the tests, including those that need a cluster
    Test(test::Args),
    /// Install and uninstall the public corpus of operators on a throwaway cluster
    Conformance(conformance::Args),
    /// Stop the controller after every write, and make its requests fail
    Faults(faults::Args),
    /// Measure time, requests and memory
    Bench(bench::Args),
    /// Build the controller's image and push it, without a container engine
    Image(image::Args),
    /// Make a release's archives, image, manifests, checksums and SBOM
    Dist(dist::Args),
    /// Write the CRDs, also those of the chart, and the field and command references from the code
    Generate(generate::Args),
    /// Check that the logic crates depend on no I/O crate, modules form no cycle, and type names are unique
    Layers,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(args) => demo::run(&args),
        Task::Test(args) => test::run(&args),
        Task::Conformance(args) => conformance::run(&args),
        Task::Faults(args) => faults::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Image(args) => image::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::Layers => layers::run(),
        Task::Generate(args) => generate::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
