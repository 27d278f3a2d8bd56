use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::{SecurityContext, Toleration};
use machinist_build::{JobOptions, Options};
use machinist_image::{Proxy, Reference, RegistriesConf};
use machinist_quantity::Quantity;
use machinist_rollout::Confirm;
use machinist_runtime::Manager;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Args;
use crate::flags::registry_host;

#[derive(clap::Args)]
#[group(id = "build")]
#[command(next_help_heading = "Image builds")]
pub(super) struct Flags {
    /// The image, with buildah and sh, that build Jobs run
    #[arg(long, default_value = "quay.io/containers/buildah:v1.41.5", value_name = "REF")]
    builder_image: Reference,

    /// Reach this registry over plain HTTP. May be repeated
    #[arg(long, value_parser = registry_host, value_name = "HOST:PORT")]
    insecure_registry: Vec<String>,

    /// PEM certificates to trust for registries, besides the system's
    #[arg(long, value_name = "PATH")]
    registry_ca_file: Option<PathBuf>,

    /// A registries.conf with mirrors of base images, read after those in a pool's MachineConfigs
    #[arg(long, value_name = "PATH")]
    registries_conf: Option<PathBuf>,

    /// Keep the current image when only files, units or keys change, for nodes whose daemon writes them
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = clap::ArgAction::Set, value_name = "BOOL")]
    reuse_image_for_file_changes: bool,

    /// Earlier MachineOSBuilds to keep for each pool. Their images stay in the registry
    #[arg(long, default_value = "10", value_name = "COUNT")]
    build_history_limit: usize,

    /// How often to check for a newer digest of a base image that no policy follows; 0s is never
    #[arg(long, default_value = "1h", value_parser = crate::flags::duration, value_name = "DURATION")]
    base_poll_interval: Duration,

    /// The ServiceAccount of build pods, which get no token of it [default: the namespace's]
    #[arg(long, value_name = "NAME")]
    build_service_account: Option<String>,

    /// Resource requests of build pods, as in `cpu=1,memory=2Gi,ephemeral-storage=30Gi`
    #[arg(long, value_delimiter = ',', value_parser = resource, value_name = "NAME=QUANTITY")]
    build_requests: Vec<(String, String)>,

    /// Resource limits of build pods, in the same form
    #[arg(long, value_delimiter = ',', value_parser = resource, value_name = "NAME=QUANTITY")]
    build_limits: Vec<(String, String)>,

    /// Fields of the build container's securityContext, as in `{"seccompProfile": {"type": "Unconfined"}}`
    #[arg(long, value_parser = strict_json::<SecurityContext>, value_name = "JSON")]
    build_security_context: Option<SecurityContext>,

    /// Labels of the nodes that build pods may run on, as in `role=builder,disk=ssd`
    #[arg(long, value_delimiter = ',', value_parser = node_label, value_name = "KEY=VALUE")]
    build_node_selector: Vec<(String, String)>,

    /// A toleration of build pods, as in `{"key": "builder", "operator": "Exists"}`. May be repeated
    #[arg(long, value_parser = strict_json::<Toleration>, value_name = "JSON")]
    build_toleration: Vec<Toleration>,

    /// How long a build Job may take, all its attempts together
    #[arg(long, default_value = "2h", value_parser = humantime::parse_duration, value_name = "DURATION")]
    build_deadline: Duration,
}

fn resource(text: &str) -> anyhow::Result<(String, String)> {
    let (name, quantity) = text.split_once('=').context("expected a pair such as memory=2Gi")?;
    Ok((name.trim().to_owned(), quantity.trim().parse::<Quantity>()?.to_string()))
}

fn node_label(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected a pair such as role=builder")?;
    let (key, value) = (key.trim(), value.trim());
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_valid = key.split('/').all(|part| !part.is_empty() && part.chars().all(is_plain));
    anyhow::ensure!(is_valid && value.chars().all(is_plain), "not a valid label");
    Ok((key.to_owned(), value.to_owned()))
}

/// Refuses a misspelt field, which Kubernetes' types would drop in silence.
fn strict_json<T: Serialize + DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    let (parsed, given): (T, Value) = (serde_json::from_str(text)?, serde_json::from_str(text)?);
    match dropped_field(&given, &serde_json::to_value(&parsed)?) {
        Some(field) => anyhow::bail!("unknown field {field}"),
        None => Ok(parsed),
    }
}

fn dropped_field(given: &Value, kept: &Value) -> Option<String> {
    let mut fields = given.as_object()?.iter().filter(|(_, value)| !value.is_null());
    fields.find_map(|(name, value)| match kept.get(name) {
        Some(kept) => Some(format!("{name}.{}", dropped_field(value, kept)?)),
        None => Some(name.clone()),
    })
}

/// The manager's own proxy, for its Jobs to use too.
fn proxy_from_environment() -> Proxy {
    let read = |name: &str| {
        std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).unwrap_or_default()
    };
    Proxy { http: read("HTTP_PROXY"), https: read("HTTPS_PROXY"), no_proxy: read("NO_PROXY") }
}

/// The file that a flag names, or nothing if the flag is absent.
fn read(flag: &str, path: Option<&Path>) -> anyhow::Result<Vec<u8>> {
    let Some(path) = path else { return Ok(Vec::new()) };
    std::fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))
}

pub(super) async fn register(manager: &mut Manager, args: &Args) -> anyhow::Result<Confirm> {
    let flags = &args.build;
    anyhow::ensure!(flags.build_deadline.as_secs() > 0, "--build-deadline must be at least 1s");
    let registry_ca = read("--registry-ca-file", flags.registry_ca_file.as_deref())?;
    let registries_conf = read("--registries-conf", flags.registries_conf.as_deref())?;
    RegistriesConf::parse(&registries_conf).context("--registries-conf")?;
    let options = Options {
        insecure_registries: flags.insecure_registry.clone(),
        registry_ca,
        registries_conf,
        proxy: proxy_from_environment(),
        reuse_image_for_file_changes: flags.reuse_image_for_file_changes,
        history_limit: flags.build_history_limit,
        recheck_period: args.cluster.resync_period,
        base_poll_interval: flags.base_poll_interval,
        has_rollout_controller: args.has_rollout(),
        workers: args.workers(),
        job: JobOptions {
            image: flags.builder_image.to_string(),
            service_account: flags.build_service_account.clone(),
            requests: flags.build_requests.iter().cloned().collect(),
            limits: flags.build_limits.iter().cloned().collect(),
            security_context: flags.build_security_context.clone().unwrap_or_default(),
            node_selector: flags.build_node_selector.iter().cloned().collect(),
            tolerations: flags.build_toleration.clone(),
            deadline: flags.build_deadline,
        },
    };
    let confirm = super::rollout::confirm(machinist_build::register(manager, options)?);
    machinist_rollout::register_hand_over(manager, confirm.clone());
    Ok(confirm)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_in_a_pods_settings_is_refused() {
        let error = |text| strict_json::<SecurityContext>(text).unwrap_err().to_string();
        assert_eq!(error(r#"{"capabilities": {"ad": []}}"#), "unknown field capabilities.ad");
        assert!(error(r#"{"runAsUser": "root"}"#).contains("invalid type"));
        assert!(strict_json::<SecurityContext>(r#"{"runAsUser": null}"#).is_ok());
        assert!(node_label("node-role.kubernetes.io/infra=").is_ok());
        for text in ["role", "=a", "a!=b", "a=b c"] {
            assert!(node_label(text).is_err(), "{text}");
        }
    }
}
