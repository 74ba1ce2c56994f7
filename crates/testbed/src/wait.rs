//! Waiting for a condition, with a deadline.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Calls `check` until it gives a value.
///
/// An error also means "not yet", since what is awaited often cannot be read before it exists.
/// If the last attempt failed, its error becomes the cause of the timeout.
pub fn eventually<T>(
    what: &str,
    timeout: Duration,
    mut check: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + timeout;
    let mut pause = FIRST_PAUSE;
    loop {
        let cause = match check() {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => None,
            Err(error) => Some(error),
        };
        if Instant::now() >= deadline {
            let message = format!("gave up after {timeout:?} waiting for {what}");
            return Err(match cause {
                Some(cause) => cause.context(message),
                None => anyhow::Error::msg(message),
            });
        }
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{anyhow, bail};

    use super::*;

    #[test]
    fn keeps_trying_through_errors() {
        let mut answers = [Err(anyhow!("absent")), Ok(None), Ok(Some(7))].into_iter();
        let answer = eventually("seven", Duration::from_mins(1), || answers.next().unwrap());
        assert_eq!(answer.unwrap(), 7);
    }

    #[test]
    fn a_timeout_names_the_condition_and_the_last_error() {
        let error = eventually::<()>("rain", Duration::ZERO, || bail!("no clouds")).unwrap_err();
        assert_eq!(format!("{error:#}"), "gave up after 0ns waiting for rain: no clouds");
    }
}
