//! Many large admission reviews at once, and ordinary ones meanwhile.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::join_all;
use machinist_harness::{free_port, http_client};
use serde_json::{Value, json};

use super::admission::{Reviewer, client_config, decoded};
use crate::figures::Figures;
use crate::probes::Memory;
use crate::stage::Stage;
use crate::{Bench, objects};

const ROUNDS: usize = 3;
const REVIEWS: usize = 100;
const BYTES: usize = 6_500_000;

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::new().await;
    stage.apply_yaml(&objects::example("resource-override.yaml")).await;
    let url = format!("--webhook-url=https://127.0.0.1:{}", free_port());
    let manager = stage.manager(bench, "resource-override").args(&[&url]).start().await;
    stage.wait_overriding().await;

    let ordinary = Reviewer::registered(&stage).await.body;
    let mut large: Value = ordinary.parse().unwrap();
    large["request"]["object"]["spec"]["containers"][0]["env"] =
        json!([{"name": "PADDING", "value": "x".repeat(BYTES)}]);
    let config = client_config(&stage).await;
    let client = http_client(Some(&String::from_utf8(decoded(&config["caBundle"])).unwrap()));
    let [ordinary, large] = [ordinary, large.to_string()]
        .map(|body| client.post(config["url"].as_str().unwrap()).body(body));
    let is_patched = async |request: &reqwest::RequestBuilder| {
        let Ok(reply) = request.try_clone().unwrap().send().await else { return false };
        reply.json::<Value>().await.is_ok_and(|answer| answer["response"]["patch"].is_string())
    };

    for _ in 0..ROUNDS {
        let is_done = Cell::new(false);
        let burst = async {
            let answers = join_all((0..REVIEWS).map(|_| is_patched(&large))).await;
            is_done.set(true);
            answers.into_iter().filter(|is_answered| !is_answered).count()
        };
        let meanwhile = async {
            let mut slowest = Duration::ZERO;
            while !is_done.get() {
                let began = Instant::now();
                assert!(is_patched(&ordinary).await, "an ordinary review failed");
                slowest = slowest.max(began.elapsed());
            }
            slowest
        };
        let (unanswered, slowest) = tokio::join!(burst, meanwhile);
        figures.add("burst.unanswered", unanswered as f64);
        figures.add_time("burst.ordinary", slowest);
    }
    figures.add("burst.peak", Memory::of(&manager).peak);
}
