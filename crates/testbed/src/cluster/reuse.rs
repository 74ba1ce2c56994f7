//! Hands a control plane from one test to the next, since starting one costs more than most tests.
//!
//! It is emptied in etcd, so no finalizer can hold an object back. The API server's caches follow
//! etcd. The built-in controllers are stopped meanwhile, or they would make objects again.

use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::control_plane::ControlPlane;
use super::{Pods, audit, etcd};
use crate::eventually;
use crate::scratch::Scratch;
use crate::shell::Shell;

/// The API server goes on using these for a moment after they are deleted, and does not show when
/// it has stopped. A control plane that had one is not used again.
const LINGERING: [&str; 2] = ["apiservices", "validatingadmissionpolicies"];
/// Its return shows that the built-in controllers run.
const DEFAULT_ACCOUNT: &str = "/registry/serviceaccounts/default/default";
const RESET_TIMEOUT: Duration = Duration::from_mins(1);

static POOL: Mutex<Vec<Reusable>> = Mutex::new(Vec::new());

struct Reusable {
    control_plane: Arc<ControlPlane>,
    first_content: etcd::Content,
    first_groups: Value,
    /// The directory of the cluster that has it. It lasts as long as any program of that cluster.
    user: Weak<Scratch>,
}

/// An empty control plane, which belongs to the cluster in `user` until that directory is dropped.
pub(super) fn control_plane(user: &Arc<Scratch>, shell: &Shell) -> Result<Arc<ControlPlane>> {
    let mut reusable = match take_unused() {
        Some(unused) if unused.can_be_reset()? => unused.reset()?,
        _ => Reusable::start(shell)?,
    };
    reusable.user = Arc::downgrade(user);
    let control_plane = Arc::clone(&reusable.control_plane);
    pool().push(reusable);
    Ok(control_plane)
}

fn pool() -> MutexGuard<'static, Vec<Reusable>> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take_unused() -> Option<Reusable> {
    let mut pool = pool();
    let unused = pool.iter().position(|it| it.user.strong_count() == 0)?;
    Some(pool.remove(unused))
}

impl Reusable {
    fn start(shell: &Shell) -> Result<Self> {
        let control_plane = ControlPlane::start(shell, Pods::Simulated)?;
        Ok(Self {
            first_content: etcd::Content::read(control_plane.etcd_port())?.without(DEFAULT_ACCOUNT),
            first_groups: control_plane.client.get("/apis")?,
            control_plane: Arc::new(control_plane),
            user: Weak::new(),
        })
    }

    fn can_be_reset(&self) -> Result<bool> {
        let requests = audit::read(&self.control_plane.audit_log())?;
        Ok(!requests.iter().any(|it| it.is_write() && LINGERING.contains(&it.resource.as_str())))
    }

    fn reset(self) -> Result<Self> {
        let control_plane = &self.control_plane;
        control_plane.stop_controllers();
        // The API server registers a CRD's group again for as long as its cache has the CRD.
        eventually("the control plane to be empty", RESET_TIMEOUT, || {
            let groups = control_plane.client.get("/apis")?;
            let differing = self.first_content.restore(control_plane.etcd_port())?;
            ensure!(differing == 0, "{differing} objects came back or changed");
            ensure!(groups == self.first_groups, "it serves {groups}");
            Ok(Some(()))
        })?;
        // The API server appends, so it goes on at the start of the emptied file.
        File::create(control_plane.audit_log())?;
        control_plane.start_controllers()?;
        Ok(self)
    }
}
