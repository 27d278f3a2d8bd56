//! Admission reviews, sent one after another over one connection.

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::Process;
use serde_json::{Value, json};

use crate::figures::{Figures, quantile};
use crate::probes::{CpuMeter, Wire};
use crate::stage::Stage;
use crate::{Bench, objects};

const WEBHOOK: &str = "clusterresourceoverrides.admission.autoscaling.openshift.io";
const PATH: &str = "/apis/admission.autoscaling.openshift.io/v1/clusterresourceoverrides";
const ROUNDS: usize = 7;
const REVIEWS: usize = 3000;
const WARM_UP: usize = 500;

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::new().await;
    stage.apply_yaml(&objects::example("resource-override.yaml")).await;
    stage.create(objects::limit_range(objects::OPTED_IN)).await;
    let (manager, go) = (stage.whole_manager(bench).start().await, bench.go.webhook(&stage).await);
    stage.wait_overriding().await;

    let mut sides: Vec<(_, &Process, _)> = vec![("", &manager, Reviewer::registered(&stage).await)];
    if let Some(go) = &go {
        sides.push(("go.", &go.process, Reviewer::at(&stage, go.port, &go.ca_pem).await));
    }
    sides.iter_mut().for_each(|(.., reviewer)| drop(reviewer.review(WARM_UP)));
    for _ in 0..ROUNDS {
        for (side, process, reviewer) in &mut sides {
            let cpu = CpuMeter::start(process);
            let seconds = reviewer.review(REVIEWS);
            figures.add_time(&format!("{side}review.cpu"), cpu.read() / REVIEWS as u32);
            figures.add(&format!("{side}review.p50"), quantile(&seconds, 0.5));
            figures.add(&format!("{side}review.p99"), quantile(&seconds, 0.99));
        }
    }
}

/// Plays the API server's part.
pub(super) struct Reviewer {
    wire: Wire,
    pod: Value,
    pub(super) body: String,
}

impl Reviewer {
    /// A reviewer for the webhook that the manager has registered.
    pub(super) async fn registered(stage: &Stage) -> Self {
        let url = client_config(stage).await["url"].take();
        let port = url.as_str().unwrap().parse::<reqwest::Url>().unwrap().port().unwrap();
        Self::registered_at(stage, port).await
    }

    /// A reviewer for a webhook at `port` that serves the registered webhook's certificate.
    pub(super) async fn registered_at(stage: &Stage, port: u16) -> Self {
        let bundle = decoded(&client_config(stage).await["caBundle"]);
        Self::at(stage, port, &String::from_utf8(bundle).unwrap()).await
    }

    pub(super) async fn at(stage: &Stage, port: u16, ca_pem: &str) -> Self {
        // With the server's defaults, from a namespace that has not opted in.
        let mut pod = stage.dry_run(objects::pod()).await.expect("a pod");
        pod["metadata"]["namespace"] = objects::OPTED_IN.into();
        let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
        let resource = json!({"group": "", "version": "v1", "resource": "pods"});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": pod["metadata"]["uid"], "kind": kind, "requestKind": kind,
            "resource": resource, "requestResource": resource,
            "namespace": objects::OPTED_IN, "operation": "CREATE", "dryRun": false,
            "userInfo": {"username": "developer", "groups": ["system:authenticated"]},
            "object": pod,
        }});
        let wire = Wire::connect(port, ca_pem, stage.cluster.token());
        Self { wire, pod, body: review.to_string() }
    }

    /// The seconds that each of `count` reviews takes. Every answer must be the right one.
    pub(super) fn review(&mut self, count: usize) -> Vec<f64> {
        let (times, answers): (Vec<_>, Vec<_>) =
            (0..count).map(|_| self.wire.post(PATH, &self.body)).unzip();
        for answer in answers {
            assert_eq!(answer["response"]["allowed"], true, "{answer}");
            let patch: json_patch::Patch =
                serde_json::from_slice(&decoded(&answer["response"]["patch"])).unwrap();
            let mut pod = self.pod.clone();
            json_patch::patch(&mut pod, &patch).expect("a patch that applies");
            let requests = &pod["spec"]["containers"][0]["resources"]["requests"];
            assert_eq!(*requests, json!({"cpu": "250m", "memory": "256Mi"}));
        }
        times.iter().map(|time| time.as_secs_f64()).collect()
    }
}

pub(super) async fn client_config(stage: &Stage) -> Value {
    stage.get("MutatingWebhookConfiguration", WEBHOOK).await["webhooks"][0]["clientConfig"].take()
}

pub(super) fn decoded(field: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(field.as_str().expect("base64")).unwrap()
}
