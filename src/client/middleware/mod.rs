//! The tower layers that every request passes through: retry, fence, count and deadline.

mod fence;
pub mod request_count;
mod retry;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use kube::client::Body;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn, util::BoxCloneSyncService};

use self::{fence::Fenced, retry::RetryPolicy};
pub use self::{
    fence::{Fence, FenceClosed},
    retry::DryRunMarker,
};

/// Just over the API server's own limit for a request.
const DEADLINE: Duration = Duration::from_secs(65);

/// Bodies are whole, so that a request can be sent again and the deadline covers the whole answer.
pub type Stack = BoxCloneSyncService<Request<Bytes>, Response<Bytes>, BoxError>;

pub fn stack(connection: kube::Client, fence: Option<Arc<Fence>>) -> Stack {
    let send = move |request: Request<Bytes>| {
        let connection = connection.clone();
        async move {
            request_count::increment();
            let (head, body) = connection.send(request.map(Body::from)).await?.into_parts();
            Ok::<_, kube::Error>(Response::from_parts(head, body.collect_bytes().await?))
        }
    };
    let layers = ServiceBuilder::new()
        .retry(RetryPolicy::default())
        .layer_fn(move |inner| Fenced { inner, fence: fence.clone() })
        .timeout(DEADLINE);
    BoxCloneSyncService::new(layers.service_fn(send))
}

pub fn as_kube_client(stack: Stack) -> kube::Client {
    let send = move |request: Request<Body>| {
        let stack = stack.clone();
        async move {
            let (head, body) = request.into_parts();
            let request = Request::from_parts(head, body.collect_bytes().await?);
            Ok::<_, BoxError>(stack.oneshot(request).await?.map(Body::from))
        }
    };
    kube::Client::new(service_fn(send), "default")
}
