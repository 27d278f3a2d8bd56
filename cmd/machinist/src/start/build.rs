use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use machinist_build::{JobOptions, Options};
use machinist_image::{Proxy, Reference, RegistriesConf};
use machinist_quantity::Quantity;
use machinist_runtime::Manager;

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

    /// The ServiceAccount of build pods, which get no token of it [default: the namespace's]
    #[arg(long, value_name = "NAME")]
    build_service_account: Option<String>,

    /// Resource requests of build pods, as in `cpu=1,memory=2Gi,ephemeral-storage=30Gi`
    #[arg(long, value_delimiter = ',', value_parser = resource, value_name = "NAME=QUANTITY")]
    build_requests: Vec<(String, String)>,

    /// Resource limits of build pods, in the same form
    #[arg(long, value_delimiter = ',', value_parser = resource, value_name = "NAME=QUANTITY")]
    build_limits: Vec<(String, String)>,

    /// How long a build Job may take, all its attempts together
    #[arg(long, default_value = "2h", value_parser = humantime::parse_duration, value_name = "DURATION")]
    build_deadline: Duration,
}

fn resource(text: &str) -> anyhow::Result<(String, String)> {
    let (name, quantity) = text.split_once('=').context("expected a pair such as memory=2Gi")?;
    Ok((name.trim().to_owned(), quantity.trim().parse::<Quantity>()?.to_string()))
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

pub(super) async fn register(manager: &mut Manager, args: &Args) -> anyhow::Result<()> {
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
        workers: args.workers(),
        job: JobOptions {
            image: flags.builder_image.to_string(),
            service_account: flags.build_service_account.clone(),
            requests: flags.build_requests.iter().cloned().collect(),
            limits: flags.build_limits.iter().cloned().collect(),
            deadline: flags.build_deadline,
        },
    };
    let images = machinist_build::register(manager, options)?;
    machinist_rollout::register(manager, move |config| {
        let images = images.clone();
        Box::pin(async move { images.confirm(&config).await })
    });
    Ok(())
}
