//! From the documents of a file to its objects.

use std::sync::Arc;

use kube::Resource;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_yaml::{Document, Node};

use super::FileObject;
use crate::finding::{Finding, Report};

const MAX_LIST_ITEMS: usize = 100_000;
/// The API server takes requests of up to 3 MiB.
const MAX_OBJECT_BYTES: usize = 3 << 20;
/// This bounds the memory of an object's JSON. A real object of 3 MiB has half as many.
const MAX_OBJECT_NODES: usize = 250_000;

/// Adds the object that a document is, or the objects that it lists.
pub(super) fn flatten(
    file: &Arc<str>,
    document: Document,
    objects: &mut Vec<FileObject>,
    report: &mut Report,
) {
    let mut pending = vec![(document, String::new(), String::new())];
    while let Some((mut document, list_version, item_kind)) = pending.pop() {
        let root = document.root();
        // The API server leaves the type out of the items of a typed list.
        let api_version = text(root, "apiVersion").map_or(list_version, str::to_owned);
        let kind = text(root, "kind").map_or(item_kind, str::to_owned);
        let line = Some(root.line());
        if kind.is_empty() || !root.is_mapping() {
            report.errors.push(Finding::in_file(file, line, why_not_an_object(root)));
        } else if let Some(item_kind) = kind.strip_suffix("List")
            && let Some(items) = document.take_items("items")
        {
            if items.len() > MAX_LIST_ITEMS {
                let cause = format!("the list has more than {MAX_LIST_ITEMS} items");
                return report.errors.push(Finding::in_file(file, line, cause));
            }
            report.warnings.extend(repeated_keys(file, document.root()));
            let version = if item_kind.is_empty() { "" } else { &api_version };
            let first = pending.len();
            pending.extend(items.map(|item| (item, version.to_owned(), item_kind.to_owned())));
            pending[first..].reverse();
        } else {
            objects.push(FileObject::new(file.clone(), api_version, kind, document));
        }
    }
}

/// Whether a document that lies in a folder is, or was meant to be, a Kubernetes object.
pub(super) fn may_be_meant(document: Node) -> bool {
    let ignition = ["spec", "config", "ignition"].into_iter().try_fold(document, Node::get);
    text(document, "kind").is_some_and(|kind| !kind.is_empty())
        || text(document, "apiVersion") == Some(&MachineConfig::api_version(&()))
        || ignition.is_some_and(Node::is_mapping)
}

pub(super) fn repeated_keys(file: &str, object: Node) -> impl Iterator<Item = Finding> {
    object.repeated_keys().into_iter().map(move |(line, key)| {
        Finding::in_file(
            file,
            Some(line),
            format!("{key} is repeated, and only this last one counts"),
        )
    })
}

/// Why an object is too large to be decoded, if it is.
pub(super) fn excess(object: Node) -> Option<String> {
    let size = object.size();
    if size.bytes > MAX_OBJECT_BYTES {
        Some(format!(
            "it is over the limit of {} MiB that the API server has for one object. Compress large \
             files, or give them an https source",
            MAX_OBJECT_BYTES >> 20
        ))
    } else if size.nodes > MAX_OBJECT_NODES {
        Some(format!("it is over the limit of {MAX_OBJECT_NODES} keys and values for one object"))
    } else {
        None
    }
}

fn text<'a>(document: Node<'a>, key: &str) -> Option<&'a str> {
    document.get(key)?.as_str()
}

fn why_not_an_object(document: Node) -> &'static str {
    if document.get("ignition").is_some_and(Node::is_mapping) {
        "this is a bare Ignition config: put it under spec.config of a MachineConfig"
    } else if document.items().is_some() {
        "this is a bare list: make it the items of a `kind: List`"
    } else {
        "this is not a Kubernetes object: it has no kind"
    }
}
