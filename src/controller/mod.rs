//! The controllers: one process, one leader, all state in the Kubernetes API.

mod begin;
mod catalog;
mod claim;
mod converge;
mod events;
mod history;
mod leader;
mod pace;
mod providers;
mod report;
mod setup;
mod subscription;
mod tenants;
mod uninstall;
mod watch;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use axum::{Router, routing::get};
use tokio::net::TcpListener;

use self::{
    catalog::Polls,
    leader::Leadership,
    pace::{Pace, Verdicts},
    watch::Watches,
};
use crate::{cluster::Cluster, pipeline::Pipeline};

/// How often an object is looked at again although nothing has happened to it.
const RESYNC: Duration = Duration::from_mins(30);

/// What every reconcile shares.
struct Context {
    pipeline: Pipeline,
    watches: Watches,
    polls: Polls,
    pace: Pace,
    verdicts: Verdicts,
    /// Held from checking what other Subscriptions have, to recording what this one takes.
    claiming: tokio::sync::Mutex<()>,
}

impl Context {
    fn cluster(&self) -> &Cluster {
        &self.pipeline.cluster
    }

    /// Often enough to catch each stage of a certificate's rotation.
    fn resync(&self) -> Duration {
        RESYNC.min(self.pipeline.certificate_lifetime / 12)
    }
}

/// Runs until it is told to stop. Any step can be interrupted, so nothing is waited for then.
pub async fn run(pipeline: Pipeline, health_address: Option<SocketAddr>) -> Result<()> {
    let stop = stop_signal().context("cannot listen for signals")?;
    setup::check_crds(&pipeline.cluster).await?;
    setup::create_namespace(&pipeline.cluster, &pipeline.namespace).await?;
    if let Some(address) = health_address {
        serve_health(address).await?;
    }
    let leadership = Leadership::new(pipeline.cluster.clone(), &pipeline.namespace);
    let lead = async {
        leadership.acquire().await;
        tracing::info!("leading");
        tokio::select! {
            () = leadership.hold() => bail!("lost the leadership; stopping, so that two controllers never act at once"),
            ended = control(pipeline) => ended,
        }
    };
    tokio::select! {
        Err(error) = lead => return Err(error),
        () = stop => {}
    }
    leadership.release().await;
    Ok(())
}

async fn control(pipeline: Pipeline) -> Result<Infallible> {
    setup::provide_operator_conditions(&pipeline.cluster).await?;
    let (watches, wakes) = Watches::new(pipeline.cluster.clone());
    let context = Arc::new(Context {
        pipeline,
        watches,
        polls: Polls::default(),
        pace: Pace::default(),
        verdicts: Verdicts::default(),
        claiming: tokio::sync::Mutex::default(),
    });
    tokio::select! {
        () = catalog::control(context.clone()) => {}
        () = subscription::control(context.clone(), wakes) => {}
        () = context.watches.follow_apis() => {}
    }
    bail!("a watch has ended")
}

/// A standby is as ready as the leader: a rollout would otherwise wait for ever.
async fn serve_health(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {address}; choose another --health-address"))?;
    let ok = || get(async || "ok\n");
    tokio::spawn(
        axum::serve(listener, Router::new().route("/healthz", ok()).route("/readyz", ok()))
            .into_future(),
    );
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
