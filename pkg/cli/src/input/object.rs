//! An object as a file holds it.

use std::sync::Arc;

use machinist_butane::Translation;
use machinist_yaml::{Document, Node};
use serde_json::Value;

use crate::finding::{Finding, Place};

/// A Kubernetes object of any kind, which knows the file and the line of each of its fields.
///
/// It stays in the reader's compact form, since JSON values take many times the memory.
#[derive(Debug, Clone)]
pub(crate) struct FileObject {
    file: Arc<str>,
    api_version: String,
    kind: String,
    name: String,
    body: Arc<Body>,
}

#[derive(Debug)]
enum Body {
    Yaml(Document),
    Butane(Box<Translation>),
}

impl FileObject {
    /// The items of a typed list may leave their type out, so the caller gives it.
    pub(super) fn new(
        file: Arc<str>,
        api_version: String,
        kind: String,
        document: Document,
    ) -> Self {
        let metadata = document.root().get("metadata");
        let name = metadata.and_then(|it| it.get("name")?.as_str()).unwrap_or_default().to_owned();
        Self { file, api_version, kind, name, body: Arc::new(Body::Yaml(document)) }
    }

    pub(super) fn of_butane(file: Arc<str>, translation: Translation) -> Self {
        let object = &translation.machine_config;
        let [api_version, kind, name] =
            [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
                .map(|text| text.as_str().unwrap_or_default().to_owned());
        Self { file, api_version, kind, name, body: Arc::new(Body::Butane(Box::new(translation))) }
    }

    pub(crate) fn api_version(&self) -> &str {
        &self.api_version
    }

    pub(crate) fn kind(&self) -> &str {
        &self.kind
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Builds the whole object as JSON.
    pub(crate) fn value(&self) -> Value {
        let mut value = self.value_at(&[]);
        if let Value::Object(fields) = &mut value {
            fields.entry("apiVersion").or_insert(self.api_version().into());
            fields.entry("kind").or_insert(self.kind().into());
        }
        value
    }

    /// Builds one field as JSON, which is `null` if the field is absent.
    pub(super) fn value_at(&self, keys: &[&str]) -> Value {
        match &*self.body {
            Body::Yaml(document) => {
                let node = keys.iter().try_fold(document.root(), |node, key| node.get(key));
                node.map(Node::to_value).unwrap_or_default()
            }
            Body::Butane(translation) => {
                keys.iter().fold(&translation.machine_config, |value, key| &value[key]).clone()
            }
        }
    }

    /// The object's YAML. `None` if it was translated from Butane.
    pub(super) fn yaml(&self) -> Option<Node<'_>> {
        match &*self.body {
            Body::Yaml(document) => Some(document.root()),
            Body::Butane(_) => None,
        }
    }

    /// Why the object is too large to be decoded, if it is.
    pub(crate) fn excess(&self) -> Option<String> {
        super::documents::excess(self.yaml()?)
    }

    pub(super) fn file(&self) -> &str {
        &self.file
    }

    /// The place of a field such as `spec.containers[0].name`, or else of its nearest parent.
    pub(crate) fn place(&self, field: &str) -> Place {
        let line = match &*self.body {
            Body::Yaml(document) => document.root().line_of(field),
            Body::Butane(translation) => translation.line_of(field),
        };
        Place { file: self.file.to_string(), line: Some(line) }
    }

    pub(crate) fn finding(&self, field: &str, cause: impl ToString) -> Finding {
        Finding {
            place: Some(self.place(field)),
            object: format!("{} {}", self.kind, self.name).trim_end().to_owned(),
            field: field.to_owned(),
            cause: cause.to_string(),
        }
    }
}
