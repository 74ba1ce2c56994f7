//! Makes the lists that the analysis of a deletion asks for.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::params::ListParams;
use oplift_api::{
    ObjectId,
    json::{items, text},
    kinds,
};
use oplift_core::deletion::{
    Analysis, DeletionRequest, DependentSearch, ListRequest, ListableKind, Losses,
};
use oplift_format::sync::lock;
use serde_json::Value;
use tokio::time::timeout;

use super::{concurrently, objects::CUSTOM_LIST_TIMEOUT, resources};
use crate::client::{
    Client, CollectionPath, Error, MetadataOnly, ObjectPath, Pages, ServedKind, found,
};

/// The groups of Kubernetes' metrics APIs end with this. They store nothing, and are often down.
const METRICS_GROUP_SUFFIX: &str = "metrics.k8s.io";

struct Lister<'a> {
    client: &'a Client,
    kinds: Vec<ServedKind>,
    other_versions: Vec<ServedKind>,
    search: Mutex<DependentSearch>,
}

pub struct SearchResult {
    pub analysis: Analysis,
    /// Whether all that was not listed are APIs whose Service no longer exists.
    pub has_only_leftovers: bool,
}

/// What is behind an API that does not answer.
#[derive(PartialEq, Eq)]
enum Backend {
    /// It stores nothing, or belongs to an operator that is uninstalled or never was installed.
    Irrelevant,
    Missing,
    Down,
}

/// It makes no request unless something may be deleted. An API that one of the `expendable` Services
/// serves need not answer.
pub async fn analyze(
    client: &Client,
    request: DeletionRequest,
    expendable: &BTreeSet<ObjectId>,
) -> Result<SearchResult, Error> {
    let (search, has_only_leftovers) = search(client, request, expendable).await?;
    Ok(SearchResult { analysis: search.finish(), has_only_leftovers })
}

/// For deletions that another tool makes.
pub async fn losses(client: &Client, request: DeletionRequest) -> Result<Losses, Error> {
    Ok(search(client, request, &BTreeSet::new()).await?.0.losses())
}

/// Also returns whether all that was not listed are leftovers.
async fn search(
    client: &Client,
    request: DeletionRequest,
    expendable: &BTreeSet<ObjectId>,
) -> Result<(DependentSearch, bool), Error> {
    let mut search = DependentSearch::new(request);
    if !search.is_needed() {
        return Ok((search, false));
    }
    let stored = client.discovery().stored_kinds().await?;
    let mut leftovers = 0;
    for api_version in stored.unavailable {
        let backend = backend(client, &api_version, expendable).await?;
        leftovers += usize::from(backend == Backend::Missing);
        if backend != Backend::Irrelevant {
            search.note_unlisted(api_version);
        }
    }
    let mut kinds = stored.kinds;
    // Events are many, hold no data, and own nothing.
    kinds.retain(|kind| !(kind.is_built_in() && kind.resource.kind == kinds::EVENT.name));
    let listable =
        |kind: &ServedKind| ListableKind { name: name(kind), is_namespaced: kind.namespaced };
    search.set_kinds(kinds.iter().map(listable).collect());

    let lister =
        Lister { client, kinds, other_versions: stored.other_versions, search: search.into() };
    lister.find_dependents().await?;
    lister.find_other_owners().await?;
    lister.find_fixtures().await?;
    let search = lister.search.into_inner().unwrap_or_else(PoisonError::into_inner);
    let has_only_leftovers = search.unlisted().len() == leftovers;
    Ok((search, has_only_leftovers))
}

impl Lister<'_> {
    async fn find_dependents(&self) -> Result<(), Error> {
        loop {
            let lists = lock(&self.search).next_lists();
            concurrently(lists.iter().map(|list| self.list(list))).await?;
            let wants_volumes = lock(&self.search).wants_volumes();
            if wants_volumes {
                let listed = self.list_volumes().await;
                self.note_refusal(kinds::VOLUME.plural, listed)?;
            } else if lists.is_empty() {
                return Ok(());
            }
        }
    }

    /// A custom kind may be readable only in the version that needs no conversion.
    async fn list(&self, list: &ListRequest) -> Result<(), Error> {
        let preferred = &self.kinds[list.kind];
        if preferred.is_built_in() {
            return self.note_refusal(&name(preferred), self.list_as(preferred, list).await);
        }
        let others = self.other_versions.iter().filter(|it| name(it) == name(preferred));
        let mut is_served = false;
        for kind in [preferred].into_iter().chain(others).collect::<Vec<_>>() {
            match self.list_as(kind, list).await {
                Ok(()) => return Ok(()),
                Err(error) if error.is_unreachable() => return Err(error),
                Err(error) => is_served |= !error.is_not_found(),
            }
        }
        if is_served {
            lock(&self.search).note_unlisted(name(preferred));
        }
        Ok(())
    }

    async fn list_as(&self, kind: &ServedKind, list: &ListRequest) -> Result<(), Error> {
        let collection = kind.collection(list.namespace.as_deref());
        let mut pages = Pages::metadata(self.client, collection, ListParams::default());
        loop {
            let page = if kind.is_built_in() {
                pages.next().await?
            } else {
                let page = timeout(CUSTOM_LIST_TIMEOUT, pages.next()).await;
                page.map_err(|_| Error::SlowToServe(name(kind)))??
            };
            let Some(page) = page else { return Ok(()) };
            let mut search = lock(&self.search);
            for MetadataOnly { metadata } in page {
                search.add(list, kind.id_of(&metadata), &metadata);
            }
        }
    }

    async fn list_volumes(&self) -> Result<(), Error> {
        let path = CollectionPath::new(kinds::VOLUME, None);
        let mut pages = Pages::bodies(self.client, path, ListParams::default());
        while let Some(page) = pages.next::<Value>().await? {
            let mut search = lock(&self.search);
            for volume in &page {
                search.add_volume(volume);
            }
        }
        Ok(())
    }

    async fn find_other_owners(&self) -> Result<(), Error> {
        loop {
            let owners = lock(&self.search).unknown_owners();
            if owners.is_empty() {
                return Ok(());
            }
            let reads = owners
                .iter()
                .map(|(owner, namespace)| self.find_owner(owner, namespace.as_deref()));
            concurrently(reads).await?;
        }
    }

    /// The garbage collector leaves an object alone if it cannot look one of its owners up.
    async fn find_owner(
        &self,
        owner: &OwnerReference,
        namespace: Option<&str>,
    ) -> Result<(), Error> {
        let is_its_kind = |kind: &&ServedKind| {
            kind.resource.group == kinds::group_of(&owner.api_version)
                && kind.resource.kind == owner.kind
        };
        let kind = self.kinds.iter().find(is_its_kind);
        let Some(kind) = kind.filter(|kind| namespace.is_some() || !kind.namespaced) else {
            return Ok(());
        };
        let id = ObjectId {
            api_version: kind.resource.api_version.clone(),
            kind: owner.kind.clone(),
            namespace: if kind.namespaced { namespace.map(Into::into) } else { None },
            name: owner.name.clone(),
        };
        match self.client.metadata(&kind.path_to(&id)).await {
            Ok(live) => lock(&self.search).add_owner(owner, namespace, live.map(|live| (id, live))),
            Err(error) if error.is_inconclusive() => return Err(error),
            Err(_) => lock(&self.search).note_unlisted(name(kind)),
        }
        Ok(())
    }

    /// Without the right to list other namespaces, a preview takes an object for a user's.
    async fn find_fixtures(&self) -> Result<(), Error> {
        let candidates = lock(&self.search).possible_fixtures();
        if candidates.is_empty() {
            return Ok(());
        }
        match resources::replicated(self.client, candidates).await {
            Ok(ids) => ids.iter().for_each(|id| lock(&self.search).note_fixture(id)),
            Err(error) if error.is_forbidden() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Any other failure of a built-in kind is the server's, and ends the reconcile.
    fn note_refusal(&self, kind: &str, listed: Result<(), Error>) -> Result<(), Error> {
        match found(listed) {
            Err(error) if error.code() == Some(StatusCode::FORBIDDEN) => {
                lock(&self.search).note_unlisted(kind.into());
                Ok(())
            }
            listed => listed.map(drop),
        }
    }
}

fn name(kind: &ServedKind) -> String {
    format!("{}.{}", kind.resource.plural, kind.resource.group).trim_end_matches('.').into()
}

async fn backend(
    client: &Client,
    api_version: &str,
    expendable: &BTreeSet<ObjectId>,
) -> Result<Backend, Error> {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    if group.ends_with(METRICS_GROUP_SUFFIX) {
        return Ok(Backend::Irrelevant);
    }
    let path = ObjectPath::new(kinds::API_SERVICE, None, &format!("{version}.{group}"));
    let registration: Value = match client.get(&path).await {
        Ok(Some(registration)) => registration,
        // It was deleted just now, and discovery lags.
        Ok(None) => return Ok(Backend::Irrelevant),
        Err(error) if error.is_forbidden() => return Ok(Backend::Down),
        Err(error) => return Err(error),
    };
    let service = &registration["spec"]["service"];
    let service =
        ObjectId::new(kinds::SERVICE, service["namespace"].as_str(), text(&service["name"]));
    let mut conditions = items(&registration["status"]["conditions"]).iter();
    Ok(if expendable.contains(&service) {
        Backend::Irrelevant
    } else if conditions.any(|condition| condition["reason"] == "ServiceNotFound") {
        Backend::Missing
    } else {
        Backend::Down
    })
}
