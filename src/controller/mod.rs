//! The controllers: one process, one leader, all state in the Kubernetes API.

mod catalog;
mod context;
mod events;
mod leader;
mod metrics;
mod object_locks;
mod server;
mod setup;
mod state;
mod subscription;
mod watch;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use anyhow::{Context as _, Result, bail};

use self::{context::Context, leader::Leadership, metrics::Metrics, watch::Watches};
use crate::{client::Client, engine::Engine};

/// Runs until it is told to stop. Any step can be interrupted, so no reconcile is waited for then.
///
/// `engine_for` makes an engine that writes through the given client.
pub async fn run(
    client: Client,
    address: Option<SocketAddr>,
    engine_for: impl Fn(Client) -> Engine,
) -> Result<()> {
    let stop = crate::signal::stop().context("cannot listen for signals")?;
    let unfenced = engine_for(client.clone());
    let leadership = Leadership::new(client.clone(), &unfenced.namespace);
    let metrics = Arc::new(Metrics::default());
    let work = async {
        setup::check_crds(&client).await?;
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
            ended = run_controllers(engine_for(leadership.fenced_client()), metrics) => ended,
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

async fn run_controllers(engine: Engine, metrics: Arc<Metrics>) -> Result<Infallible> {
    setup::create_operator_condition_crd(&engine).await?;
    let (watches, triggers) = Watches::new(engine.client.clone());
    let context = Arc::new(Context::new(engine, watches, metrics));
    tokio::select! {
        () = catalog::run(context.clone()) => {}
        () = subscription::run(context.clone(), triggers) => {}
        () = context.watches.watch_crds() => {}
    }
    bail!("a watch has ended")
}
