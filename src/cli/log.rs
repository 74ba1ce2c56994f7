//! The log, on standard error. `OPLIFT_LOG` says what goes into it.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

use super::console;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    pub fn start(self, usual_filter: &str) -> Self {
        let filter =
            EnvFilter::try_from_env("OPLIFT_LOG").unwrap_or_else(|_| EnvFilter::new(usual_filter));
        let log = tracing_subscriber::fmt().with_target(false).with_writer(stderr);
        match self {
            Self::Text => log.with_env_filter(filter).with_ansi(stderr().is_terminal()).init(),
            Self::Json => {
                // No filter may hide why the process ended.
                let fatal_errors = "oplift::cli::log=error".parse().unwrap_or_default();
                log.with_env_filter(filter.add_directive(fatal_errors))
                    .json()
                    .flatten_event(true)
                    .with_span_list(false)
                    .init();
                std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            }
        }
        self
    }

    /// Says why the command failed.
    pub fn fatal(self, error: &anyhow::Error) {
        match self {
            Self::Text => console::say(format_args!("error: {error:#}")),
            Self::Json => tracing::error!("{error:#}"),
        }
    }
}
