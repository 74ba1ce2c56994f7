//! An operator of `Cache` resources, with the two things that make an operator hard to remove:
//! a finalizer that only it can complete, and a webhook that blocks writes while it is away.
//!
//! Its charts are in `catalog/charts`, and its bundles in `catalog/cache`.

mod cache;
mod check;
mod controller;
mod conversion;
mod info;
mod tls;
mod webhook;

use std::env;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{HeaderValue, Uri, header};
use axum::middleware::map_response;
use axum::response::Response;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::tls::TlsListener;

const WEBHOOK_ADDRESS: &str = "0.0.0.0:9443";
/// Where lifecycle managers mount an operator's serving certificate.
const CERTIFICATE_DIR: &str = "/tmp/k8s-webhook-server/serving-certs";
/// A Service goes on sending calls to a pod that is told to stop, and for longer on a busy machine.
/// So the pod exits only after this long without a call.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

static STOPPING: AtomicBool = AtomicBool::new(false);
static CALLED: Notify = Notify::const_new();

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster; run this in a pod")?;
    if env::args().nth(1).as_deref() == Some("check") {
        return check::run(client).await;
    }

    // A container's first process ignores SIGTERM unless it asks for it.
    let mut terminate = signal(SignalKind::terminate())?;

    let listener = TlsListener::bind(WEBHOOK_ADDRESS, Path::new(CERTIFICATE_DIR)).await?;
    let namespaces = env::var("WATCH_NAMESPACE").unwrap_or_default();

    let router = webhook::router().merge(conversion::router()).merge(info::router());
    let router = router.layer(map_response(drain_if_stopping));

    let stop = async {
        terminate.recv().await;
        STOPPING.store(true, Ordering::Relaxed);
        while timeout(QUIET_PERIOD, CALLED.notified()).await.is_ok() {}
    };
    tokio::select! {
        () = controller::run(client, &namespaces) => {}
        served = axum::serve(listener, router) => served?,
        () = stop => {}
    }
    Ok(())
}

async fn drain_if_stopping(uri: Uri, mut response: Response) -> Response {
    if STOPPING.load(Ordering::Relaxed) && uri.path() != "/readyz" {
        CALLED.notify_one();
        // The API server would otherwise keep its connection, and lose a call when this pod exits.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
