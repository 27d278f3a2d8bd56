//! Indexes that join selectors and labels without looking at every object.
//!
//! Each gives candidates: all that match, and some that may not. The caller applies the selector.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::ObjectMeta;

use super::{Index, Informer, Object};

/// The entry of selectors that require no label to have a value, and so may select anything.
const ANY_LABELS: &str = "";

/// Finds the objects that a selector may select.
#[derive(Clone)]
pub struct LabelIndex<K>(Index<K>);

impl<K: Object> LabelIndex<K> {
    /// Files `informer`'s objects under their labels.
    pub fn new(informer: &Informer<K>) -> Self {
        Self(informer.index(|object| labels(object.meta()).collect()))
    }

    /// In no order. An object that is relabelled meanwhile can be there twice.
    pub fn candidates(&self, selector: &LabelSelector) -> Vec<Arc<K>> {
        let meeting = |any_of: Vec<String>| -> Vec<_> {
            any_of.iter().flat_map(|label| self.0.get(label)).collect()
        };
        let fewest = requirements(selector).map(meeting).min_by_key(Vec::len);
        fewest.unwrap_or_else(|| self.0.informer.list())
    }
}

/// Finds the objects whose selector may select another object.
#[derive(Clone)]
pub struct SelectorIndex<K>(Index<K>);

impl<K: Object> SelectorIndex<K> {
    /// Files `informer`'s objects under their selectors. One that has none selects nothing.
    pub fn new(informer: &Informer<K>, selector: fn(&K) -> Option<&LabelSelector>) -> Self {
        let entries = |selector: &LabelSelector| {
            requirements(selector).next().unwrap_or_else(|| vec![ANY_LABELS.to_owned()])
        };
        Self(informer.index(move |object| selector(object).map(entries).unwrap_or_default()))
    }

    /// In no order.
    pub fn candidates(&self, selected: &ObjectMeta) -> Vec<Arc<K>> {
        let entries = labels(selected).chain([ANY_LABELS.to_owned()]);
        entries.flat_map(|entry| self.0.get(&entry)).collect()
    }
}

fn entry(key: &str, value: &str) -> String {
    format!("{key}={value}")
}

fn labels(object: &ObjectMeta) -> impl Iterator<Item = String> {
    object.labels.iter().flatten().map(|(key, value)| entry(key, value))
}

/// Lists of labels such that every selected object has one label of each.
fn requirements(selector: &LabelSelector) -> impl Iterator<Item = Vec<String>> {
    let equal = selector.match_labels.iter().flatten();
    let among = selector.match_expressions.iter().flatten().filter(|e| e.operator == "In");
    equal.map(|(key, value)| vec![entry(key, value)]).chain(among.map(|expression| {
        expression.values.iter().flatten().map(|value| entry(&expression.key, value)).collect()
    }))
}
