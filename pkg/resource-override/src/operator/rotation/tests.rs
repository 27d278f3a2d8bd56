use super::*;

const DAY: Duration = Duration::from_secs(86_400);

/// The stored state, and a webhook that serves the last sound certificate that it saw.
struct World {
    host: &'static str,
    lifetime: Duration,
    now: Timestamp,
    serving: Option<Material>,
    successor: Option<Material>,
    registered: Vec<u8>,
    loaded: Material,
    unchanged_for: Duration,
}

impl World {
    fn installed() -> Self {
        let (host, lifetime, now) =
            ("webhook.example", 90 * DAY, Timestamp::from_second(1_800_000_000).unwrap());
        let loaded = Material::issue(host, now, lifetime).unwrap();
        let (serving, registered) = (Some(loaded.clone()), loaded.bundle.clone());
        Self {
            host,
            lifetime,
            now,
            serving,
            successor: None,
            registered,
            loaded,
            unchanged_for: Duration::ZERO,
        }
    }

    /// Takes a step, requires that the webhook is still trusted, and names the step.
    fn step(&mut self) -> &'static str {
        let name = self.step_unchecked();
        assert!(
            self.loaded.is_accepted(&self.registered, self.host, self.now),
            "untrusted after {name}"
        );
        name
    }

    fn step_unchecked(&mut self) -> &'static str {
        let rotation = Rotation {
            host: self.host,
            lifetime: self.lifetime,
            now: self.now,
            serving: self.serving.as_ref(),
            successor: self.successor.as_ref(),
            registered: Some(&self.registered),
            unchanged_for: self.unchanged_for,
        };
        match rotation.next_step().unwrap() {
            RotationStep::Serve(material) => {
                (self.loaded, self.serving, self.unchanged_for) =
                    (material.clone(), Some(material), Duration::ZERO);
                "serve"
            }
            RotationStep::Announce(material) => {
                self.successor = Some(material);
                "announce"
            }
            RotationStep::DropSuccessor => {
                self.successor = None;
                "drop"
            }
            RotationStep::Wait(waiting) if waiting.bundle != self.registered => {
                (self.registered, self.unchanged_for) = (waiting.bundle, Duration::ZERO);
                "register"
            }
            RotationStep::Wait(waiting) => {
                self.now += waiting.next_step_in;
                self.unchanged_for += waiting.next_step_in;
                "wait"
            }
        }
    }

    fn assert_rotates(&mut self) {
        let before = self.loaded.clone();
        let expected =
            ["announce", "register", "wait", "serve", "drop", "wait", "serve", "register"];
        assert_eq!(expected.map(|_| self.step()), expected);
        assert!(self.loaded.certificate != before.certificate);
        assert!(self.registered == first_certificates(&self.loaded.bundle, 1));
    }
}

#[test]
fn rotates_at_two_thirds_of_the_lifetime_and_is_trusted_throughout() {
    let mut world = World::installed();
    for _ in 0..2 {
        let expiry = world.loaded.load().unwrap().expiry;
        assert_eq!(world.step(), "wait");
        assert_eq!(world.now + 30 * DAY, expiry);
        world.assert_rotates();
    }
}

#[test]
fn a_lost_or_corrupt_secret_heals_while_the_loaded_certificate_stays_trusted() {
    let other = World::installed().loaded;
    let damages: [&dyn Fn(Material) -> Option<Material>; 5] = [
        &|_| None,
        &|_| Some(Material::default()),
        &|sound| Some(Material { certificate: b"junk".into(), ..sound }),
        &|sound| Some(Material { key: other.key.clone(), ..sound }),
        &|sound| Some(Material { bundle: other.bundle.clone(), ..sound }),
    ];
    for damage in damages {
        let mut world = World::installed();
        world.serving = damage(world.loaded.clone());
        world.assert_rotates();
    }
}

#[test]
fn a_new_lifetime_takes_effect_by_rotation() {
    let mut world = World::installed();
    world.lifetime = 10 * DAY;
    world.assert_rotates();
    assert_eq!(world.loaded.load().unwrap().lifetime, 10 * DAY);
}

#[test]
fn a_successor_that_is_corrupt_or_not_needed_is_dropped() {
    let mut world = World::installed();
    world.successor = Some(World::installed().loaded);
    assert_eq!([world.step(), world.step()], ["drop", "wait"]);
    world.successor = Some(Material::default());
    assert_eq!(world.step(), "drop");
    world.assert_rotates();
}

#[test]
fn a_certificate_that_nobody_can_accept_is_replaced_at_once() {
    let (mut moved, mut expired) = (World::installed(), World::installed());
    moved.host = "::1";
    expired.now += 91 * DAY;
    for mut world in [moved, expired] {
        assert_eq!(
            [world.step_unchecked(), world.step(), world.step()],
            ["serve", "register", "wait"]
        );
    }
}
