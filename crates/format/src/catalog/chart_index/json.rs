//! Reads an index in JSON, one version at a time.

use std::{fmt, io::Read};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{Collector, Error, Packages, package};
use crate::{catalog::Package, document};

pub(super) fn read(file: impl Read, collector: &Collector<'_>) -> Result<Packages, Error> {
    // serde_json reads single bytes, which is fast only from a `BufReader`.
    let mut json = serde_json::Deserializer::from_reader(std::io::BufReader::new(file));
    let packages = json.deserialize_map(Root(collector)).and_then(|it| json.end().map(|()| it));
    packages.map_err(|error| document::Error::Json(error.to_string()))?.ok_or(Error::NoEntries)
}

struct Root<'a>(&'a Collector<'a>);
struct Entries<'a>(&'a Collector<'a>);
struct Versions<'a>(&'a Collector<'a>, &'a str);

/// Reads a value with a visitor that has state.
struct With<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for With<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<V::Value, D::Error> {
        json.deserialize_any(self.0)
    }
}

impl<'de> Visitor<'de> for Root<'_> {
    type Value = Option<Packages>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an index")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut packages = None;
        while let Some(key) = map.next_key::<String>()? {
            if key == "entries" {
                packages = Some(map.next_value_seed(With(Entries(self.0)))?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(packages)
    }
}

impl<'de> Visitor<'de> for Entries<'_> {
    type Value = Packages;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of charts")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Packages, A::Error> {
        let mut packages = Packages::new();
        while let Some(chart) = map.next_key::<String>()? {
            if self.0.wants(&chart) {
                let package = map.next_value_seed(With(Versions(self.0, &chart)))?;
                packages.insert(chart, package);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(packages)
    }
}

impl<'de> Visitor<'de> for Versions<'_> {
    type Value = Package;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of versions")
    }

    fn visit_unit<E>(self) -> Result<Package, E> {
        Ok(Package::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Package, A::Error> {
        let Self(collector, chart) = self;
        let mut entries = Vec::new();
        while let Some(fields) = list.next_element::<Value>()? {
            entries.extend(collector.entry(chart, &fields).map_err(de::Error::custom)?);
        }
        Ok(package(chart, entries))
    }
}
