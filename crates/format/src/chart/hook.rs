//! Hooks: objects that a chart has created at some point of an operation, and not as part of the release.

use std::fmt;

use oplift_api::Class;

use crate::object::Object;

pub const HOOK: &str = "helm.sh/hook";
pub const HOOK_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
pub const HOOK_WEIGHT: &str = "helm.sh/hook-weight";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Install,
    Upgrade,
    Rollback,
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookEvent {
    Pre(Operation),
    Post(Operation),
}

/// An object with the annotation [`HOOK`].
#[derive(Debug, Clone, PartialEq)]
pub struct Hook(pub Object);

impl Hook {
    pub fn runs_on(&self, event: HookEvent) -> bool {
        self.lists(HOOK, &event.to_string())
    }

    pub fn is_deleted_on_success(&self) -> bool {
        deletes_on_success(self.0.annotation(HOOK_DELETE_POLICY))
    }

    pub fn is_deleted_on_failure(&self) -> bool {
        self.lists(HOOK_DELETE_POLICY, "hook-failed")
    }

    /// Whether what an earlier run left is deleted first. That is the default, and a Job or a Pod
    /// could not run otherwise.
    pub fn replaces_earlier(&self) -> bool {
        self.is_awaited()
            || self.0.annotation(HOOK_DELETE_POLICY).is_none()
            || self.lists(HOOK_DELETE_POLICY, "before-hook-creation")
    }

    /// Any other hook has succeeded once it exists.
    pub fn is_awaited(&self) -> bool {
        self.0.class() == Class::Task
    }

    /// By weight, and then by name. A Job comes after the account and the roles of its own name.
    pub fn order(&self) -> impl Ord + use<> {
        let id = self.0.id();
        (self.weight(), id.name.clone(), self.is_awaited(), id.kind.clone())
    }

    pub(super) fn weight(&self) -> i64 {
        self.0.annotation(HOOK_WEIGHT).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    fn lists(&self, key: &str, word: &str) -> bool {
        lists(self.0.annotation(key), word)
    }
}

/// Whether a value of [`HOOK_DELETE_POLICY`] deletes a hook that has succeeded.
pub fn deletes_on_success(policy: Option<&str>) -> bool {
    lists(policy, "hook-succeeded")
}

fn lists(annotation: Option<&str>, word: &str) -> bool {
    annotation.unwrap_or_default().split(',').any(|it| it.trim().eq_ignore_ascii_case(word))
}

impl Operation {
    pub fn events(self) -> [HookEvent; 2] {
        [HookEvent::Pre(self), HookEvent::Post(self)]
    }
}

impl fmt::Display for HookEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (time, operation) = match self {
            Self::Pre(operation) => ("pre", operation),
            Self::Post(operation) => ("post", operation),
        };
        let operation = match operation {
            Operation::Install => "install",
            Operation::Upgrade => "upgrade",
            Operation::Rollback => "rollback",
            Operation::Delete => "delete",
        };
        write!(f, "{time}-{operation}")
    }
}
