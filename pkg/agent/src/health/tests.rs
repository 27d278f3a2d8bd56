use machinist_api::node::{Action, HostImage, MachineOSNodeSpec, Request, Target};

use super::*;
use crate::bootc::{Deployment, Deployments};
use crate::decide::{Corrections, Facts, HostState};
use crate::record::{Attempt, Record};
use crate::timer::Timer;

const UPTIME: u64 = 10_000;

/// A host with `app.service`, which last started `age` seconds ago.
fn app(sub_state: &str, result: &str, restarts: u32, age: u64) -> Reading {
    let started = (UPTIME - age) * 1_000_000;
    let services = format!(
        "Result=success\nId=other.service\n\nResult={result}\nNRestarts={restarts}\n\
         ExecMainStartTimestampMonotonic={started}\nId=app.service\nSubState={sub_state}\n"
    );
    Reading { units: Units::parse("running\n", "", &services, UPTIME), ..Reading::default() }
}

fn failed(units: &str) -> Reading {
    let services = "Id=run-u7.service\nTransient=yes\n";
    Reading { units: Units::parse("degraded\n", units, services, UPTIME), ..Reading::default() }
}

/// The verdict on the last of `readings`.
fn verdict(before: Reading, readings: &[Reading]) -> String {
    let (mut baseline, mut gate) = (Baseline::default(), Gate::default());
    baseline.add(before);
    let all: Vec<_> = readings.iter().map(|reading| gate.judge(&baseline, reading)).collect();
    match all.last().unwrap() {
        it if !it.newly_failed_units.is_empty() => format!("failed {:?}", it.newly_failed_units),
        it if !it.is_started => format!("starting {:?}", it.starting_units),
        _ => "healthy".into(),
    }
}

#[test]
fn a_crash_loop_never_passes_and_a_slow_start_does() {
    let (starting, looping) = (r#"starting ["app.service"]"#, r#"failed ["app.service"]"#);
    let up = |restarts, age| app("running", "success", restarts, age);
    let down = |restarts, age| app("auto-restart", "exit-code", restarts, age);
    for (before, readings, expected) in [
        (up(0, 5000), vec![up(0, 1)], "healthy"),
        (up(0, 5000), vec![up(7, 5)], starting),
        (up(0, 5000), vec![up(7, 5), up(7, 31)], "healthy"),
        (up(0, 5000), vec![down(0, 100)], starting),
        (up(0, 5000), vec![up(7, 5), down(9, 1), up(10, 0)], looping),
        (up(0, 5000), vec![up(0, 100), down(0, 200), up(1, 1)], "healthy"),
        (up(0, 5000), vec![up(0, 100), up(3, 100)], looping),
        (up(0, 5000), vec![up(9, 100), up(0, 1), up(3, 1)], looping),
        (up(0, 5000), vec![app("auto-restart", "success", 0, 40), up(5, 1)], "healthy"),
        (up(0, 5000), vec![app("auto-restart", "success", 0, 1)], starting),
        (up(50, 20), vec![down(1, 1), down(9, 1)], "healthy"),
        (up(50, 5000), vec![down(1, 1), down(9, 1)], looping),
    ] {
        assert_eq!(verdict(before, &readings), expected, "{readings:?}");
    }
}

#[test]
fn only_the_images_own_units_that_newly_fail_count() {
    let now = "old.mount loaded failed failed Old\nrun-u7.service loaded failed failed\n\
               session-3.scope loaded failed failed\nnew.timer loaded failed failed New\n";
    assert_eq!(verdict(failed("old.mount loaded"), &[failed(now)]), r#"failed ["new.timer"]"#);
}

#[test]
fn a_systemd_that_stays_silent_is_not_healthy() {
    let mut gate = Gate::default();
    gate.judge(&Baseline::default(), &failed(""));
    let answers: Vec<_> = (0..MAX_UNREAD).map(|_| gate.unread().is_started).collect();
    assert_eq!(answers, [true, true, true, true, false]);
}

#[test]
fn an_image_that_has_not_passed_excuses_nothing_for_the_next() {
    let target = |name| Target { reference: format!("os@sha256:{name}"), ..Target::default() };
    let image = HostImage { reference: target('b').reference, ..HostImage::default() };
    let booted = Deployment { image, ..Deployment::default() };
    let host = HostState {
        boot_id: String::new(),
        uptime: UPTIME,
        deployments: Ok(Deployments { booted, ..Deployments::default() }),
        can_lock: true,
        applied: None,
        timer: Timer::Off,
        has_failed_finalization: false,
        would_misorder_return: false,
    };
    // The host runs `b`. Each result is the units that stay excused, and whether more are added.
    for (is_passed, action, name, is_rollback, expected) in [
        (true, Action::Reboot, 'c', false, Some((0, true))),
        (false, Action::Reboot, 'c', false, Some((1, false))),
        (false, Action::Reboot, 'a', true, Some((1, true))),
        (false, Action::Reboot, 'b', false, None),
        (false, Action::Verify, 'b', false, None),
        (true, Action::Prepare, 'c', false, None),
    ] {
        let mut baseline = Baseline { target: target('b'), is_passed, ..Baseline::default() };
        baseline.add(failed("old.service"));
        let record = Record { baseline: Some(baseline), ..Record::default() };
        let (id, live) = (String::new(), Vec::new());
        let request = Request { id, action, live, roll_back_after: None, is_rollback };
        let attempt = Attempt::new(&request, target(name), "");
        let spec = MachineOSNodeSpec { request: Some(request), ..MachineOSNodeSpec::default() };
        let corrections = &Corrections::default();
        let facts = Facts { spec: &spec, status: None, record: &record, host: &host, corrections };
        let next = Baseline::for_attempt(&facts, &attempt);
        let next = next.map(|(baseline, adds)| (baseline.failed_units.len(), adds));
        assert_eq!(next, expected, "{is_passed} {action:?} {name}");
    }
}
