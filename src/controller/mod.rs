//! The controllers: one process, one leader, all state in the Kubernetes API.

mod catalog;
mod context;
mod events;
mod leader;
mod metrics;
mod object_locks;
mod olm_api;
mod server;
mod setup;
mod state;
mod subscription;
mod watch;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use anyhow::{Context as _, Result, bail};
use oplift_core::olm_api::Options as OlmOptions;

pub use self::olm_api::check_olm_has_stopped;
use self::{context::Context, leader::Leadership, metrics::Metrics, watch::Watches};
use crate::{client::Client, engine::Engine};

/// Runs until it is told to stop. Any step can be interrupted, so no reconcile is waited for then.
///
/// `engine_for` makes an engine that writes through the given client.
pub async fn run(
    client: Client,
    address: Option<SocketAddr>,
    olm: Option<OlmOptions>,
    engine_for: impl Fn(Client) -> Engine,
) -> Result<()> {
    let stop = crate::signal::stop().context("cannot listen for signals")?;
    let unfenced = engine_for(client.clone());
    let leadership = Leadership::new(client.clone(), &unfenced.namespace);
    let metrics = Arc::new(Metrics::default());
    let work = async {
        setup::check_crds(&client).await?;
        if olm.is_some() {
            check_olm_has_stopped(&client).await?;
        }
        // The leader's Lease is in this namespace.
        setup::create_namespace(&unfenced).await?;
        if let Some(address) = address {
            server::start(address, metrics.clone()).await?;
        }
        leadership.acquire().await;
        tracing::info!("leading");
        metrics.note_leading();
        tokio::select! {
            () = leadership.hold() => bail!("lost the leadership; stopping, so that two controllers never act at once"),
            ended = run_controllers(engine_for(leadership.fenced_client()), metrics, olm) => ended,
        }
    };
    // The work outlives the select below, so that writes in flight are not cut short.
    let mut work = Box::pin(work);
    tokio::select! {
        Err(error) = &mut work => return Err(error),
        _ = stop => tracing::info!("stopping"),
    }
    leadership.release().await;
    Ok(())
}

async fn run_controllers(
    engine: Engine,
    metrics: Arc<Metrics>,
    olm: Option<OlmOptions>,
) -> Result<Infallible> {
    setup::create_operator_condition_crd(&engine).await?;
    if let Some(options) = &olm {
        olm_api::prepare(&engine, options).await?;
    }
    let (watches, triggers) = Watches::new(engine.client.clone());
    let context = Arc::new(Context::new(engine, watches, metrics));
    let serve_olm_api = async {
        match olm {
            Some(options) => Box::pin(olm_api::run(context.clone(), options)).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = serve_olm_api => {}
        () = catalog::run(context.clone()) => {}
        () = subscription::run(context.clone(), triggers) => {}
        () = context.watches.watch_crds() => {}
        () = context.watches.watch_aggregated_apis() => {}
    }
    bail!("a watch has ended")
}
