//! An admission policy that refuses the controller's writes to a status.

use crate::support::{ClusterEnv, TestEnv, Widget, wait};

#[test]
#[ignore = "needs a cluster"]
fn a_refused_status_is_reported_by_an_event() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    let kind = "apiVersion: admissionregistration.k8s.io/v1, metadata: {name: company}, kind";
    env.apply(&format!(
        "{{{kind}: ValidatingAdmissionPolicy, spec: {{validations: [{{expression: 'false', message: company policy}}], matchConstraints: {{resourceRules: [
           {{apiGroups: [oplift.dev], apiVersions: ['*'], resources: [subscriptions/status], operations: [UPDATE]}}]}}}}}}\n---
         {{{kind}: ValidatingAdmissionPolicyBinding, spec: {{policyName: company, validationActions: [Deny]}}}}"
    ));
    wait("the policy", || {
        let probe = "opsub widget --subresource=status --dry-run=server";
        let probed = env.try_patch(probe, "status: {plan: other}");
        probed.is_err_and(|error| error.to_string().contains("company policy"))
    });

    env.patch("opsub widget", "spec: {suspend: true}");
    wait("the event", || {
        let events = env.kubectl("get events -n default --field-selector reason=ApiError");
        events.contains("Warning") && events.contains("company policy")
    });
    env.kubectl("delete validatingadmissionpolicybinding company");
    env.await_reason("opsub widget", "Suspended");
}
