//! Keeps a ConfigMap of settings for each Cache.
//!
//! The ConfigMap has no owner reference. It stands for state outside Kubernetes, such as a cloud
//! bucket: if the operator is removed before its finalizer has run, nothing else will delete it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::cache::{Cache, CacheStatus};

const FINALIZER: &str = "example.oplift.dev/cleanup";
const FIELD_MANAGER: &str = "cache-operator";
const RETRY: Duration = Duration::from_secs(2);

/// Reconciles the Caches in the comma-separated `namespaces`, or in all of them if that is empty.
pub async fn run(client: Client, namespaces: &str) {
    let controllers = namespaces.split(',').map(|namespace| {
        let caches = match namespace {
            "" => Api::all(client.clone()),
            namespace => Api::namespaced(client.clone(), namespace),
        };
        Controller::new(caches, watcher::Config::default())
            .run(reconcile, |_, _, _| Action::requeue(RETRY), Arc::new(client.clone()))
            .for_each(async |outcome| match outcome {
                Ok((cache, _)) => eprintln!("reconciled {cache}"),
                Err(error) => eprintln!("{:#}", anyhow::Error::new(error)),
            })
    });
    join_all(controllers).await;
}

async fn reconcile(
    cache: Arc<Cache>,
    client: Arc<Client>,
) -> Result<Action, finalizer::Error<kube::Error>> {
    let namespace = cache.namespace().unwrap_or_default();
    let caches = Api::namespaced(Client::clone(&client), &namespace);
    let config_maps = Api::namespaced(Client::clone(&client), &namespace);
    finalizer(&caches, FINALIZER, cache, |event| async {
        match event {
            Event::Apply(cache) => provision(&cache, &caches, &config_maps).await?,
            Event::Cleanup(cache) => clean_up(&cache, &config_maps).await?,
        }
        Ok(Action::await_change())
    })
    .await
}

async fn provision(
    cache: &Cache,
    caches: &Api<Cache>,
    config_maps: &Api<ConfigMap>,
) -> kube::Result<()> {
    let name = config_map_name(cache);
    let config_map = Patch::Apply(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": cache.spec.settings(),
    }));
    let apply = PatchParams::apply(FIELD_MANAGER).force();
    config_maps.patch(&name, &apply, &config_map).await?;

    let status = CacheStatus { config_map: name, observed_generation: cache.metadata.generation };
    let status = Patch::Merge(json!({"status": status}));
    caches.patch_status(&cache.name_any(), &PatchParams::default(), &status).await?;
    Ok(())
}

async fn clean_up(cache: &Cache, config_maps: &Api<ConfigMap>) -> kube::Result<()> {
    let name = config_map_name(cache);
    match config_maps.delete(&name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome.map(drop),
    }
}

fn config_map_name(cache: &Cache) -> String {
    format!("{}-cache", cache.name_any())
}
