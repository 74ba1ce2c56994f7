//! Parsers for flags whose values are enums of the lower crates, which do not depend on clap.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use oplift_api::{Approval, HookPolicy, Severity, UninstallPolicy};
use oplift_format::catalog::output::Format;

pub fn format() -> impl TypedValueParser<Value = Format> {
    one_of(&[("json", Format::Json), ("yaml", Format::Yaml)])
}

pub fn severity() -> impl TypedValueParser<Value = Severity> {
    one_of(&[
        ("block", Severity::Block),
        ("unchecked", Severity::Unchecked),
        ("warn", Severity::Warn),
    ])
}

pub fn approval() -> impl TypedValueParser<Value = Approval> {
    one_of(&[("Automatic", Approval::Automatic), ("Manual", Approval::Manual)])
}

pub fn hook_policy() -> impl TypedValueParser<Value = HookPolicy> {
    one_of(&[("Run", HookPolicy::Run), ("Skip", HookPolicy::Skip)])
}

pub fn uninstall_policy() -> impl TypedValueParser<Value = UninstallPolicy> {
    one_of(&[
        ("DeleteIfUnused", UninstallPolicy::DeleteIfUnused),
        ("DeleteAll", UninstallPolicy::DeleteAll),
        ("KeepData", UninstallPolicy::KeepData),
        ("Orphan", UninstallPolicy::Orphan),
    ])
}

fn one_of<T: Copy + Send + Sync>(values: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    // With `ignore_case`, clap passes on the text as it was typed.
    PossibleValuesParser::new(values.iter().map(|(name, _)| name)).try_map(move |typed| {
        let found = values.iter().find(|(name, _)| name.eq_ignore_ascii_case(&typed));
        found.map(|(_, value)| *value).ok_or("unknown value")
    })
}
