//! Many large admission reviews at once, and ordinary ones meanwhile.

use std::sync::mpsc::{self, TryRecvError};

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

    let mut large: Value = Reviewer::registered(&stage).await.body.parse().unwrap();
    large["request"]["object"]["spec"]["containers"][0]["env"] =
        json!([{"name": "PADDING", "value": "x".repeat(BYTES)}]);
    let config = client_config(&stage).await;
    let client = http_client(Some(&String::from_utf8(decoded(&config["caBundle"])).unwrap()));
    let request = client.post(config["url"].as_str().unwrap()).body(large.to_string());
    let is_patched = async |_| {
        let Ok(reply) = request.try_clone().unwrap().send().await else { return false };
        reply.json::<Value>().await.is_ok_and(|answer| answer["response"]["patch"].is_string())
    };

    for _ in 0..ROUNDS {
        let mut reviewer = Reviewer::registered(&stage).await;
        let (running, ended) = mpsc::channel::<()>();
        // The ordinary reviews have their own thread, since this one is busy encrypting.
        let meanwhile = std::thread::spawn(move || {
            let mut slowest = 0.0_f64;
            while ended.try_recv() == Err(TryRecvError::Empty) {
                slowest = reviewer.review(1)[0].max(slowest);
            }
            slowest
        });
        let answers = join_all((0..REVIEWS).map(is_patched)).await;
        drop(running);
        let unanswered = answers.into_iter().filter(|is_answered| !is_answered).count();
        figures.add("burst.unanswered", unanswered as f64);
        figures.add("burst.ordinary", meanwhile.join().unwrap());
    }
    figures.add("burst.peak", Memory::of(&manager).peak);
}
