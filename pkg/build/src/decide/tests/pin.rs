use machinist_runtime::RetryableError;

use super::*;

impl World {
    fn pinned(self, more: Value) -> Self {
        let mut spec = more;
        spec["pin"] = json!(image(9));
        self.policy_spec(spec)
    }

    /// Gives the pin's check this status, and writes the policy's.
    fn pin_check_is(self, check: TaskStatus<TaskResult>) -> Self {
        let Some(Action::RunTask(task)) = check_pin(&self.0).action else { panic!("no check") };
        self.with(|it| {
            it.tasks = [(task.key(), check)].into();
            let (pin, ready) = (check_pin(it).condition, Verdict::ready("ImageBuilt", ""));
            let policy = Arc::make_mut(it.policy.as_mut().unwrap());
            policy.status = Some(status::policy_status(policy, &ready, pin.as_ref(), None, it.now));
        })
    }

    fn pin_has(self, architectures: &[&str]) -> Self {
        let architectures = architectures.iter().map(|it| it.to_string()).collect();
        let (time, trusted_keys) = (self.0.now, Default::default());
        self.pin_check_is(TaskStatus::Done(TaskResult::Described {
            architectures,
            trusted_keys,
            time,
        }))
    }

    fn pin_fails(self, reason: &'static str) -> Self {
        self.pin_check_is(TaskStatus::Retrying(RetryableError::new(reason, "no")))
    }
}

#[test]
fn a_pin_passes_if_its_image_exists_for_the_architectures_of_the_pool() {
    let pinned = || World::ready().pinned(json!({}));
    let mixed = |world: World| {
        world.with(|it| it.node_architectures = ["amd64".into(), "arm64".into()].into())
    };
    let listed = || World::ready().pinned(json!({"architectures": ["amd64", "s390x"]}));
    let from = |held: &str| {
        let arguments = (Some(vec!["a=1 a=2".into()]), vec![vec![held.into()]]);
        pinned()
            .with(|it| (it.pinned_arguments, it.arguments_in_use) = arguments)
            .pin_has(&["amd64"])
    };
    let (passed, lacking) =
        ("True ImageConfirmed ImageBuilt", "False ArchitectureMissing PinRefused");
    for (case, world, expected) in [
        (
            "unchecked",
            pinned().pin_check_is(TaskStatus::Running),
            "Unknown CheckingPin CheckingPin",
        ),
        ("arguments in order", from("a=1"), passed),
        ("arguments out of order", from("a=2"), "False KernelArgumentsRefused PinRefused"),
        ("no nodes", pinned().pin_has(&["s390x"]), passed),
        ("the nodes'", mixed(pinned()).pin_has(&["amd64", "arm64"]), passed),
        ("not all the nodes'", mixed(pinned()).pin_has(&["amd64"]), lacking),
        ("the policy's", listed().pin_has(&["amd64", "s390x"]), passed),
        ("not all the policy's", listed().pin_has(&["amd64"]), lacking),
        ("the Job's", mixed(pinned().steps()).pin_has(&["arm64"]), passed),
        ("not the Job's", pinned().steps().pin_has(&["amd64"]), lacking),
        ("no render", pinned().with(|it| it.renders.clear()).pin_has(&["amd64"]), passed),
        (
            "no follower",
            pinned().with(|it| it.has_follower = false).pin_has(&["amd64"]),
            "True NoFollower ImageBuilt",
        ),
        (
            "paused",
            pinned().pool(|it| it.spec.paused = true).pin_has(&["amd64"]),
            "True PoolPaused ImageBuilt",
        ),
        ("absent", pinned().pin_fails("ImageNotFound"), "False ImageNotFound PinRefused"),
        (
            "an outage first",
            pinned().pin_fails("RegistryUnavailable"),
            "Unknown RegistryUnavailable CheckingPin",
        ),
        ("an outage later", pinned().pin_has(&["amd64"]).pin_fails("RegistryUnavailable"), passed),
        ("a restart", pinned().pin_has(&["amd64"]).pin_check_is(TaskStatus::Running), passed),
    ] {
        let policy = world.0.policy.unwrap();
        let (pin, ready) =
            (policy.pin_condition().unwrap(), &policy.status.as_ref().unwrap().conditions[0]);
        assert_eq!(format!("{} {} {}", pin.status, pin.reason, ready.reason), expected, "{case}");
    }
}
