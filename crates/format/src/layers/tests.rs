use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::*;
use crate::{files::Files, testing::files};

/// Writes names straight into the header, since the tar crate refuses the bad ones.
fn typed_layer(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, kind, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(*kind);
        let content = if kind.is_file() { text } else { "" };
        if !kind.is_file() && !text.is_empty() {
            header.set_link_name(text).unwrap();
        }
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn layer(entries: &[(&str, &str)]) -> Vec<u8> {
    let regular: Vec<_> =
        entries.iter().map(|(path, text)| (*path, EntryType::Regular, *text)).collect();
    typed_layer(&regular)
}

fn apply(layers: &[Vec<u8>], root: &str) -> Result<Files, Error> {
    unpack(layers.iter().map(Vec::as_slice), root, |_| true, limits::BUNDLE, whole)
}

#[test]
fn later_layers_replace_and_hide() {
    let lower = layer(&[
        ("./a/keep", "1"),
        ("a/gone", "1"),
        ("a/dir/x", "1"),
        ("a/dirt", "1"),
        ("b/old", "1"),
        ("c", "1"),
    ]);
    let upper = layer(&[
        ("/a/keep", "2"),
        ("a/.wh.gone", ""),
        ("a/.wh.dir", ""),
        ("b/new", "2"),
        ("b/.wh..wh..opq", ""),
        ("c/d", "2"),
    ]);
    let expected = files(&[("a/keep", "2"), ("a/dirt", "1"), ("b/new", "2"), ("c/d", "2")]);
    assert_eq!(apply(&[lower, upper], "").unwrap(), expected);
}

#[test]
fn only_the_root_is_kept_and_it_can_be_hidden_whole() {
    let base = typed_layer(&[
        ("bin/sh", EntryType::Symlink, "busybox"),
        ("configs2/x", EntryType::Regular, "1"),
    ]);
    let old = layer(&[("configs/old", "1")]);
    let new = layer(&[(".wh.configs", ""), ("configs/new", "2")]);
    assert_eq!(apply(&[base, old, new], "/configs/").unwrap(), files(&[("new", "2")]));
}

#[test]
fn paths_and_links_cannot_leave_the_image() {
    let climbing = apply(&[layer(&[("a/../../etc/passwd", "x")])], "");
    assert!(matches!(climbing, Err(Error::Escapes(_))));
    for kind in [EntryType::Symlink, EntryType::Link] {
        let linked = apply(&[typed_layer(&[("a", kind, "/etc/passwd")])], "");
        assert!(matches!(linked, Err(Error::NotRegular(_))));
    }
}

#[test]
fn a_hard_link_is_a_copy() {
    let linked = typed_layer(&[("a", EntryType::Regular, "1"), ("b", EntryType::Link, "a")]);
    assert_eq!(apply(&[linked], "").unwrap(), files(&[("a", "1"), ("b", "1")]));
}

#[test]
fn zstd_may_come_in_several_frames() {
    let archive = layer(&[("a", "1"), ("b", "2")]);
    let skippable = [0x50, 0x2A, 0x4D, 0x18, 2, 0, 0, 0, 7, 7];
    let frames = archive.chunks(700).map(|part| compress_to_vec(part, CompressionLevel::Fastest));
    let stream = frames.flat_map(|frame| [frame, skippable.into()].concat()).collect();
    assert_eq!(apply(&[stream], "").unwrap(), files(&[("a", "1"), ("b", "2")]));
}

#[test]
fn limits_hold_across_layers_and_for_unwanted_files() {
    let limit = Size { download_bytes: 0, unpacked_bytes: 4096, files: 3 };
    let error = |layer: Vec<u8>| {
        unpack([&layer[..], &layer[..]], "", |_| false, limit, whole).unwrap_err().to_string()
    };
    assert!(error(layer(&[("a", ""), ("b", "")])).contains("3 files"));
    assert!(error(layer(&[("a", &"x".repeat(3000))])).contains("unpacked"));
    assert!(error([layer(&[]), vec![0; 9000]].concat()).contains("unpacked"));
}

#[test]
fn a_layer_that_is_built_again_as_advised_is_read() {
    let text = "x".repeat(2000);
    let intact = layer(&[("a", &text)]);
    for (broken, advice) in [
        (intact[..100].to_vec(), "build and push the image again"),
        (
            typed_layer(&[("a", EntryType::Symlink, "b")]),
            "a is a link or a device; put a regular file there",
        ),
    ] {
        let message = apply(&[broken], "").unwrap_err().to_string();
        assert!(message.ends_with(advice), "{message}");
    }
    assert_eq!(apply(&[intact], "").unwrap(), files(&[("a", &text)]));
}
