//! What the API server would hold, with its preconditions, and every earlier version for stale caches.

use std::collections::BTreeMap;
use std::sync::Arc;

use machinist_api::node::MachineOSNode;
use serde_json::{Value, from_value, json};

use crate::objects::Node;

/// One kind. Each entry of the log is a watch event.
pub(super) struct Table<K> {
    objects: BTreeMap<String, (Value, Arc<K>)>,
    pub(super) log: Vec<(String, Option<Arc<K>>)>,
}

pub(super) type Nodes = Table<Node>;
pub(super) type Objects = Table<MachineOSNode>;

impl<K: serde::de::DeserializeOwned> Table<K> {
    pub(super) fn new() -> Self {
        Self { objects: BTreeMap::new(), log: Vec::new() }
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<K>> {
        self.objects.get(name).map(|(_, object)| object.clone())
    }

    pub(super) fn json(&self, name: &str) -> Option<Value> {
        self.objects.get(name).map(|(json, _)| json.clone())
    }

    pub(super) fn create(&mut self, name: &str, mut object: Value) {
        if !self.objects.contains_key(name) {
            object["metadata"]["name"] = name.into();
            object["metadata"]["uid"] = format!("uid-{}", self.log.len()).into();
            self.put(name, object);
        }
    }

    /// Returns whether the object exists and has the version that the patch asks for.
    pub(super) fn patch(&mut self, name: &str, patch: &Value) -> bool {
        let version = &patch["metadata"]["resourceVersion"];
        let is_current =
            |it: &Value| version.is_null() || it["metadata"]["resourceVersion"] == *version;
        let Some(mut object) = self.json(name).filter(is_current) else { return false };
        json_patch::merge(&mut object, patch);
        if object != self.objects[name].0 {
            self.put(name, object);
        }
        true
    }

    pub(super) fn delete(&mut self, name: &str) {
        if self.objects.remove(name).is_some() {
            self.log.push((name.to_owned(), None));
        }
    }

    fn put(&mut self, name: &str, mut object: Value) {
        object["metadata"]["resourceVersion"] = self.log.len().to_string().into();
        object["metadata"]["generation"] = json!(self.log.len());
        let typed = Arc::new(from_value::<K>(object.clone()).unwrap());
        self.log.push((name.to_owned(), Some(typed.clone())));
        self.objects.insert(name.to_owned(), (object, typed));
    }
}
