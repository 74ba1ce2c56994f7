//! The client of the Kubernetes API, for objects of any kind.
//!
//! kube builds the requests. Its `Api` is not used to send them, because it
//! hides the `Warning` headers that a dry run is made for, and its errors do not name the object.

mod connection;
mod deep;
mod discovery;
mod error;
mod list;
mod middleware;
pub mod oplift_kinds;
mod path;
mod verbs;

use std::{sync::Arc, time::Duration};

use oplift_api::labels::FIELD_MANAGER;

pub use self::{
    connection::{KubeconfigChoice, Overrides},
    deep::Deep,
    discovery::SCRATCH_GROUP_SUFFIX,
    error::{Error, found},
    list::{Pages, identity_only},
    middleware::{Fence, request_count},
    path::{CollectionPath, ObjectPath, ServedKind},
    verbs::{
        ApplyMode, DryRunReply, MetadataOnly, ReplyDetail, WriteTarget, json_patch, pointer,
        replace_spec, unchanged_since,
    },
};
use self::{discovery::DiscoveryCache, middleware::Stack};

/// A connection to one cluster. Clones share it.
#[derive(Clone)]
pub struct Client {
    /// Without the middleware, whose deadline would end a watch.
    watches: kube::Client,
    stack: Stack,
    /// The host and port, for error messages.
    server: Arc<str>,
    discovery: Arc<DiscoveryCache>,
    /// The field manager of its applies.
    applier: &'static str,
}

impl Client {
    pub async fn connect(
        choice: &KubeconfigChoice,
        user_agent: &'static str,
    ) -> Result<Self, Error> {
        let (connection, server) = connection::connect(choice, user_agent).await?;
        Ok(Self {
            stack: middleware::stack(connection.clone(), None),
            watches: connection,
            server: server.into(),
            discovery: Arc::default(),
            applier: FIELD_MANAGER,
        })
    }

    /// The same connection, for applying objects that are to be another tool's.
    pub fn applying_as(&self, manager: &'static str) -> Self {
        Self { applier: manager, ..self.clone() }
    }

    /// The same connection, which has not yet asked what the cluster serves.
    pub fn without_discovery_cache(&self) -> Self {
        Self { discovery: Arc::default(), ..self.clone() }
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.watches.default_namespace()
    }

    /// Fails unless the server answers in time, with whatever status.
    pub async fn probe(&self, timeout: Duration) -> Result<(), Error> {
        match tokio::time::timeout(timeout, self.get_path("/version")).await {
            Ok(Err(error)) if error.is_unreachable() => Err(error),
            Ok(_) => Ok(()),
            Err(_) => Err(Error::Unreachable {
                server: self.server.to_string(),
                cause: format!("it does not answer within {timeout:?}"),
            }),
        }
    }

    /// The same connection, which writes only while the fence is open.
    pub fn fenced(&self, fence: Arc<Fence>) -> Self {
        Self { stack: middleware::stack(self.watches.clone(), Some(fence)), ..self.clone() }
    }

    pub fn for_watches(&self) -> kube::Client {
        self.watches.clone()
    }

    /// For the parts of kube that send requests themselves. The middleware applies to them too.
    pub fn for_kube(&self) -> kube::Client {
        middleware::as_kube_client(self.stack.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
    use oplift_api::kinds;

    use super::*;

    #[tokio::test]
    async fn a_write_behind_a_closed_fence_opens_no_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = listener.local_addr().unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let kubeconfig = format!(
            "{{current-context: c, contexts: [{{name: c, context: {{cluster: c}}}}], clusters: [{{name: c, cluster: {{server: 'http://{server}'}}}}]}}"
        );
        std::fs::write(&file, kubeconfig).unwrap();
        let choice =
            KubeconfigChoice { path: Some(file.path().into()), ..KubeconfigChoice::default() };
        let client = Client::connect(&choice, "test").await.unwrap().fenced(Arc::default());

        let deleted = client
            .delete(&ObjectPath::new(kinds::NAMESPACE, None, "a"), &ObjectMeta::default())
            .await;
        assert!(matches!(deleted, Err(Error::Fenced)), "{deleted:?}");
        assert!(listener.accept().is_err());
    }
}
