//! Keeps the demo's cluster running after the command has returned to the shell.
//!
//! A cluster dies with the process that started it. So `--keep` performs the demo in a second
//! process, the keeper, and only relays its output. The keeper then waits on a socket for `--stop`.

use std::env;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use testbed::process::quote;

use super::stage::Stage;

/// The keeper's last line of output.
const FINISHED: &str = "\0finished";

/// Starts a keeper with this process's arguments, and relays its output until the demo is over.
pub fn launch() -> Result<()> {
    let (output, writer) = io::pipe()?;
    let mut keeper = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .arg("--keeper")
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let mut leash = keeper.stdin.take().context("the keeper has no stdin")?;
    for line in BufReader::new(output).lines() {
        match line?.as_str() {
            FINISHED => return Ok(writeln!(leash, "stay")?),
            line => println!("{line}"),
        }
    }
    bail!("the demo ended with {}; nothing is kept", keeper.wait()?)
}

/// Performs the demo and holds its stage until [`stop`] calls.
pub fn serve(perform: impl FnOnce() -> Result<Stage>) -> Result<()> {
    // If the launcher is interrupted before it says to stay, nobody wants this cluster.
    thread::spawn(|| {
        if io::stdin().lines().next().is_none() {
            process::exit(1);
        }
    });

    let socket = socket()?;
    ensure!(
        !is_kept()?,
        "an earlier demo's cluster is still up; remove it with `cargo xtask demo --stop`"
    );
    let stage = perform()?;
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    println!(
        "
The cluster is still up, with the example catalog in it. To use it from this shell:

    source {}
    oplift install cache

To remove it: cargo xtask demo --stop
{FINISHED}",
        quote(&stage.environment)
    );

    // A caller that says nothing only wanted to know whether a cluster is kept.
    let caller = listener
        .incoming()
        .flatten()
        .find(|caller| BufReader::new(caller).lines().next().is_some());
    drop(stage);
    fs::remove_file(socket)?;
    drop(caller);
    Ok(())
}

/// Asks the keeper to remove its cluster, and waits until it hangs up, having done so.
pub fn stop() -> Result<()> {
    let Ok(mut keeper) = UnixStream::connect(socket()?) else {
        println!("No demo cluster is running.");
        return Ok(());
    };
    keeper.write_all(b"stop\n")?;
    io::read_to_string(keeper)?;
    println!("The cluster is gone. Open a new shell to have your own kubectl back.");
    Ok(())
}

fn is_kept() -> Result<bool> {
    Ok(UnixStream::connect(socket()?).is_ok())
}

fn socket() -> Result<PathBuf> {
    let dir = testbed::cache_dir()?;
    fs::create_dir_all(&dir)?;
    Ok(dir.join("demo.sock"))
}
