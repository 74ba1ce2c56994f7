//! Converts a set of manifests together, because the other tools' names are per namespace and
//! oplift's are cluster-wide.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    self as api, ObjectId, SubscriptionSpec,
    json::Edit,
    kinds::{self, CATALOG_SOURCE, CLUSTER_CATALOG, Kind, OPERATOR_GROUP},
};
use oplift_format::object::Object;
use serde_json::{Value, json};

use super::{
    Converted, Error, FLUX_SOURCE_KINDS, Note, argo,
    chart::{ChartCatalog, ChartInstall},
    common::all,
    fields::{self, Fields},
    flux,
};

#[derive(Debug, Default)]
pub struct Conversion {
    pub catalogs: Vec<ConvertedObject>,
    pub subscriptions: Vec<ConvertedObject>,
    pub notes: Vec<Note>,
}

/// One of oplift's objects.
#[derive(Debug, Clone)]
pub struct ConvertedObject {
    pub object: Object,
    /// The object that it was converted from, or its own id if it needed no conversion.
    pub origin: ObjectId,
}

impl ConvertedObject {
    pub fn is_converted(&self) -> bool {
        self.origin != *self.object.id()
    }

    /// The Catalog that a Subscription names.
    pub fn catalog(&self) -> Option<&str> {
        self.object.body()["spec"]["catalog"].as_str()
    }

    fn package(&self) -> &str {
        self.object.body()["spec"]["package"].as_str().unwrap_or(&self.object.id().name)
    }

    pub fn set_catalog(&mut self, name: Option<&str>) {
        let body = self.object.body_mut();
        let path = ["spec", "catalog"];
        match name {
            Some(name) => body.set(&path, name),
            None => drop(body.unset(&path)),
        }
    }

    /// Copies labels and annotations from a manifest, but not from a live object: a tool that
    /// tracks objects by them would treat the new object as its own, and prune it.
    fn new(kind: Kind, name: &str, spec: &Value, origin: &Object) -> Self {
        let id = ObjectId::new(kind, None, name);
        let mut object = Object::generated(id, json!({"spec": spec}));
        if origin.body()["metadata"]["uid"].is_null() {
            for which in ["labels", "annotations"] {
                let entries = fields::metadata(origin, which).into_iter();
                for (key, value) in entries.filter(|(key, _)| !fields::is_olm_key(key)) {
                    object.body_mut().set(&["metadata", which, &key], value);
                }
            }
        }
        object.drop_server_fields();
        Self { object, origin: origin.id().clone() }
    }

    fn kept(original: &Object) -> Self {
        let mut object = original.clone();
        object.drop_server_fields();
        object.set_namespace(None);
        object.body_mut().unset(&["status"]);
        // The controller adds its finalizer once the package is claimed, and no sooner.
        object.body_mut().unset(&["metadata", "finalizers"]);
        Self { origin: object.id().clone(), object }
    }
}

/// Converts the other tools' objects, keeps oplift's, and adds a note for the rest. `live` objects
/// only provide context, unless a `given` object replaces them.
pub fn manifests(given: &[Object], live: &[Object]) -> Result<Conversion, Error> {
    let given = distinct(given)?;
    let is_replaced = |old: &Object| {
        let same_group = |new: &Object| new.id().namespace == old.id().namespace;
        given.iter().any(|new| new.id() == old.id())
            || (old.id().is(OPERATOR_GROUP) && all(&given, OPERATOR_GROUP).any(same_group))
    };
    let context: Vec<Object> =
        given.iter().chain(live.iter().filter(|old| !is_replaced(old))).cloned().collect();

    let mut conversion = Conversion::default();
    let mut by_package: BTreeMap<String, Vec<(&Object, SubscriptionSpec)>> = BTreeMap::new();
    let mut charts = Vec::new();
    let mut used_sources = Vec::new();
    let mut others = Vec::new();
    for object in &given {
        let id = object.id();
        if id.is(api::CATALOG) {
            conversion.add_catalog(ConvertedObject::kept(object))?;
        } else if id.is(api::SUBSCRIPTION) {
            check_name(id)?;
            conversion.subscriptions.push(ConvertedObject::kept(object));
        } else if id.is(CATALOG_SOURCE) || id.is(CLUSTER_CATALOG) {
            if let Some(spec) = conversion.noted(super::catalog(object)?) {
                conversion.add_catalog(ConvertedObject::new(
                    api::CATALOG,
                    &id.name,
                    &spec,
                    object,
                ))?;
            }
        } else if super::is_install(id) {
            let spec = conversion.noted(super::subscription(object, &context)?);
            let status = &object.body()["status"];
            if !(status["installedCSV"].is_null() && status["install"].is_null()) {
                let advice = "OLM has installed it; on that cluster, use `oplift adopt` instead";
                conversion.notes.push(Note::new(object, advice));
            }
            let package = spec.package.clone().unwrap_or_default();
            by_package.entry(package).or_default().push((object, spec));
        } else if id.is(kinds::HELM_RELEASE) {
            let read = |it: &mut Fields<'_>| flux::release(it, &context, &mut used_sources);
            charts.extend(conversion.noted(Fields::read(object, read)?).map(|it| (object, it)));
        } else if id.is(kinds::APPLICATION) {
            let installs = conversion.noted(Fields::read(object, argo::application)?);
            charts.extend(installs.into_iter().map(|it| (object, it)));
        } else {
            others.push(object);
        }
    }
    for (package, copies) in &by_package {
        conversion.add_subscription(package, copies)?;
    }
    for (origin, install) in &charts {
        conversion.add_chart(origin, install)?;
    }
    let bundles = by_package.values().flatten().map(|(_, spec)| spec);
    let specs: Vec<_> = bundles.chain(charts.iter().map(|(_, install)| &install.spec)).collect();
    for other in others.into_iter().filter(|other| !used_sources.contains(other.id())) {
        if !other.id().is(kinds::HELM_REPOSITORY) {
            conversion.notes.extend(left_out(other, &specs));
        } else if let Some(catalog) =
            conversion.noted(Fields::read(other, flux::standalone_catalog)?)
        {
            conversion.add_chart_catalog(&catalog)?;
        }
    }
    Ok(conversion)
}

/// Removes duplicates. Two different specs for one object are an error.
fn distinct(objects: &[Object]) -> Result<Vec<Object>, Error> {
    let mut seen = BTreeMap::new();
    let mut distinct = Vec::new();
    for object in objects {
        match seen.insert(object.id(), &object.body()["spec"]) {
            None => distinct.push(object.clone()),
            Some(spec) if *spec == object.body()["spec"] => {}
            Some(_) => {
                return Err(
                    Note::new(object, "it is given twice, and the two differ; keep one").into()
                );
            }
        }
    }
    Ok(distinct)
}

fn check_name(id: &ObjectId) -> Result<(), Error> {
    api::check_name(&id.name).map_err(|rule| {
        Note { object: id.clone(), message: format!("metadata.name: it is not valid; {rule}") }
            .into()
    })
}

/// `specs` are those of the converted Subscriptions.
fn left_out(object: &Object, specs: &[&SubscriptionSpec]) -> Option<Note> {
    let id = object.id();
    let namespaces: BTreeSet<_> = specs.iter().map(|spec| &spec.namespace).collect();
    let mut references = specs.iter().flat_map(|spec| &spec.values_from);
    let cause = if id.is(OPERATOR_GROUP) {
        if namespaces.contains(&id.namespace) {
            return None;
        }
        "it only sets the scope of Subscriptions in its namespace, and none was given"
    } else if id.is(kinds::NAMESPACE) && namespaces.contains(&Some(id.name.clone())) {
        if ["labels", "annotations"].iter().all(|which| fields::metadata(object, which).is_empty())
        {
            return None;
        }
        "oplift creates it without these labels and annotations; apply it first with kubectl"
    } else if references.any(|reference| reference.object("") == *id) {
        "a Subscription reads its values from it, so keep applying it"
    } else if FLUX_SOURCE_KINDS.into_iter().any(|kind| id.is(kind)) {
        "it is converted along with a HelmRelease that refers to it, and none was given"
    } else {
        "oplift has no counterpart to it; apply it with kubectl if it is still needed"
    };
    Some(Note::new(object, format_args!("left out: {cause}")))
}

impl Conversion {
    fn noted<T>(&mut self, converted: Converted<T>) -> T {
        for note in converted.notes {
            // Subscriptions that share an OperatorGroup share its notes.
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        converted.spec
    }

    fn add_catalog(&mut self, new: ConvertedObject) -> Result<(), Error> {
        check_name(&ObjectId { name: new.object.id().name.clone(), ..new.origin.clone() })?;
        match self.catalogs.iter().find(|old| old.object.id() == new.object.id()) {
            None => self.catalogs.push(new),
            Some(old) if old.object.body()["spec"] == new.object.body()["spec"] => {}
            Some(old) => {
                let message =
                    format!("{} would become a Catalog of the same name; rename one", old.origin);
                return Err(Note { object: new.origin, message }.into());
            }
        }
        Ok(())
    }

    fn add_chart_catalog(&mut self, catalog: &ChartCatalog) -> Result<(), Error> {
        let ChartCatalog { name, spec, origin } = catalog;
        self.add_catalog(ConvertedObject::new(api::CATALOG, name, spec, origin))
    }

    fn add_chart(&mut self, origin: &Object, install: &ChartInstall) -> Result<(), Error> {
        let package = install.spec.package.as_deref().unwrap_or_default();
        if let Some(first) = self.subscriptions.iter().find(|made| made.package() == package) {
            let message = format!(
                "{} installs {package} too, and oplift runs one release of a chart in a cluster; convert one",
                first.origin
            );
            return Err(Note::new(origin, message).into());
        }
        if !origin.body()["status"].is_null() {
            let advice =
                "it comes from a cluster; there, use `oplift adopt` to take over what runs";
            self.noted(Converted { spec: (), notes: vec![Note::new(origin, advice)] });
        }
        if let Some(catalog) = &install.catalog {
            self.add_chart_catalog(catalog)?;
        }
        self.add_named(&install.name, package, install.spec.clone(), origin)
    }

    /// One Subscription holds a package, so copies of an operator become its tenants.
    fn add_subscription(
        &mut self,
        package: &str,
        copies: &[(&Object, SubscriptionSpec)],
    ) -> Result<(), Error> {
        let [(origin, first), others @ ..] = copies else { return Ok(()) };
        let mut spec = first.clone();
        if let Some((second, _)) = others.first() {
            spec = as_tenants(copies).ok_or_else(|| Note::new(second, format_args!(
                "{} installs {package} too. oplift runs one version of an operator, and several copies only if they have the same settings and each watches its own namespace; make them so, or convert one",
                origin.id()
            )))?;
            let message = format!(
                "it and the other Subscriptions to {package} became one, with spec.tenants"
            );
            self.notes.push(Note::new(origin, message));
        }
        self.add_named(&origin.id().name, package, spec, origin)
    }

    /// Adds a Subscription, under the package's name if it cannot have the `wanted` one.
    fn add_named(
        &mut self,
        wanted: &str,
        package: &str,
        mut spec: SubscriptionSpec,
        origin: &Object,
    ) -> Result<(), Error> {
        let is_free = |name: &&str| {
            api::check_name(name).is_ok()
                && self.subscriptions.iter().all(|made| made.object.id().name != *name)
        };
        let Some(name) = [wanted, package].into_iter().find(is_free) else {
            check_name(origin.id())?;
            return Err(Note::new(origin, "another Subscription has its name; rename one").into());
        };
        if name != wanted {
            self.notes.push(Note::new(
                origin,
                format_args!("its name is taken or not valid, so it is now called {name}"),
            ));
        }
        if spec.package.as_deref() == Some(name) {
            spec.package = None;
        }
        self.subscriptions.push(ConvertedObject::new(
            api::SUBSCRIPTION,
            name,
            &json!(spec),
            origin,
        ));
        Ok(())
    }
}

fn as_tenants(copies: &[(&Object, SubscriptionSpec)]) -> Option<SubscriptionSpec> {
    let mut tenants = BTreeSet::new();
    let mut shared = None;
    for (_, spec) in copies {
        let mut rest = spec.clone();
        let home = rest.namespace.take()?;
        let is_own = std::mem::take(&mut rest.watch_namespaces) == [home.as_str()];
        if !is_own || *shared.get_or_insert_with(|| rest.clone()) != rest {
            return None;
        }
        tenants.insert(home);
    }
    Some(SubscriptionSpec { tenants: tenants.into_iter().collect(), ..shared? })
}
