//! The time and memory that a process takes, as Linux reports them.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub const PEAK: &str = "VmHWM";
pub const RESIDENT: &str = "VmRSS";
pub const ANONYMOUS: &str = "RssAnon";

pub struct Cost {
    pub time: Duration,
    pub peak_mib: u64,
}

impl Cost {
    /// The median time and the greatest memory of some runs.
    pub fn summarize(mut runs: Vec<Self>) -> Self {
        runs.sort_by_key(|run| run.time);
        let peak_mib = runs.iter().map(|run| run.peak_mib).max().unwrap_or(0);
        Self { time: runs[runs.len() / 2].time, peak_mib }
    }
}

pub fn median<T: Ord + Default>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<T> = values.collect();
    values.sort();
    let middle = values.len() / 2;
    values.into_iter().nth(middle).unwrap_or_default()
}

/// Runs a command that must succeed. Its peak is the last that was seen before it ended.
pub fn command(command: &mut Command) -> Result<Cost> {
    let messages = tempfile::NamedTempFile::new()?;
    command.stdout(Stdio::null()).stderr(messages.as_file().try_clone()?);
    let began = Instant::now();
    let mut child = command.spawn()?;
    let mut peak_mib = 0;
    while child.try_wait()?.is_none() {
        peak_mib = mebibytes(child.id(), PEAK).unwrap_or(peak_mib);
        sleep(Duration::from_millis(2));
    }
    let time = began.elapsed();
    ensure!(child.wait()?.success(), "{command:?} failed:\n{}", fs::read_to_string(messages)?);
    Ok(Cost { time, peak_mib })
}

/// A field of a running process's status, rounded up.
pub fn mebibytes(process: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()?.div_ceil(1024))
}

/// What a running process has used so far.
pub fn cpu_time(process: u32) -> Result<Duration> {
    ticks(fs::read_to_string(format!("/proc/{process}/stat"))?.split(' ').skip(13).take(2))
}

/// What all processes have used so far.
pub fn machine_cpu_time() -> Result<Duration> {
    ticks(fs::read_to_string("/proc/stat")?.split_whitespace().skip(1).take(3))
}

/// Linux counts CPU time in hundredths of a second.
fn ticks<'a>(counts: impl Iterator<Item = &'a str>) -> Result<Duration> {
    Ok(Duration::from_millis(counts.map(str::parse::<u64>).sum::<Result<u64, _>>()? * 10))
}
