//! Uninstalls the webhook while the ClusterResourceOverride stays.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::Request;
use kube::{Client, Resource};
use machinist_api::conditions::{Verdict, set_verdict};
use machinist_runtime::{ApiErrorExt, ControllerContext, Key, Writer};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::objects::Objects;
use super::parts::{self, DAEMON_SET, DEPLOYMENT, REGISTRATION};
use super::{manifests, write_status};
use crate::conditions::set_available;
use crate::names::{CLUSTER, OPERAND};
use crate::watched::ClusterPolicy;

const PAUSE: Duration = Duration::from_millis(250);
const TRIES: u32 = 8;

/// Scales the manager's Deployment to zero, and waits for its pods to end. Says whether that
/// Deployment exists.
pub async fn stop_manager(
    context: &ControllerContext,
    name: &str,
    timeout: Duration,
) -> Result<bool> {
    let (client, namespace) = (context.clients().unfenced_client("cleanup"), context.namespace());
    retried(|| scale_to_zero(&client, namespace, name, timeout))
        .await
        .with_context(|| format!("cannot stop the Deployment {namespace}/{name}"))
}

/// Removes the webhook configuration and everything else that the operator installed. It can be
/// repeated. Call [`stop_manager`] first, since a running manager would undo this.
pub async fn remove_webhook(
    context: &ControllerContext,
    had_manager: bool,
    timeout: Duration,
) -> Result<()> {
    let (client, namespace) = (context.clients().unfenced_client("cleanup"), context.namespace());
    let objects = retried(|| Objects::live(namespace, &client)).await?;
    if objects.get(REGISTRATION).is_some_and(|it| !manifests::is_ours(it, namespace)) {
        let cause = format!("{REGISTRATION} was not installed by a machinist in {namespace}");
        // A manager here shows that --namespace is right, and its uninstall must not fail.
        ensure!(had_manager, "{cause}: check --namespace");
        tracing::warn!(cause, "removing nothing");
        return Ok(());
    }
    retried(|| uninstall(&client, namespace, timeout)).await
}

async fn retried<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for tried in 1..TRIES {
        match attempt().await {
            Err(error)
                if !matches!(error.downcast_ref().and_then(kube::Error::code), Some(401 | 403)) =>
            {
                tracing::warn!(error = format!("{error:#}"), "trying again");
                sleep(PAUSE * tried).await;
            }
            outcome => return outcome,
        }
    }
    attempt().await
}

async fn scale_to_zero(
    client: &Client,
    namespace: &str,
    name: &str,
    timeout: Duration,
) -> Result<bool> {
    let deployments = Request::new(Deployment::url_path(&(), Some(namespace)));
    let to_zero = Patch::Merge(json!({"spec": {"replicas": 0}}));
    let scale: Value = match client
        .request(deployments.patch_subresource("scale", name, &PatchParams::default(), &to_zero)?)
        .await
    {
        Err(error) if error.is_not_found() => {
            tracing::warn!(deployment = name, "there is no such manager to stop");
            return Ok(false);
        }
        scale => scale?,
    };

    let selector = scale["status"]["selector"].as_str().context("it has no selector")?;
    wait_for_pods(client, namespace, selector, timeout).await?;
    Ok(true)
}

/// Lists pods, because a workload's status leaves out terminating pods that still make requests.
async fn wait_for_pods(
    client: &Client,
    namespace: &str,
    selector: &str,
    timeout: Duration,
) -> Result<()> {
    let (pods, deadline) =
        (Request::new(Pod::url_path(&(), Some(namespace))), Instant::now() + timeout);
    // The cleanup Job's own pod may have the same labels, and must not wait for itself.
    let is_running = |pod: &&Value| {
        matches!(
            pod["metadata"]["ownerReferences"][0]["kind"].as_str(),
            Some("ReplicaSet" | "DaemonSet")
        ) && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
    };
    tracing::info!(selector, "waiting for pods to end");
    loop {
        let listed: Value =
            client.request(pods.list(&ListParams::default().labels(selector))?).await?;
        match listed["items"].as_array().into_iter().flatten().filter(is_running).count() {
            0 => break,
            // Their node is probably gone, and a webhook configuration left behind would block pods.
            left if Instant::now() >= deadline => {
                break tracing::warn!(selector, left, "going on although pods remain");
            }
            _ => sleep(PAUSE).await,
        }
    }
    Ok(())
}

async fn uninstall(client: &Client, namespace: &str, timeout: Duration) -> Result<()> {
    let mut objects = Objects::live(namespace, client).await?;
    for part in [REGISTRATION, DEPLOYMENT, DAEMON_SET] {
        objects.remove(part).await?;
    }
    // The webhook's pods need their RBAC while they drain.
    wait_for_pods(client, namespace, &format!("{OPERAND}=true"), timeout).await?;
    let mut objects = Objects::live(namespace, client).await?;
    for part in parts::all() {
        objects.remove(part).await?;
    }
    objects.remove_leftovers().await?;

    let writer = Writer::new(client.clone(), "machinist-cleanup");
    let Some(owner) = writer.get::<ClusterPolicy>(&Key::cluster(CLUSTER)).await? else {
        return Ok(());
    };
    let mut status = owner.status.clone();
    status.resources.clear();
    status.certs_rotate_at = None;
    let (cause, generation) =
        ("machinist cleanup has removed the webhook", owner.metadata.generation);
    set_available(&mut status.conditions, Some(cause.into()), generation);
    // Not `Stalled`, which would fail a later install before its manager has started.
    let verdict = Verdict::reconciling("Uninstalled", cause);
    set_verdict(&mut status.conditions, &verdict, generation, Timestamp::now());
    if status != owner.status {
        write_status(&writer, &owner, &status)
            .await
            .context("cannot update the ClusterResourceOverride's status")?;
    }
    Ok(())
}
