//! Throwaway Kubernetes clusters and OCI registries, for oplift's tests and demo.
//!
//! Nothing started here reads the user's kubeconfig or registry credentials, and nothing outlives its
//! owner, however that ends. Only the downloaded [`Program`]s stay, in [`cache_dir`].

pub mod advice;
pub mod cargo;
mod chart_repository;
mod cluster;
mod daemon;
pub mod image;
pub mod model;
mod port;
pub mod process;
mod programs;
#[cfg(feature = "proxy")]
pub mod proxy;
mod registry;
mod scratch;
mod shell;
mod signer;
mod skip;
mod tls;
mod wait;

pub use cargo::workspace_root;
pub use chart_repository::{ChartRepository, ChartRequest};
pub use cluster::{AuditEntry, BACKUP_PREFIX, Cluster, Images, Patch, Pods};
pub use daemon::Daemon;
pub use programs::{GO_ARCH, GO_OS, HELM_VERSION, Program, cache_dir};
pub use registry::Registry;
pub use signer::{Signature, Signer};
pub use skip::{TEST_ALL, kubernetes_is_at_least, possible, run_long_test, shared};
pub use wait::eventually;
