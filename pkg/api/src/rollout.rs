//! `spec.rollout` of a MachineOSPolicy, and what the rollout controller stores on a pool.

mod record;

use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub use self::record::*;
use crate::os_build::schema;
use crate::period::Period;

/// How machinist updates the pool's nodes. `maxUnavailable` and `paused` are on the pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutPolicy {
    /// The first nodes to get each image. The others wait until those have proved it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanaryPolicy>,
    /// The times at which a node's drain may begin. If there are none, it may begin at any time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// How long a drain may take before the node gives way to another. The default is 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Period::positive_schema")]
    pub drain_timeout: Option<Period>,
    /// Whether a drain evicts pods that no controller would create again. If not, they block it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub evict_unmanaged_pods: bool,
    /// Whether a drain evicts pods that have an emptyDir on disk, whose data is then lost. If not,
    /// they block it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delete_empty_dir_data: bool,
    /// How long a node may take to come back from its reboot and pass the gate. The default is 20m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Period::positive_schema")]
    pub reboot_timeout: Option<Period>,
    /// How many nodes may pull an image at one time. The default is 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_staging: Option<u32>,
    /// The Secret, in the manager's namespace, with which nodes pull the pool's images. The default
    /// is the login for the pool's repository in the base's pull Secret, unless a pool pushes with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::object_name")]
    pub pull_secret_name: Option<String>,
    /// The paths that may change on a running node, without a drain or a reboot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub live: Vec<LiveRule>,
    /// Keys of Secrets that each node keeps as files under `/run`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 32),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"])
    )]
    pub secrets: Vec<SecretFile>,
}

impl RolloutPolicy {
    /// `canary.nodes`, or its default.
    pub fn canary_nodes(&self) -> usize {
        self.canary.as_ref().and_then(|canary| canary.nodes).unwrap_or(1) as usize
    }

    /// `canary.soak`, or its default.
    pub fn soak(&self) -> Duration {
        minutes_unless(self.canary.as_ref().and_then(|canary| canary.soak), 10)
    }

    /// `drainTimeout`, or its default.
    pub fn drain_timeout(&self) -> Duration {
        minutes_unless(self.drain_timeout, 60)
    }

    /// `rebootTimeout`, or its default.
    pub fn reboot_timeout(&self) -> Duration {
        minutes_unless(self.reboot_timeout, 20)
    }

    /// `maxStaging`, or its default.
    pub fn max_staging(&self) -> usize {
        self.max_staging.unwrap_or(10) as usize
    }
}

fn minutes_unless(period: Option<Period>, minutes: u64) -> Duration {
    period.map_or(Duration::from_mins(minutes), |period| period.0)
}

/// The first nodes to get each image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CanaryPolicy {
    /// How many there are. The default is 1, and 0 means none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 5000))]
    pub nodes: Option<u32>,
    /// How long they must stay healthy before any other node is updated. The default is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Period::schema")]
    pub soak: Option<Period>,
}

/// A weekly time at which drains may begin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens. If there are none, it opens every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub days: Vec<Day>,
    /// When it opens, such as "02:00".
    #[schemars(pattern("^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// When it closes. A time that is not after the start is on the next day.
    #[schemars(pattern("^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub end: String,
    /// A name from the IANA database, such as Europe/Berlin. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
}

/// A day of the week.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a description of each would turn the CRD's enum into a oneOf")]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// Lets some paths change on a running node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LiveRule {
    /// A path or a glob under /etc or /var, such as /etc/chrony.conf or /etc/app/**.
    #[schemars(schema_with = "live_path")]
    pub path: String,
    /// The units to restart after such a change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "unit_names")]
    pub restart: Vec<String>,
    /// The units to reload after such a change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "unit_names")]
    pub reload: Vec<String>,
}

fn live_path(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    crate::policy::path_glob(
        "self.matches('^/(etc|var)(/|$)')",
        "must be a path or glob under /etc or /var, such as /etc/chrony.d/**",
    )
}

/// The pattern leaves out whatever systemctl would read as an option or a glob.
fn unit_names(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "array",
        "maxItems": 16,
        "x-kubernetes-list-type": "atomic",
        "items": {
            "type": "string",
            "maxLength": 255,
            "pattern": r"^[a-zA-Z0-9][a-zA-Z0-9:_.@\\-]*$",
            "x-kubernetes-validations": [{
                "rule": "self.matches('[^@][.](path|service|socket|timer)$')",
                "message": "must be the full name of a service, socket, timer or path unit, such as chronyd.service",
            }],
        },
    })
}

/// A key of a Secret that each node keeps as a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretFile {
    /// The Secret, in the manager's namespace.
    #[schemars(schema_with = "schema::object_name")]
    pub secret_name: String,
    /// The key whose value the file holds.
    #[schemars(length(min = 1, max = 253), pattern("^[-._a-zA-Z0-9]*$"))]
    pub key: String,
    /// The file's path, under /run.
    #[schemars(schema_with = "run_path")]
    pub path: String,
    /// The file's mode. The default is 0600.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "secret_mode")]
    pub mode: Option<u32>,
    /// The file's owner, as a name or as an ID in quotes. The default is root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "account_name")]
    pub user: Option<String>,
    /// The file's group, as a name or as an ID in quotes. The default is root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "account_name")]
    pub group: Option<String>,
}

fn run_path(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 255,
        "x-kubernetes-validations": [
            {
                "rule": "self.startsWith('/run/')",
                "message": "must be a path under /run, so that the value reaches no disk",
            },
            {
                "rule": "!self.matches('//|/[.][.]?(/|$)|/$')",
                "message": "must not have an empty, '.' or '..' component",
            },
            {
                "rule": "!self.matches('^/run/machinist(/|$)')",
                "message": "must not be under /run/machinist, where machinist keeps its own state",
            },
            {
                "rule": "self == self.trim() && !self.matches('[[:cntrl:]]')",
                "message": "must not have a control character, or begin or end with white space",
            },
        ],
    })
}

/// The numbers that are left out are what a mode without its leading zero is likely to be.
fn secret_mode(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "integer",
        "x-kubernetes-validations": [{
            "rule": "self >= 0 && self <= 511 && self != 400 && self != 404 && self != 440 && self != 444 && self != 500",
            "message": "must be a mode from 0000 to 0777 with its leading zero, such as 0440 and not 440; in JSON, write 256 for 0400, 288 for 0440, 384 for 0600 or 416 for 0640",
        }],
    })
}

fn account_name(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 64,
        "x-kubernetes-validations": [{
            "rule": "self.matches('^[a-zA-Z0-9_][a-zA-Z0-9_.-]*[$]?$')",
            "message": "must be the name of a user or a group, or its ID in quotes",
        }],
    })
}
