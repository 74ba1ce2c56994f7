//! Proxies and TLS by the rules of Go, in which kubectl, the kubelet and crane are written. The
//! Kubernetes client uses them too.

mod p521;
pub mod proxy;
pub mod tls;
