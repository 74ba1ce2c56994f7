//! Stands in for oplift's engine: it reads the model, calls the real planners, and executes their steps.

mod execute;
mod handicap;
mod plan;
mod read;

use std::collections::BTreeSet;

use oplift_api::{Detached, ObjectId};
use oplift_core::plan::{Action, Plan, install::Mode};
use testbed::model::{Case, Ending, Goal, Names, Operation, Report};

pub use self::handicap::Handicap;
use self::{execute::Executor, plan::Planner, read::Api};

/// Far more than the longest chain of owners needs.
const MOST_PLANS: usize = 40;

pub struct Engine {
    api: Api,
    status: Status,
}

/// The part of a Subscription's status that deletions depend on.
#[derive(Default)]
struct Status {
    is_installed: bool,
    inventory: BTreeSet<ObjectId>,
    detached: BTreeSet<Detached>,
}

/// Why there is no plan to run.
enum Refusal {
    Wait,
    End(Ending),
}

impl Engine {
    pub fn new(names: Names, case: &Case, handicap: Option<Handicap>) -> Self {
        Self { api: Api::new(names, case.has_projects, handicap), status: Status::default() }
    }

    /// Plans and executes until the operation ends, and lets Kubernetes finish too.
    pub fn run(&mut self, case: &mut Case, operation: &Operation) -> Report {
        let (mut report, mut mode) = (Report::default(), Mode::Start);
        let (api, goal) = (&self.api, &operation.goal);
        let desired = plan::desired(api, goal);
        if let Goal::Release { tenants, starts_afresh: true, .. } = goal {
            self.status = plan::recovered_status(api, &case.cluster, tenants);
        }
        for _ in 0..MOST_PLANS {
            let planner = Planner { api, cluster: &case.cluster, operation, status: &self.status };
            let is_done = match planner.plan(&desired, mode) {
                Ok(plan) => {
                    mode = Mode::Resume;
                    note_names(api, &plan, &mut report);
                    if matches!(goal, Goal::Release { .. }) {
                        self.status.inventory.clone_from(&plan.inventory);
                        self.status.detached.clone_from(&plan.detached);
                    }
                    let is_done = Executor { api, case, goal, report: &mut report }.run(&plan);
                    if let (true, Goal::Removal { .. }) = (is_done, goal) {
                        self.status.inventory.retain(|id| !plan.inventory.contains(id));
                    }
                    is_done
                }
                Err(Refusal::Wait) => false,
                // The resources may be on their way out, and the controller looks again when they have gone.
                Err(Refusal::End(Ending::InUse)) if case.cluster.tick() => false,
                Err(Refusal::End(ending)) => {
                    report.ending = ending;
                    break;
                }
            };
            if is_done {
                self.status.detached.clear();
                self.status.is_installed = true;
                report.ending = Ending::Done;
                break;
            }
            if case.is_lagging {
                case.cluster.tick();
            } else {
                case.cluster.settle();
            }
        }
        case.cluster.settle();
        report
    }
}

fn note_names(api: &Api, plan: &Plan, report: &mut Report) {
    for (action, id) in plan.actions() {
        match action {
            Action::Delete | Action::DeleteIfEmpty | Action::Collect => {
                report.named_as_going.insert(api.key(&id));
            }
            Action::Keep => _ = report.named_as_staying.insert(api.key(&id)),
            _ => {}
        }
    }
    let warned = plan.findings.iter().filter_map(|it| api.names.printed_key(&it.object));
    report.named_as_staying.extend(warned);
}
