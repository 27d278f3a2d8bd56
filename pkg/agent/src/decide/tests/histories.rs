//! Seeded histories of requests, crashes, reboots, outages and losses.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const ACTIONS: [Action; 7] = [
    Action::Prepare,
    Action::Reboot,
    Action::Reboot,
    Action::Reboot,
    Action::ApplyLive,
    Action::Verify,
    Action::Cancel,
];

struct History {
    rng: Rng,
    world: World,
    backups: Vec<MachineOSNodeSpec>,
    /// The boot in which each request has disrupted the host.
    disruptions: BTreeMap<String, String>,
    events: Vec<String>,
}

impl History {
    fn go_on(&mut self) {
        let world = &mut self.world;
        let event = self.rng.u8(..48);
        match event {
            0..4 => {
                let (action, target) = (self.rng.choice(ACTIONS), self.rng.char('a'..='d'));
                let request = world.ask(&self.events.len().to_string(), action.unwrap(), target);
                request.is_rollback = self.rng.u8(..4) == 0;
                world.is_change_live = self.rng.bool();
                self.backups.push(world.spec.clone());
            }
            4 => world.spec.request = None,
            5 => world.is_registry_down ^= true,
            6 => world.reboot(),
            7 => {
                world.bootc().staged = None;
                world.reboot();
            }
            8 => _ = world.queue_timers_rollback(),
            9 => {
                world.spec = self.rng.choice(&self.backups).cloned().unwrap_or_default();
                world.status = None;
            }
            10 => self.lose_record(),
            11..20 if world.is_reboot_accepted => world.reboot(),
            _ => self.step(),
        }
        let request = self.world.spec.request.as_ref().map(|it| (&it.id, it.action));
        self.events.push(format!("event {event}, with {request:?}"));
    }

    /// Only the status of the current request can stand in for the record.
    fn lose_record(&mut self) {
        let world = &mut self.world;
        let Some(attempt) = world.record.attempt.as_ref().filter(|it| it.is_disruptive()) else {
            return;
        };
        let reported = world.status.as_ref().and_then(|it| it.attempt.as_ref());
        if attempt.request(&world.spec).is_some() && reported == Some(&attempt.to_status()) {
            world.record = Record::default();
            self.backups.clear();
            while self.world.record.attempt.is_none() {
                self.world.take(&self.world.decide());
            }
        }
    }

    /// The agent may be killed before the step takes effect, or before it has noted the outcome.
    fn step(&mut self) {
        let step = self.world.decide();
        self.events.push(format!("{step:?}"));
        self.world.begin(&step);
        let killed_at = self.rng.u8(..12);
        if killed_at == 0 {
            return self.world.corrections = Corrections::default();
        }
        self.check(&step);
        let outcome = self.world.perform(&step);
        match killed_at {
            1 => self.world.corrections = Corrections::default(),
            _ => self.world.end(&step, outcome),
        }
    }

    fn check(&mut self, step: &Step) {
        let World { spec, host, record, .. } = &self.world;
        let (request, bootc) = (spec.request.as_ref(), host.deployments.as_ref().unwrap());
        let is_target = |image| spec.target.as_ref().is_some_and(|target| target.is(image));
        let action = request.map(|request| request.action);
        match step {
            Step::Stage { is_locked: false } | Step::Unlock | Step::QueueRollback => {
                assert_eq!(action, Some(Action::Reboot));
            }
            Step::Correct(Correction::Stage { reference, .. }) => {
                assert_eq!(reference, &host.in_effect().unwrap().reference);
            }
            Step::Reboot => {
                let request = request.filter(|it| it.action == Action::Reboot).unwrap();
                assert!(is_target(&bootc.next_boot().image));
                let is_forward = !request.is_rollback && !is_target(&bootc.booted.image);
                assert_eq!(matches!(host.timer, Timer::Armed(_)), is_forward);
                let boot = self.disruptions.entry(request.id.clone());
                assert_eq!(*boot.or_insert(host.boot_id.clone()), host.boot_id, "a second reboot");
            }
            Step::Apply => {
                let request = request.filter(|it| it.action == Action::ApplyLive).unwrap();
                assert_eq!(self.disruptions.insert(request.id.clone(), String::new()), None);
            }
            Step::Finish(None) => {
                let attempt = record.attempt.as_ref().unwrap();
                assert!(!attempt.has_gate() || attempt.target.is(host.in_effect().unwrap()));
                let is_safe = bootc.next_boot().image == *host.in_effect().unwrap();
                assert!(!attempt.is_cancellation() || is_safe);
            }
            _ => {}
        }
    }

    /// Once the faults end, every request has its answer, and a stray reboot changes nothing.
    fn end(&mut self) {
        self.world.is_registry_down = false;
        if !self.world.is_reboot_accepted {
            self.world.host.uptime += verdict::SHUTDOWN_SECONDS;
        }
        self.world.corrections = Corrections::default();
        for _ in 0..40 {
            if self.world.is_reboot_accepted {
                self.world.reboot();
            }
            let step = self.world.decide();
            self.events.push(format!("{step:?}"));
            self.world.begin(&step);
            self.check(&step);
            let outcome = self.world.perform(&step);
            self.world.end(&step, outcome);
        }
        let World { spec, host, record, .. } = &self.world;
        assert_eq!((self.world.decide(), record.running()), (Step::Rest, None));
        let answered = record.attempt.as_ref().and_then(|attempt| attempt.request(spec));
        assert_eq!(answered, spec.request.as_ref());
        assert_eq!(Some(&host.deployments.as_ref().unwrap().next_boot().image), host.in_effect());
        if let Timer::Armed(arming) = &host.timer {
            assert_eq!((&arming.id, &*self.world.answer()), (&answered.unwrap().id, "Succeeded"));
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{:#?}", self.events.join("\n"), self.world);
        }
    }
}

#[test]
fn no_history_disrupts_twice_or_unasked_or_leaves_an_image_unlocked() {
    let mut disruptions = 0;
    for seed in 0..3000 {
        let mut history = History {
            rng: Rng::with_seed(seed),
            world: World::new(),
            backups: Vec::new(),
            disruptions: BTreeMap::new(),
            events: vec![format!("seed {seed}")],
        };
        history.world.host.can_lock = seed % 2 == 0;
        for _ in 0..history.rng.usize(..150) {
            history.go_on();
        }
        history.end();
        disruptions += history.disruptions.len();
    }
    assert!(disruptions > 2000, "the histories did little: {disruptions} disruptions");
}
