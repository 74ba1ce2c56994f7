#!/usr/bin/env bash
# Takes the package `gadget` through its life with kubectl and OLM v0's API alone, and prints
# what clients read at each stage. Needs KUBECONFIG, and the CatalogSource `demo` in `olm`.
set -euo pipefail
export LC_ALL=C

sub=subscriptions.operators.coreos.com/gadget
group=operatorgroups.operators.coreos.com/team
catalog=catalogsources.operators.coreos.com/demo
plans=installplans.operators.coreos.com
csvs=clusterserviceversions.operators.coreos.com

k() { kubectl --namespace team --request-timeout 30s "$@"; }
field() { k get "$1" --ignore-not-found -o "jsonpath=$2" "${@:3}"; }
plan() { echo "$plans/$(field $sub '{.status.installPlanRef.name}')"; }
plan_field() { field "$(plan)" "$1"; }
conditions() { field "$1" '{range .status.conditions[*]}{.type}={.status}/{.reason}{"\n"}{end}' | sort; }
true_conditions() { conditions $sub | sed -n '/=True/p' | paste -sd ' ' -; }
csv_phases() { field $csvs '{range .items[*]}{.metadata.name}={.status.phase}{"\n"}{end}' | paste -sd ' ' -; }
exists() {
  local name
  name=$(k get "$1" --ignore-not-found -o name) || return
  if [ -n "$name" ]; then echo true; else echo false; fi
}

# await VALUE COMMAND...: polls until the command prints the value.
await() {
  local want=$1 got deadline=$((SECONDS + 120))
  shift
  until got=$("$@" 2>&1) && [ "$got" = "$want" ]; do
    if [ $SECONDS -ge $deadline ]; then
      echo "after 120 s, \`$*\` gives '$got', not '$want'" >&2
      k get "${sub%/*},$plans,$csvs" -o yaml >&2
      exit 1
    fi
    sleep 0.5
  done
}

# await_subscription STATE CURRENT INSTALLED TRUE_CONDITIONS
await_subscription() {
  await "$1 $2 $3 true" field $sub \
    '{.status.state} {.status.currentCSV} {.status.installedCSV} {.status.catalogHealth[0].healthy}'
  await "$4" true_conditions
}

await_plan() { await "$1 $2" plan_field '{.spec.clusterServiceVersionNames[*]} {.status.phase}'; }

# await_approval CURRENT INSTALLED: the plan for CURRENT waits, while INSTALLED (if any) runs.
await_approval() {
  await_plan "$1" RequiresApproval
  await "${2:+$2=Succeeded}" csv_phases
  await_subscription UpgradePending "$1" "$2" InstallPlanPending=True/RequiresApproval
}

approve() {
  await false plan_field '{.spec.approved}'
  k patch "$(plan)" --type merge -p '{"spec":{"approved":true}}' >/dev/null
}

# show OBJECT TEMPLATE [FLAG...]: prints the template's lines, with an absent or empty value as <none>.
show() {
  k get "$1" --ignore-not-found -o "go-template=$2" "${@:3}" | sed -e '/^$/d' -e 's/<no value>/<none>/' -e 's/: *$/: <none>/'
}

# shellcheck disable=SC2016 # The variables in single quotes are Go's.
report() {
  local present
  echo "== $1"
  show $catalog 'catalog.state: {{.status.connectionState.lastObservedState}}
' --namespace olm
  show $group 'group.namespaces:{{range .status.namespaces}} {{.}}{{end}}
group.lastUpdated set: {{not (not .status.lastUpdated)}}
'
  present=$(exists $sub)
  echo "subscription exists: $present"
  if [ "$present" = true ]; then
    show $sub '{{with .status}}
subscription.state: {{.state}}
subscription.currentCSV: {{.currentCSV}}
subscription.installedCSV: {{.installedCSV}}
subscription.installPlanRef: {{with .installPlanRef}}{{.apiVersion}} {{.kind}} in {{.namespace}}{{end}}
subscription.installplan agrees: {{and (eq .installplan.name .installPlanRef.name) (eq .installplan.uuid .installPlanRef.uid)}}
{{range .catalogHealth}}subscription.catalogHealth: {{.catalogSourceRef.namespace}}/{{.catalogSourceRef.name}} healthy={{.healthy}}
{{end}}
subscription.lastUpdated set: {{not (not .lastUpdated)}}
{{end}}'
    conditions $sub | sed 's/^/subscription.condition: /'
    show "$(plan)" '
plan.approval: {{.spec.approval}}
plan.approved: {{.spec.approved}}
plan.generation: {{.spec.generation}}
plan.clusterServiceVersionNames:{{range .spec.clusterServiceVersionNames}} {{.}}{{end}}
plan.phase: {{.status.phase}}
plan.plan non-empty: {{not (not .status.plan)}}
'
  fi
  echo "csvs:$(field $csvs '{range .items[*]} {.metadata.name}{end}')" | sed 's/: *$/: <none>/'
  show $csvs '{{range .items}}
csv.version: {{.spec.version}}
csv.phase: {{.status.phase}}
csv.reason: {{.status.reason}}
csv.owned:{{range .spec.customresourcedefinitions.owned}} {{.name}}/{{.version}}/{{.kind}}{{end}}
csv.deployments:{{range .spec.install.spec.deployments}} {{.name}}{{end}}
{{range $key, $value := .metadata.annotations}}{{if eq (printf "%.4s" $key) "olm."}}csv.annotation: {{$key}}={{$value}}{{end}}
{{end}}{{end}}'
  echo "deployment exists: $(exists deployment/gadget)"
  show deployment/gadget '{{range .spec.template.spec.containers}}
deployment.image: {{.image}}
deployment.env.GADGET_MODE:{{range .env}}{{if eq .name "GADGET_MODE"}} {{.value}}{{end}}{{end}}
{{end}}'
  present=$(exists crd/gadgets.gadget.example)
  echo "crd exists: $present"
  if [ "$present" = true ]; then present=$(exists gadgets.gadget.example/first); fi
  echo "gadget exists: $present"
}

await READY field $catalog '{.status.connectionState.lastObservedState}' --namespace olm
k create -f - >/dev/null <<EOF
apiVersion: v1
kind: Namespace
metadata: {name: team}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: team}
spec: {targetNamespaces: [team]}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: gadget}
spec:
  name: gadget
  channel: stable
  source: demo
  sourceNamespace: olm
  installPlanApproval: Manual
  startingCSV: gadget.v1.0.0
EOF
await team field $group '{.status.namespaces[*]}'
await_approval gadget.v1.0.0 ''
report '1.0.0 waits for approval'

approve
await_approval gadget.v1.1.0 gadget.v1.0.0
report '1.0.0 installed, 1.1.0 waits for approval'

approve
await_approval gadget.v1.2.0 gadget.v1.1.0
report '1.1.0 installed, 1.2.0 waits for approval'

# A switch to Automatic would not release a plan that already waits.
approve
await_plan gadget.v1.2.0 Complete
await gadget.v1.2.0=Succeeded csv_phases
await_subscription AtLatestKnown gadget.v1.2.0 gadget.v1.2.0 ''
report '1.2.0 installed'

k create -f - >/dev/null <<EOF
apiVersion: gadget.example/v1
kind: Gadget
metadata: {name: first}
spec: {size: 1}
EOF
report 'Gadget created'

k patch $sub --type merge -p '{"spec":{"config":{"env":[{"name":"GADGET_MODE","value":"fast"}]}}}' >/dev/null
await fast field deployment/gadget '{.spec.template.spec.containers[0].env[?(@.name=="GADGET_MODE")].value}'
k rollout status deployment/gadget --timeout 120s --request-timeout 0 >/dev/null
await gadget.v1.2.0=Succeeded csv_phases
await_subscription AtLatestKnown gadget.v1.2.0 gadget.v1.2.0 ''
report 'config changed'

csv=$csvs/$(field $sub '{.status.currentCSV}')
k delete $sub --wait=false >/dev/null
await false exists $sub
await '' field $plans '{.items[*].metadata.name}'
await gadget.v1.2.0=Succeeded csv_phases
report 'Subscription deleted'

k delete "$csv" --wait=false >/dev/null
await '' csv_phases
await false exists deployment/gadget
report 'CSV deleted'
