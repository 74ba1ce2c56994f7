//! Keeps the demo's cluster running after the command has returned to the shell.
//!
//! A cluster dies with the process that started it. So `--keep` performs the demo in a second
//! process, the daemon, and only relays its output. The daemon then waits on a socket for `--stop`.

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

use super::env::DemoEnv;

/// The daemon's last line of output.
const FINISHED: &str = "\0finished";

/// Starts a daemon with this process's arguments, and relays its output until the demo is over.
pub fn launch() -> Result<()> {
    let (output, writer) = io::pipe()?;
    let mut daemon = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .arg("--daemon")
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let mut daemon_stdin = daemon.stdin.take().context("the daemon has no stdin")?;
    for line in BufReader::new(output).lines() {
        match line?.as_str() {
            FINISHED => return Ok(writeln!(daemon_stdin, "stay")?),
            line => println!("{line}"),
        }
    }
    bail!("the demo ended with {}; nothing is kept", daemon.wait()?)
}

/// Runs the demo and keeps its environment until [`stop`] connects.
pub fn serve(perform: impl FnOnce() -> Result<DemoEnv>) -> Result<()> {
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
    let demo = perform()?;
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    println!(
        "
The cluster is still up, with the example catalog in it. To use it from this shell:

    source {}
    oplift install catalog/charts/cache-1.0.0

To remove it: cargo xtask demo --stop
{FINISHED}",
        quote(&demo.environment)
    );

    // A caller that says nothing only wanted to know whether a cluster is kept.
    let caller = listener
        .incoming()
        .flatten()
        .find(|caller| BufReader::new(caller).lines().next().is_some());
    drop(demo);
    fs::remove_file(socket)?;
    drop(caller);
    Ok(())
}

/// Asks the daemon to remove its cluster, and waits until it hangs up, having done so.
pub fn stop() -> Result<()> {
    let Ok(mut daemon) = UnixStream::connect(socket()?) else {
        println!("No demo cluster is running.");
        return Ok(());
    };
    daemon.write_all(b"stop\n")?;
    io::read_to_string(daemon)?;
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
