//! The command line. Data goes to standard output, and everything else to standard error.

mod adopt;
mod audit;
mod backup;
mod browse;
mod build;
mod bundle;
mod catalog;
mod chart;
mod check;
mod console;
mod contexts;
mod controller;
mod controller_state;
mod convert;
mod edit;
mod eject;
mod exit;
mod follow;
mod gate;
mod history;
mod install;
mod interrupt;
mod later_hops;
mod log;
mod manifest_files;
mod manifests;
mod memory;
mod mirror;
mod opm;
mod options;
mod plan;
mod prerequisites;
mod preview;
mod reference;
mod report;
mod restore;
mod setup;
mod source;
mod status;
mod uninstall;
mod upgrade;
mod upgrade_crds;
mod value_parsers;

use std::{num::NonZero, panic, process::ExitCode, thread};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};
use oplift_format::limits;

use self::options::Global;

/// Installs, upgrades and removes Kubernetes operators
#[derive(Parser)]
#[command(name = "oplift", version, disable_help_subcommand = true)]
#[command(
    after_help = "Exit codes: 0 done; 1 invalid, blocked or refused; 2 usage; 3 cluster or registry unreachable; 130 or 143 stopped by SIGINT or SIGTERM.\nOPLIFT_LOG=oplift=debug shows more of what happens."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Show what an upgrade by Helm, Flux, Argo CD, OLM or kubectl would do, with nothing installed
    Check(Box<check::Args>),
    /// Check and apply only the CRDs of such an upgrade, and migrate their storage
    UpgradeCrds(Box<upgrade_crds::Args>),
    /// Install, upgrade or remove oplift itself
    Setup(setup::Args),
    /// Subscribe to a package or a Helm chart, and follow its install
    Install(install::Args),
    /// Take over an operator that Helm, OLM or kubectl installed
    Adopt(Box<adopt::Args>),
    /// Hand a chart back to Helm, and leave the operator running
    Eject(eject::Args),
    /// Upgrade an operator, and follow its progress
    Upgrade(upgrade::UpgradeArgs),
    /// Approve an upgrade that waits for it, and follow it
    Approve(upgrade::ApproveArgs),
    /// Go back to the previous version, and pin it
    Rollback(upgrade::RollbackArgs),
    /// Show what an install, an upgrade or an edit would do, as checked by the API server
    Plan(plan::Args),
    /// Remove an operator in order: resources, webhooks, workloads, CRDs
    Uninstall(uninstall::Args),
    /// Show what is installed, and what is available
    Status(status::Args),
    /// Show a Subscription's recent installs and upgrades
    History(history::HistoryArgs),
    /// List or print the objects that were saved before they were changed or deleted
    Backups(history::BackupsArgs),
    /// Put saved objects back, with their status and their owners
    Restore(restore::Args),
    /// Show what an operator can do, before or after it is installed
    Audit(audit::Args),
    /// Turn the manifests of OLM, Flux or Argo CD into oplift's, naming what cannot be carried over
    Convert(convert::Args),
    /// Find packages in the cluster's catalogs
    Search(browse::SearchArgs),
    /// Show a package's channels and versions
    Info(browse::InfoArgs),
    /// Build, check, publish and fetch bundles
    #[command(subcommand)]
    Bundle(bundle::Command),
    /// Maintain, publish and mirror a file-based catalog
    #[command(subcommand)]
    Catalog(catalog::Command),
    #[command(flatten)]
    Opm(opm::Command),
    /// Run the controllers, in a pod or against a kubeconfig
    Controller(controller::Args),
    /// Print oplift's own CRDs
    Crds(controller::Crds),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the command reference as Markdown
    #[command(hide = true)]
    Reference,
}

/// Each reserves address space for a large stack, and more would only wait for the network.
const MAX_WORKERS: usize = 8;

/// Runs the `oplift` command with this process's arguments.
pub fn main() -> ExitCode {
    // The main thread's stack is too small for deeply nested objects.
    let thread = thread::Builder::new().stack_size(limits::STACK_BYTES).spawn(parse_and_run);
    thread.expect("a thread can be started").join().unwrap_or_else(|it| panic::resume_unwind(it))
}

fn parse_and_run() -> ExitCode {
    let cli = Cli::parse();
    if cli.global.has_several_contexts()
        && !matches!(cli.command, Command::Check(_) | Command::Plan(_) | Command::Status(_))
    {
        let message = "only `status`, `plan` and `check` take several contexts; give one --context";
        Cli::command().error(ErrorKind::ArgumentConflict, message).exit();
    }
    if cli.global.names_a_context()
        && matches!(&cli.command, Command::Check(args) if args.needs_no_cluster())
    {
        let message = "--from compares two releases without a cluster; leave out --context and --all-contexts";
        Cli::command().error(ErrorKind::ArgumentConflict, message).exit();
    }
    let log = match &cli.command {
        Command::Controller(args) => args.log_format.start("error,oplift=info"),
        _ => log::LogFormat::Text.start("off"),
    };
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .on_thread_park(memory::release_unused)
        .enable_all()
        .worker_threads(thread::available_parallelism().map_or(1, NonZero::get).min(MAX_WORKERS))
        .thread_stack_size(limits::STACK_BYTES)
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(Box::pin(run(cli)));
            // A credential helper or a large unpack must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log.fatal(&error);
            exit::code(&error)
        }
    }
}

async fn run(Cli { command, global }: Cli) -> Result<()> {
    // The controller has its own way to stop.
    let is_controller = matches!(command, Command::Controller(_));
    let run = Box::pin(run_command(command, global));
    if is_controller { run.await } else { interrupt::with_cleanup(run).await }
}

async fn run_command(command: Command, global: Global) -> Result<()> {
    match command {
        Command::Check(args) => Box::pin(args.run(&global)).await,
        Command::UpgradeCrds(args) => Box::pin(args.run(&global)).await,
        Command::Setup(args) => Box::pin(args.run(&global)).await,
        Command::Install(args) => Box::pin(args.run(&global)).await,
        Command::Adopt(args) => Box::pin(args.run(&global)).await,
        Command::Eject(args) => Box::pin(args.run(&global)).await,
        Command::Upgrade(args) => Box::pin(args.run(&global)).await,
        Command::Approve(args) => Box::pin(args.run(&global)).await,
        Command::Rollback(args) => Box::pin(args.run(&global)).await,
        Command::Plan(args) => Box::pin(args.run(&global)).await,
        Command::History(args) => args.run(&global).await,
        Command::Backups(args) => args.run(&global).await,
        Command::Restore(args) => Box::pin(args.run(&global)).await,
        Command::Uninstall(args) => Box::pin(args.run(&global)).await,
        Command::Status(args) => args.run(&global).await,
        Command::Audit(args) => Box::pin(args.run(&global)).await,
        Command::Convert(args) => args.run(&global),
        Command::Search(args) => args.run(&global).await,
        Command::Info(args) => args.run(&global).await,
        Command::Bundle(command) => command.run(&global).await,
        Command::Catalog(command) => command.run(&global).await,
        Command::Opm(command) => command.run(&global).await,
        Command::Controller(args) => args.run(&global).await,
        Command::Crds(args) => args.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "oplift", &mut script);
            console::data(&String::from_utf8_lossy(&script))
        }
        Command::Reference => console::data(&reference::markdown(&Cli::command())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
