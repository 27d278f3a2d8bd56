use tokio::time::{Instant, sleep};

use super::*;

type Log = Arc<Mutex<Vec<String>>>;

fn manager_with_every_stage() -> (Manager, Log) {
    let (mut manager, log) =
        (Manager::new(&crate::tests::offline_context(), ManagerOptions::default()), Log::default());
    for stage in [Stage::Leader, Stage::Webhook] {
        let log = Arc::clone(&log);
        manager.add_task("task", stage, async move |stop: CancellationToken| {
            log.lock().push(format!("+{stage:?}"));
            stop.cancelled().await;
            sleep(Duration::from_secs(1)).await;
            log.lock().push(format!("-{stage:?}"));
            Ok(())
        });
    }
    (manager, log)
}

async fn run_for_a_minute(manager: Manager) -> anyhow::Result<()> {
    let shutdown = CancellationToken::new();
    let signal = async {
        sleep(Duration::from_secs(60)).await;
        shutdown.cancel();
    };
    tokio::join!(manager.run(shutdown.clone()), signal).0
}

const IN_ORDER: [&str; 4] = ["+Webhook", "+Leader", "-Leader", "-Webhook"];

#[tokio::test(start_paused = true)]
async fn stages_start_and_stop_in_order() {
    let (manager, log) = manager_with_every_stage();
    run_for_a_minute(manager).await.unwrap();
    assert_eq!(*log.lock(), IN_ORDER);
}

#[tokio::test(start_paused = true)]
async fn a_runnable_that_fails_or_panics_stops_the_rest_in_order() {
    for (panics, expected) in
        [(false, "broken failed: no disk"), (true, "broken failed: it panicked")]
    {
        let (mut manager, log) = manager_with_every_stage();
        manager.add_task("broken", Stage::Leader, async move |_| {
            assert!(!panics, "on purpose");
            Err(anyhow!("no disk"))
        });
        let error = manager.run(CancellationToken::new()).await.unwrap_err();
        assert_eq!(
            (format!("{error:#}").as_str(), &*log.lock()),
            (expected, &IN_ORDER.map(String::from).to_vec())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_runnable_that_will_not_stop_gets_thirty_seconds() {
    let (mut manager, _) = manager_with_every_stage();
    manager.add_task("deaf", Stage::Leader, |_| std::future::pending());
    let (began, leadership) = (Instant::now(), manager.context().leadership().clone());
    assert_eq!(run_for_a_minute(manager).await.unwrap_err().to_string(), "did not stop within 30s");
    assert_eq!((began.elapsed().as_secs(), leadership.is_leading()), (90, false));
}

#[tokio::test(start_paused = true)]
async fn no_leader_work_starts_after_a_signal() {
    let (manager, log) = manager_with_every_stage();
    let shutdown = CancellationToken::new();
    shutdown.cancel();
    manager.run(shutdown).await.unwrap();
    assert_eq!(*log.lock(), ["+Webhook", "-Webhook"]);
}
