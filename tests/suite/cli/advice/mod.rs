//! Provokes the advice of commands that need no cluster, follows it, and expects success.

mod bundles;
mod catalogs;
mod converting;
mod registries;

use crate::support::{CliEnv, TestEnv, assert_mentions};

/// Expects the command to fail with this advice, and returns the whole message.
#[track_caller]
fn told(env: &CliEnv, line: &str, advice: &str) -> String {
    let run = env.oplift(line);
    assert_ne!(run.code, Some(0), "`{line}` needs no advice");
    let message = run.stdout + &run.stderr;
    assert_mentions(&message, &[advice]);
    message
}

/// The command fails with this advice, and succeeds after `remedy`.
#[track_caller]
fn follow(env: &CliEnv, line: &str, advice: &str, remedy: impl FnOnce()) {
    told(env, line, advice);
    remedy();
    env.oplift(line).ok();
}

/// Each row is a command and its advice. `[wrong|right]` marks what the advice changes in it.
#[track_caller]
fn follow_arguments(env: &CliEnv, rows: &[(&str, &str)]) {
    for (line, advice) in rows {
        let (before, rest) = line.split_once('[').unwrap();
        let (choices, after) = rest.split_once(']').unwrap();
        let (wrong, right) = choices.split_once('|').unwrap();
        told(env, &format!("{before}{wrong}{after}"), advice);
        env.oplift(&format!("{before}{right}{after}")).ok();
    }
}

/// The arguments of the first `oplift` command that the message quotes.
#[track_caller]
fn advised_command(message: &str) -> &str {
    testbed::advice::commands(message).find_map(|it| it.strip_prefix("oplift ")).unwrap()
}

#[track_caller]
fn replace(env: &CliEnv, file: &str, from: &str, to: &str) {
    let text = env.read(file);
    assert_mentions(&text, &[from]);
    env.write(file, text.replace(from, to));
}

fn remove(env: &CliEnv, file: &str) {
    std::fs::remove_file(env.dir().join(file)).unwrap();
}
