use Action::{ApplyLive, Cancel, Prepare, Verify};
use Step::{Apply, DisarmTimer, Plan, QueueRollback, Reboot, Unlock};

use super::*;
use crate::bootc::{Overlay, Signature};

const ARM: Step = Step::ArmTimer(DEADLINE);
const STAGE: Step = Step::Stage { is_locked: false };
const STAGE_LOCKED: Step = Step::Stage { is_locked: true };
const SWAP: Step = Step::Correct(Correction::SwapBootOrder);

fn restage(name: char, is_locked: bool) -> Step {
    Step::Correct(Correction::Stage { reference: reference(name), is_locked })
}

type Case = (&'static str, fn(&mut World), Vec<Step>, &'static str);

/// Runs each case on a copy of `start`.
fn check(start: &World, cases: Vec<Case>) {
    for (name, change, steps, answer) in cases {
        let mut world = start.clone();
        change(&mut world);
        assert_eq!((world.settle(), &*world.answer()), (steps, answer), "{name}");
    }
}

fn asked(action: Action) -> World {
    let mut world = World::new();
    world.ask("1", action, 'b');
    world
}

fn apply(world: &mut World, name: char) {
    world.host.applied = Some(deployment(name).image);
    world.bootc().staged = Some(deployment(name));
}

fn return_without_registry(world: &mut World) {
    world.spec.request.as_mut().unwrap().is_rollback = true;
    (world.bootc().rollback, world.is_registry_down) = (Some(deployment('b')), true);
}

fn return_in_order(world: &mut World) {
    return_without_registry(world);
    (world.host.would_misorder_return, world.is_registry_down) = (true, false);
}

fn begin_firing(world: &mut World) {
    world.reboot();
    world.queue_timers_rollback();
}

#[test]
#[rustfmt::skip]
fn prepare_stages_only_what_it_can_lock() {
    check(&asked(Prepare), vec![
        ("new bootc", |_| {}, vec![Plan, STAGE_LOCKED], "Succeeded"),
        ("old bootc", |it| it.host.can_lock = false, vec![Plan], "Succeeded"),
        ("a live change", |it| it.is_change_live = true, vec![Plan], "Succeeded"),
        ("after a live change", |it| apply(it, 'c'), vec![Plan], "Succeeded"),
        ("staged before", |it| it.bootc().staged = Some(locked('b')), vec![Plan], "Succeeded"),
        ("another is staged", |it| it.bootc().staged = Some(deployment('c')), vec![Plan, STAGE_LOCKED], "Succeeded"),
        ("staged unlocked", |it| it.bootc().staged = Some(deployment('b')), vec![restage('a', true), Plan, STAGE_LOCKED], "Succeeded"),
        ("no registry", |it| it.is_registry_down = true, vec![Plan, STAGE_LOCKED], "StagingFailed"),
        ("the arguments' order", return_in_order, vec![Plan], "Succeeded"),
        ("the way back", return_without_registry, vec![Plan, STAGE_LOCKED], "Succeeded"),
    ]);
}

#[test]
#[rustfmt::skip]
fn reboot_arms_stages_and_unlocks_first() {
    let whole = || vec![ARM, STAGE_LOCKED, Unlock, Reboot];
    check(&asked(Action::Reboot), vec![
        ("new bootc", |_| {}, whole(), "Running"),
        ("old bootc", |it| it.host.can_lock = false, vec![ARM, STAGE, Reboot], "Running"),
        ("prepared", |it| it.bootc().staged = Some(locked('b')), vec![ARM, Unlock, Reboot], "Running"),
        ("another is staged", |it| it.bootc().staged = Some(locked('c')), whole(), "Running"),
        ("after a live change", |it| apply(it, 'c'), vec![ARM, STAGE, Reboot], "Running"),
        ("booted already", |it| it.bootc().booted = deployment('b'), vec![], "Succeeded"),
        ("booted, under a live change", |it| { it.bootc().booted = deployment('b'); apply(it, 'c') }, vec![STAGE, Reboot], "Running"),
        ("no deadline", |it| it.spec.request.as_mut().unwrap().roll_back_after = None, whole()[1..].into(), "Running"),
        ("no registry", |it| it.is_registry_down = true, vec![ARM, STAGE_LOCKED, DisarmTimer], "StagingFailed"),
        ("the way back", return_without_registry, vec![STAGE_LOCKED, QueueRollback, Reboot], "Running"),
        ("the arguments' order", return_in_order, vec![QueueRollback, Reboot], "Running"),
        ("a passing overlay", |it| it.bootc().usr_overlay = Some(Overlay::Transient), whole(), "Running"),
        ("a hotfix", |it| it.bootc().usr_overlay = Some(Overlay::Persistent), vec![], "LocalChanges"),
        ("a read-only host", |it| it.bootc().is_read_only = true, vec![], "ReadOnlyHost"),
        ("a tag", |it| it.spec.target.as_mut().unwrap().reference = "os:1".into(), vec![], "InvalidTarget"),
        ("a variable", |it| it.spec.target.as_mut().unwrap().reference = "os${A}@sha256:b".into(), vec![], "InvalidTarget"),
        ("no target", |it| it.spec.target = None, vec![], "InvalidTarget"),
    ]);
}

#[test]
fn a_staging_that_does_not_enforce_signatures_is_replaced() {
    let mut world = asked(Action::Reboot);
    world.bootc().booted.signature = Signature::Enforced;
    world.bootc().staged = Some(deployment('b'));
    // The model's bootc reports success and changes nothing, which must not go on for ever.
    let steps = world.settle();
    assert_eq!(steps[..2], [ARM, STAGE_LOCKED]);
    assert!(!steps.contains(&Reboot));
    assert_eq!(world.answer(), "Interrupted");
}

#[test]
#[rustfmt::skip]
fn a_reboot_is_judged_by_the_booted_image() {
    let mut sent = asked(Action::Reboot);
    sent.settle();
    check(&sent, vec![
        ("going down", |it| it.spec.request = None, vec![], "Running"),
        ("never down", |it| it.host.uptime += verdict::SHUTDOWN_SECONDS, vec![DisarmTimer, restage('a', true)], "RebootFailed"),
        ("arrived", World::reboot, vec![], "Succeeded"),
        ("a soft reboot", |it| { it.reboot(); it.host.boot_id.pop(); }, vec![], "Succeeded"),
        ("confirmed", |it| { it.reboot(); it.ask("2", Verify, 'b'); }, vec![DisarmTimer], "Succeeded"),
        ("a power cut", |it| { it.bootc().staged = None; it.reboot() }, vec![DisarmTimer], "OtherImageBooted"),
        ("by hand", |it| { it.reboot(); it.swap(); it.reboot() }, vec![DisarmTimer], "FellBack!"),
        ("the timer", |it| { it.reboot(); it.fire_timer() }, vec![], "RolledBack!"),
        ("the timer, later", |it| { it.reboot(); it.settle(); it.fire_timer() }, vec![], "RolledBack!"),
        ("confirmed too late", |it| { it.reboot(); it.fire_timer(); it.ask("2", Verify, 'b'); }, vec![], "RolledBack!"),
        ("while the timer fires", begin_firing, vec![], "RolledBack!"),
        ("cancelled while it fires", |it| { begin_firing(it); it.ask("2", Cancel, 'b'); }, vec![], "Running"),
        ("cancelled after it", |it| { it.reboot(); it.fire_timer(); it.ask("2", Cancel, 'b'); }, vec![Step::ClearTimer], "Succeeded"),
        ("record and status lost", |it| { it.reboot(); it.fire_timer(); (it.record, it.status) = Default::default() }, vec![], "RolledBack!"),
        ("the record lost", |it| { it.reboot(); it.record = Record::default() }, vec![], "Succeeded"),
        ("another target", |it| { it.reboot(); it.ask("1", Action::Reboot, 'c'); }, vec![DisarmTimer], "StaleRequest"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_cancellation_ends_once_the_next_boot_is_right() {
    let mut unlocked = asked(Action::Reboot);
    unlocked.bootc().rollback = Some(deployment('z'));
    while unlocked.decide() != Reboot {
        unlocked.take(&unlocked.decide());
    }
    unlocked.ask("2", Cancel, 'c');
    let back = || vec![DisarmTimer, restage('a', true)];
    check(&unlocked, vec![
        ("a registry", |_| {}, back(), "Succeeded"),
        ("no target", |it| it.spec.target = None, back(), "Succeeded"),
        ("after a live change", |it| it.host.applied = Some(deployment('d').image), vec![DisarmTimer, restage('d', false)], "Succeeded"),
        ("no registry", |it| it.is_registry_down = true, [back(), vec![SWAP, SWAP]].concat(), "Succeeded"),
        ("from an archive", |it| it.bootc().booted.is_from_registry = false, vec![DisarmTimer, SWAP, SWAP], "Succeeded"),
        ("killed as it rebooted", |it| it.begin(&Reboot), vec![], "Running"),
        ("and still up", |it| { it.begin(&Reboot); it.host.uptime += verdict::SHUTDOWN_SECONDS }, back(), "Succeeded"),
        ("no way", |it| (it.is_registry_down, it.bootc().rollback) = (true, None), back(), "Running"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_live_change_is_staged_for_the_next_boot() {
    check(&asked(ApplyLive), vec![
        ("forward", |_| {}, vec![Apply, restage('b', false)], "Succeeded"),
        ("back", |it| { it.bootc().booted = deployment('b'); apply(it, 'c') }, vec![Apply, restage('b', true)], "Succeeded"),
        ("cut short", |it| { it.take(&it.decide()); it.begin(&Apply) }, vec![], "Interrupted"),
    ]);
}

#[test]
fn a_live_change_that_cannot_be_staged_leaves_the_last_one_staged() {
    let mut world = asked(ApplyLive);
    apply(&mut world, 'c');
    (world.bootc().rollback, world.is_registry_down) = (Some(deployment('z')), true);
    while world.record.attempt.as_ref().is_none_or(Attempt::is_running) {
        world.take(&world.decide());
    }
    assert_eq!(world.answer(), "StagingFailed");
    assert_eq!(world.bootc().staged, Some(deployment('c')));
}
