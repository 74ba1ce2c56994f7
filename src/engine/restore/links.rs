//! Restores what refers to an object by its uid: owner links, and a volume's link to its claim.

use oplift_api::{ObjectId, json, kinds};
use oplift_core::{
    backup::{OwnerLink, RestoreReport, SavedObject, owners, volumes},
    plan::Action,
};
use serde_json::Value;

use super::{Restorer, note_failure, write::until_no_conflict};
use crate::{
    client::{Error, ObjectPath, WriteTarget},
    engine::backup::present_kind,
};

/// Stands for the uid of an object that a dry run has not created.
const PLANNED_UID: &str = "00000000-0000-0000-0000-000000000000";

impl Restorer<'_> {
    pub(super) async fn link(&self, saved: &SavedObject) -> Result<RestoreReport, Error> {
        let mut report = RestoreReport::default();
        let to_owners = until_no_conflict(|| self.link_to_owners(saved)).await;
        let to_volume = until_no_conflict(|| self.rebind_volume(saved)).await;
        for outcome in [to_owners, to_volume] {
            match outcome {
                Ok(outcome) => report.append(outcome),
                Err(error) => note_failure(&mut report, &saved.id, error)?,
            }
        }
        Ok(report)
    }

    async fn link_to_owners(&self, saved: &SavedObject) -> Result<RestoreReport, Error> {
        let id = &saved.id;
        let mut report = RestoreReport::default();
        let mut links = Vec::new();
        for link in &saved.owners {
            match self.present_link(link, id).await? {
                Some(present) => links.push(present),
                None => report.findings.push(link.dropped(id)),
            }
        }
        if !links.is_empty()
            && let Some((path, live)) = self.restored(id).await?
        {
            let (body, findings) = owners::relink(&live, &links);
            report.findings.extend(findings);
            if let Some(body) = body {
                self.options.write(WriteTarget::Replace(&path), &body).await?;
                report.steps.push((Action::Update, id.clone()));
            }
        }
        Ok(report)
    }

    /// The link as it has to be now, unless the owner is gone or going.
    async fn present_link(
        &self,
        link: &OwnerLink,
        dependent: &ObjectId,
    ) -> Result<Option<OwnerLink>, Error> {
        let client = self.options.client;
        let candidates = [true, false].map(|is_namespaced| link.owner_of(dependent, is_namespaced));
        if candidates.iter().any(|owner| self.is_only_planned(owner)) {
            return Ok(Some(OwnerLink { uid: PLANNED_UID.into(), ..link.clone() }));
        }
        let kind = match client.discovery().kind_of(&candidates[0]).await? {
            None => present_kind(client, &candidates[0], None).await?,
            served => served,
        };
        let Some(kind) = kind.filter(|kind| !kind.namespaced || dependent.namespace.is_some())
        else {
            return Ok(None);
        };
        let owner =
            client.metadata(&kind.path_to(&link.owner_of(dependent, kind.namespaced))).await?;
        let uid =
            owner.filter(|owner| owner.deletion_timestamp.is_none()).and_then(|owner| owner.uid);
        Ok(uid.map(|uid| OwnerLink { uid, api_version: kind.resource.api_version, ..link.clone() }))
    }

    async fn rebind_volume(&self, claim: &SavedObject) -> Result<RestoreReport, Error> {
        let mut report = RestoreReport::default();
        let Some(id) = volumes::volume_of(claim).filter(|id| !self.created.contains(id)) else {
            return Ok(report);
        };
        let uid = match self.restored(&claim.id).await? {
            None => PLANNED_UID.into(),
            Some((_, live)) if live["spec"]["volumeName"] != id.name => return Ok(report),
            Some((_, live)) if live["status"]["phase"] == "Bound" => return Ok(report),
            Some((_, live)) => json::text(&live["metadata"]["uid"]).to_owned(),
        };
        let path = ObjectPath::new(kinds::VOLUME, None, &id.name);
        let Some(volume) = self.options.client.get::<Value>(&path).await? else {
            report.findings.push(volumes::volume_gone(&claim.id, &id));
            return Ok(report);
        };
        if let Some(body) = volumes::rebind(claim, &uid, &volume) {
            self.options.write(WriteTarget::Replace(&path), &body).await?;
            report.steps.push((Action::Update, id));
        }
        Ok(report)
    }

    async fn restored(&self, id: &ObjectId) -> Result<Option<(ObjectPath, Value)>, Error> {
        let Some(api) = self.api(id) else { return Ok(None) };
        let path = api.kind.path_to(id);
        let live = self.read_restored(&path, self.created.contains(id), id).await?;
        Ok(live.map(|live| (path, live)))
    }
}
