//! Waiting for objects to reach a state.

use serde_json::Value;

use super::Api;
use crate::wait::eventually;

/// An object's condition of this type, or null.
pub fn condition<'a>(object: &'a Value, condition_type: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == condition_type).unwrap_or(&Value::Null)
}

/// Formats an object for a failure message.
fn shown(mut object: Value) -> String {
    object["metadata"].as_object_mut().and_then(|metadata| metadata.remove("managedFields"));
    format!("{object:#}")
}

impl Api {
    /// Waits until an object exists and passes `check`, and gives it.
    pub async fn wait_for(&self, kind: &str, name: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.wait_until(kind, name, "is as expected", &check).await
    }

    /// Waits until an object exists, and gives it.
    pub async fn wait_exists(&self, kind: &str, name: &str) -> Value {
        self.wait_until(kind, name, "exists", &|_| true).await
    }

    /// Waits until a condition has `status`, and gives the object.
    pub async fn wait_condition(
        &self,
        kind: &str,
        name: &str,
        condition_type: &str,
        status: &str,
    ) -> Value {
        let check = |object: &Value| condition(object, condition_type)["status"] == status;
        self.wait_until(kind, name, &format!("has {condition_type}={status}"), &check).await
    }

    /// Waits until an object does not exist.
    pub async fn wait_gone(&self, kind: &str, name: &str) {
        eventually(&format!("{kind} {name} is gone"), async || {
            match self.try_get(kind, name).await {
                Err(error) if error.code == 404 => Ok(()),
                Err(error) => Err(error.to_string()),
                Ok(object) => Err(shown(object)),
            }
        })
        .await;
    }

    /// Waits until the list of a kind passes `check`, and gives it.
    pub async fn wait_list(&self, kind: &str, check: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        self.wait_list_until(kind, &check).await
    }

    /// Waits for an event with this reason about an object called `name`, and gives it.
    pub async fn wait_event(&self, name: &str, reason: &str) -> Value {
        eventually(&format!("{name} has the event {reason}"), async || {
            let events = self.events(name).await;
            let found = events.iter().find(|event| event["reason"] == reason).cloned();
            found.ok_or_else(|| events.into_iter().map(shown).collect::<String>())
        })
        .await
    }

    /// Creates CustomResourceDefinitions, and waits until their kinds are served.
    pub async fn install_crds(&self, crds: &[Value]) {
        for crd in crds {
            self.create(crd.clone()).await;
        }
        for crd in crds {
            let text = |pointer| crd.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            let kind = format!("{}.{}", text("/spec/names/kind"), text("/spec/group"));
            eventually(&format!("{kind} can be listed"), async || self.try_list(&kind, "").await)
                .await;
        }
    }

    // These two take `dyn` so that they are compiled once, not once for each closure.

    async fn wait_until(
        &self,
        kind: &str,
        name: &str,
        what: &str,
        check: &dyn Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("{kind} {name} {what}"), async || {
            let object = self.try_get(kind, name).await.map_err(|error| error.to_string())?;
            if check(&object) { Ok(object) } else { Err(shown(object)) }
        })
        .await
    }

    async fn wait_list_until(&self, kind: &str, check: &dyn Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually(&format!("the list of {kind} is as expected"), async || {
            let objects = self.try_list(kind, "").await.map_err(|error| error.to_string())?;
            if check(&objects) {
                return Ok(objects);
            }
            Err(format!("[{}]", objects.into_iter().map(shown).collect::<Vec<_>>().join(", ")))
        })
        .await
    }
}
