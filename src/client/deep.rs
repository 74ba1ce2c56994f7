//! Lets kube's watches decode objects of any depth that the API server stores.
//!
//! One object over serde_json's 128 levels would break the watch of its whole kind. That holds for a
//! watch of metadata too, since `managedFields` is as deep as the object.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Resource, core::WatchEvent, runtime::watcher::Event};
use oplift_format::document;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _},
};
use serde_json::value::RawValue;

/// A `K` that is first taken as raw text, for which serde_json has no limit.
#[derive(Debug, Clone)]
pub struct Deep<K>(K);

impl<K> Deep<K> {
    pub fn unwrap_event(event: Event<Self>) -> Event<K> {
        match event {
            Event::Apply(Self(object)) => Event::Apply(object),
            Event::Delete(Self(object)) => Event::Delete(object),
            Event::InitApply(Self(object)) => Event::InitApply(object),
            Event::Init => Event::Init,
            Event::InitDone => Event::InitDone,
        }
    }

    pub(super) fn unwrap_watch_event(event: WatchEvent<Self>) -> WatchEvent<K> {
        match event {
            WatchEvent::Added(Self(object)) => WatchEvent::Added(object),
            WatchEvent::Modified(Self(object)) => WatchEvent::Modified(object),
            WatchEvent::Deleted(Self(object)) => WatchEvent::Deleted(object),
            WatchEvent::Bookmark(bookmark) => WatchEvent::Bookmark(bookmark),
            WatchEvent::Error(status) => WatchEvent::Error(status),
        }
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Deep<K> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(parser)?.get();
        document::from_json(text.as_bytes()).map(Self).map_err(D::Error::custom)
    }
}

impl<K: Resource> Resource for Deep<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn kind(resource: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(resource)
    }

    fn group(resource: &Self::DynamicType) -> Cow<'_, str> {
        K::group(resource)
    }

    fn version(resource: &Self::DynamicType) -> Cow<'_, str> {
        K::version(resource)
    }

    fn plural(resource: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}

#[cfg(test)]
mod tests {
    use kube::core::{DynamicObject, ObjectList, PartialObjectMeta};

    use super::*;

    #[test]
    fn kube_decodes_events_and_lists_of_deep_objects() {
        type Metadata = Deep<PartialObjectMeta<DynamicObject>>;
        let fields = format!("{}1{}", r#"{"f:a":"#.repeat(200), "}".repeat(200));
        let object =
            format!(r#"{{"metadata":{{"name":"a","managedFields":[{{"fieldsV1":{fields}}}]}}}}"#);
        let event = serde_json::from_str(&format!(r#"{{"type":"ADDED","object":{object}}}"#));
        let Ok(WatchEvent::<Metadata>::Added(added)) = event else { panic!("{event:?}") };
        let list = format!(r#"{{"kind":"List","apiVersion":"v1","items":[{object}]}}"#);
        let list: ObjectList<Metadata> = serde_json::from_str(&list).unwrap();
        assert_eq!(added.meta().name.as_deref(), Some("a"));
        assert_eq!(list.items[0].meta(), added.meta());
    }
}
