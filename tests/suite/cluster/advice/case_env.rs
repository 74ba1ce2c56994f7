//! One case's package, Catalog and Subscription, and the means to follow a message's advice.

use std::ops::Deref;

use oplift_api::Reason;
use serde_json::{Value, json};
use testbed::{Program, advice, model::Random, process::Run as _};

use crate::support::{ClusterEnv, TestEnv, Widget, condition, items, wait};

/// In the text that its methods take, `$N` stands for `name`, and `$OLD` and `$NEW` for the versions.
pub struct CaseEnv<'a> {
    env: &'a ClusterEnv,
    /// Of the package, the Catalog and the Subscription.
    pub name: String,
    pub old: String,
    /// The version that the channel leads to from `old`.
    pub new: String,
    reason: Reason,
    stalls: bool,
    /// Chooses among the values that a message offers.
    choice: usize,
}

impl Deref for CaseEnv<'_> {
    type Target = ClusterEnv;

    fn deref(&self) -> &ClusterEnv {
        self.env
    }
}

impl<'a> CaseEnv<'a> {
    pub fn new(
        env: &'a ClusterEnv,
        name: String,
        reason: Reason,
        stalls: bool,
        random: &mut Random,
    ) -> Self {
        let (minor, patch) = (random.below(12), random.below(3));
        let old = format!("1.{minor}.{patch}");
        let new = if random.one_in(2) {
            format!("1.{}.0", minor + 1)
        } else {
            format!("1.{minor}.{}", patch + 1)
        };
        Self { env, name, old, new, reason, stalls, choice: random.below(usize::MAX) }
    }

    pub fn fill(&self, text: &str) -> String {
        text.replace("$OLD", &self.old).replace("$NEW", &self.new).replace("$N", &self.name)
    }

    /// Without its webhook, which no case needs.
    pub fn widget(&self, version: &str) -> Widget {
        let mut widget = Widget::for_package(&self.name, &self.fill(version));
        widget.others.retain(|object| object["webhooks"].is_null());
        widget
    }

    /// Publishes these, and has the Catalog serve them.
    pub fn offer(&self, widgets: &[Widget]) {
        for widget in widgets {
            self.publish(widget);
        }
        self.serve("$N", "repositories: [$R/$N]");
    }

    pub fn offer_both(&self) {
        self.offer(&[self.widget("$OLD"), self.widget("$NEW")]);
    }

    /// Creates a Catalog, or has it polled again.
    pub fn serve(&self, catalog: &str, spec: &str) {
        let (name, now) = (self.fill(catalog), jiff::Timestamp::now());
        self.create(&format!(
            "{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: {name}, annotations: {{oplift.dev/refresh: '{now}'}}}}, spec: {{plainHTTP: true, {spec}}}}}"
        ));
        self.await_reason(&format!("opcat {name}"), "Loaded");
    }

    /// Publishes a version that needs the package `$N-db`, and that package.
    pub fn offer_with_provider(&self, provider: fn(Widget) -> Widget) {
        let package = self.fill("$N-db");
        let directory = self.build(&self.widget("$OLD"));
        let needs =
            json!({"type": "olm.package", "value": {"packageName": package, "version": ">=1.0.0"}});
        let file = directory.join("metadata/dependencies.yaml");
        std::fs::write(file, json!({"dependencies": [needs]}).to_string()).unwrap();
        self.push(directory, &self.fill("$N:$OLD"));
        let mut widget = Widget::for_package(&package, "1.0.0");
        widget.others.retain(|object| object["webhooks"].is_null());
        self.publish(&provider(widget));
        self.serve("$N", "repositories: [$R/$N, $R/$N-db]");
    }

    #[track_caller]
    pub fn create(&self, manifest: &str) {
        self.apply(&self.fill(manifest));
    }

    /// Creates the resource `default/a`.
    pub fn create_resource(&self, spec: &str) {
        self.create(&Widget::resource("a", spec).replace("widget.example", "$N.example"));
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.find(&self.fill(what))
    }

    #[track_caller]
    pub fn change(&self, what: &str, patch: &str) {
        self.patch(&self.fill(what), &self.fill(patch));
    }

    #[track_caller]
    pub fn edit(&self, spec: &str) {
        self.change("opsub $N", &format!("spec: {{{spec}}}"));
    }

    pub fn start(&self, spec: &str) {
        self.create(&ClusterEnv::subscription("$N", &format!("catalog: $N, {spec}")));
    }

    /// Installs the old version, pinned.
    #[track_caller]
    pub fn install(&self, spec: &str) {
        self.start(&format!("version: $OLD, {spec}"));
        self.ends_at("$OLD");
    }

    /// Has a policy refuse the matching requests unless `expression` holds. `rule` is one of its
    /// `resourceRules`. A policy takes a moment to apply, so the `probe` must be refused.
    pub fn admit_only(&self, rule: &str, expression: &str, probe: &str) {
        let kind = "apiVersion: admissionregistration.k8s.io/v1, metadata: {name: $N}, kind";
        self.create(&format!(
            "{{{kind}: ValidatingAdmissionPolicy, spec: {{validations: [{{expression: \"{expression}\"}}], matchConstraints: {{matchPolicy: Exact, resourceRules: [{{{rule}}}]}}}}}}\n---
             {{{kind}: ValidatingAdmissionPolicyBinding, spec: {{policyName: $N, validationActions: [Deny]}}}}"
        ));
        wait("the policy", || {
            let probed = self.try_kubectl(&self.fill(probe));
            probed.is_err_and(|error| error.to_string().contains("denied request"))
        });
    }

    /// Waits for the case's reason, with this phrase in its message, and returns the message.
    #[track_caller]
    pub fn told(&self, phrase: &str) -> String {
        self.told_of("$N", phrase)
    }

    #[track_caller]
    pub fn told_of(&self, subscription: &str, phrase: &str) -> String {
        let phrase = self.fill(phrase);
        let message = |object: &Value| {
            let kinds =
                items(&object["status"]["conditions"]).iter().filter_map(|it| it["type"].as_str());
            let current = kinds
                .filter(|kind| !self.stalls || *kind == "Stalled")
                .map(|kind| condition(object, kind));
            let mut messages = current
                .filter(|it| it["reason"] == self.reason.to_string())
                .filter_map(|it| it["message"].as_str());
            messages.find(|it| it.contains(&phrase)).map(String::from)
        };
        let what = format!("opsub {}", self.fill(subscription));
        message(&self.await_object(&what, |object| message(object).is_some())).unwrap()
    }

    /// Makes the edit of `field` that the message advises, and returns the value that it named.
    #[track_caller]
    pub fn follow_edit(&self, message: &str, field: &str) -> String {
        let edit = advised_edit(message, field);
        let value = edit.values.get(self.choice % edit.values.len().max(1)).cloned();
        assert!(value.is_some() || edit.verb == advice::Verb::Unset, "no value in: {message}");
        let value = value.unwrap_or_default();
        self.follow_edit_with(message, field, &value);
        value
    }

    /// The same, where the message leaves the value to the user.
    #[track_caller]
    pub fn follow_edit_with(&self, message: &str, field: &str, value: &str) {
        let mut subscription = json!({"spec": self.get("opsub $N")["spec"]});
        advised_edit(message, field).apply(&mut subscription, &self.fill(value));
        self.change("opsub $N", &subscription.to_string());
    }

    /// Runs the message's command that begins with `start`. `rest` is what a user has to add.
    #[track_caller]
    pub fn follow_command(&self, message: &str, start: &str, rest: &str) {
        self.run(&format!("{} {rest}", advised_command(message, start)));
    }

    /// Expects an `oplift` command to end with this code and advice, and returns what it said.
    #[track_caller]
    pub fn said(&self, line: &str, code: i32, advice: &str) -> String {
        let run = self.oplift(&self.fill(line));
        let message = run.stderr.clone();
        let output = run.exits(code, &[&self.fill(advice)]);
        message + &output
    }

    /// Runs an `oplift` or `kubectl` command. The editor removes an object's one finalizer.
    #[track_caller]
    pub fn run(&self, line: &str) {
        self.run_with_editor(line, "/finalizers:/,+1d");
    }

    /// The same, with `sed` and this script as the editor.
    #[track_caller]
    pub fn run_with_editor(&self, line: &str, script: &str) {
        let line = self.fill(line);
        if let Some(arguments) = line.strip_prefix("oplift ") {
            self.oplift(arguments).ok();
            return;
        }
        let mut kubectl = self.cluster.command(Program::Kubectl.path().unwrap());
        kubectl.current_dir(self.dir()).env("KUBE_EDITOR", format!("sed -i {script}"));
        kubectl.args(line.split_whitespace().skip(1)).read().unwrap();
    }

    /// Every new Catalog has each Subscription reconciled, which would slow the later cases.
    pub fn unsubscribe(&self) {
        if self.try_patch(&self.fill("opsub $N"), "spec: {uninstall: {policy: Orphan}}").is_ok() {
            self.run("kubectl delete opsub $N --wait=false --ignore-not-found");
        }
    }

    #[track_caller]
    pub fn ends_at(&self, version: &str) {
        self.await_installed(&self.name, &self.fill(version));
    }

    #[track_caller]
    pub fn ends_without(&self, what: &str) {
        self.await_object(&self.fill(what), Value::is_null);
    }

    #[track_caller]
    pub fn ends_with(&self, what: &str) {
        self.await_object(&self.fill(what), Value::is_object);
    }
}

#[track_caller]
fn advised_edit(message: &str, field: &str) -> advice::Edit {
    let edit = advice::edits(message).into_iter().find(|edit| edit.field == field);
    edit.unwrap_or_else(|| panic!("no edit of {field} is advised in: {message}"))
}

#[track_caller]
pub fn advised_command<'a>(message: &'a str, start: &str) -> &'a str {
    let command = advice::commands(message).find(|command| command.starts_with(start));
    command.unwrap_or_else(|| panic!("no `{start}` is advised in: {message}"))
}

/// The example that follows `introduction`, without its quotes.
#[track_caller]
pub fn example<'a>(message: &'a str, introduction: &str) -> &'a str {
    let (_, rest) = message.split_once(introduction).unwrap();
    rest.trim().trim_matches('"')
}
