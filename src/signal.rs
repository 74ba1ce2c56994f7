//! The signals that ask this process to stop.

/// Ends with the exit code that a shell gives to a process which the signal has ended.
#[cfg(unix)]
pub fn stop() -> std::io::Result<impl Future<Output = i32>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    })
}

#[cfg(not(unix))]
pub fn stop() -> std::io::Result<impl Future<Output = i32>> {
    Ok(async { tokio::signal::ctrl_c().await.map_or(1, |()| 130) })
}
