//! The controllers: one process, one leader, all state in the Kubernetes API.

mod apply;
mod begin;
mod catalog;
mod claim;
mod converge;
mod events;
mod history;
mod leader;
mod metrics;
mod news;
mod pace;
mod providers;
mod report;
mod server;
mod setup;
mod subscription;
mod tenants;
mod turns;
mod uninstall;
mod vigil;
mod watch;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};

use self::{
    catalog::Polls,
    leader::Leadership,
    metrics::Metrics,
    news::News,
    pace::{Pace, Stalls, Verdicts},
    turns::Turns,
    vigil::Vigils,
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
    stalls: Stalls,
    verdicts: Verdicts,
    vigils: Vigils,
    metrics: Arc<Metrics>,
    news: News,
    turns: Turns,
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

/// Runs until it is told to stop. Any step can be interrupted, so no pass is waited for then.
///
/// `assemble` is given the one connection that the controllers may use.
pub async fn run(
    cluster: Cluster,
    namespace: &str,
    address: Option<SocketAddr>,
    assemble: impl FnOnce(Cluster) -> Pipeline,
) -> Result<()> {
    let stop = stop_signal().context("cannot listen for signals")?;
    let leadership = Leadership::new(cluster.clone(), namespace);
    let metrics = Arc::new(Metrics::default());
    let work = async {
        setup::check_crds(&cluster).await?;
        setup::create_namespace(&cluster, namespace).await?;
        if let Some(address) = address {
            server::start(address, metrics.clone()).await?;
        }
        leadership.acquire().await;
        tracing::info!("leading");
        metrics.note_leading();
        tokio::select! {
            () = leadership.hold() => bail!("lost the leadership; stopping, so that two controllers never act at once"),
            ended = control(assemble(leadership.cluster()), metrics) => ended,
        }
    };
    // The work outlives the choice below, so that writes under way are not cut short.
    let mut work = Box::pin(work);
    tokio::select! {
        Err(error) = &mut work => return Err(error),
        () = stop => tracing::info!("stopping"),
    }
    leadership.release().await;
    Ok(())
}

async fn control(pipeline: Pipeline, metrics: Arc<Metrics>) -> Result<Infallible> {
    setup::provide_operator_conditions(&pipeline.cluster).await?;
    let (watches, wakes) = Watches::new(pipeline.cluster.clone());
    let context = Arc::new(Context {
        pipeline,
        watches,
        polls: Polls::default(),
        pace: Pace::default(),
        stalls: Stalls::default(),
        verdicts: Verdicts::default(),
        vigils: Vigils::default(),
        metrics,
        news: News::default(),
        turns: Turns::default(),
    });
    tokio::select! {
        () = catalog::control(context.clone()) => {}
        () = subscription::control(context.clone(), wakes) => {}
        () = context.watches.follow_apis() => {}
    }
    bail!("a watch has ended")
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
