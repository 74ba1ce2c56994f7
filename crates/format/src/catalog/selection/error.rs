//! Why a part of a catalog cannot be selected.

use oplift_api::{text::some_of, version::Version};

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("there is no package {name:?}; {}", package_hint(.similar.as_deref()))]
    UnknownPackage { name: String, similar: Option<String> },
    #[error("{package} has no channel {channel:?}; its channels are: {}", some_of(.known))]
    UnknownChannel { package: String, channel: String, known: Vec<String> },
    #[error("{}{package} has no version in the range; choose from: {}", channel_prefix(.channel.as_deref()), some_of(.available))]
    NoVersionInRange { package: String, channel: Option<String>, available: Vec<Version> },
    #[error("channel {channel} of {package} would end in several versions with no upgrade path between them, {}; {}", some_of(.heads), heads_hint(.common_successor.as_ref()))]
    SeveralHeads {
        package: String,
        channel: String,
        heads: Vec<Version>,
        common_successor: Option<Version>,
    },
    #[error("the filtered catalog would not be valid: {}. Choose otherwise, or give --keep-catalog", some_of(.0))]
    InvalidResult(Vec<String>),
}

fn package_hint(similar: Option<&str>) -> String {
    match similar {
        Some(similar) => format!("did you mean {similar}?"),
        None => "`oplift list packages` names them".into(),
    }
}

fn channel_prefix(channel: Option<&str>) -> String {
    channel.map(|channel| format!("channel {channel} of ")).unwrap_or_default()
}

fn heads_hint(common_successor: Option<&Version>) -> String {
    match common_successor {
        Some(version) => format!("add {version}, to which they all lead, or keep only one"),
        None => "keep only one of them".into(),
    }
}
