//! Removes a command's scratch CRDs however it ends, and shows the progress of a long check.

use std::{process, time::Duration};

use anyhow::Result;
use oplift_api::text;
use tokio::time::{sleep, timeout};

use super::console;
use crate::{
    engine::check::{progress, scratch},
    signal,
};

/// After this, the next check removes them.
const LONGEST_CLEANUP: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn with_cleanup(command: impl Future<Output = Result<()>>) -> Result<()> {
    // These are tasks of their own, since the command may block its thread at a prompt.
    let stopped = signal::stop()?;
    tokio::spawn(async move {
        let code = stopped.await;
        let _ending = timeout(LONGEST_CLEANUP, scratch::delete_own()).await;
        process::exit(code);
    });
    let progress = tokio::spawn(show_progress());
    let outcome = command.await;
    progress.abort();
    let _ = timeout(LONGEST_CLEANUP, scratch::delete_own()).await;
    outcome
}

async fn show_progress() {
    let mut shown = 0;
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let checked = progress::resources();
        if checked > shown {
            console::say(format_args!(
                "Checked {} so far",
                text::count(checked, "stored resource")
            ));
        }
        shown = checked;
    }
}
