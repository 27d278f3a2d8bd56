use machinist_api::conditions::RECONCILING;
use machinist_runtime::RetryableError;

use super::*;

fn retrying(reason: &'static str) -> TaskStatus<TaskResult> {
    TaskStatus::Retrying(RetryableError::new(reason, "no"))
}

impl World {
    /// As a backup restores it: with no status, and here with no build.
    pub(super) fn restored(self) -> Self {
        self.config(|it| it.status = None).with(|it| it.builds.clear())
    }

    /// As the first release would have stored it.
    pub(super) fn of_first_release(self) -> Self {
        let world = self.write([("machinist/base", None), (keys::IMAGE_HISTORY, None)].into());
        world.with(|it| {
            for build in it.builds.iter_mut().map(Arc::make_mut) {
                let mut record = json!(BuildRecord::of(build));
                let kept = ["base", "baseDigest", "architecture", "hash", "configHash"];
                record.as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
                build.annotations_mut().insert("machinist/foundation".into(), record.to_string());
                build.finalizers_mut().push("machinist/prune".into());
            }
        })
    }

    fn of_the_go_original(self) -> Self {
        self.of_first_release().last_build(|build| build.annotations_mut().clear())
    }
}

#[test]
fn a_first_build_goes_from_the_base_to_a_ready_image() {
    let (new, created) = (World::new, || World::new().resolved(100));
    let built = TaskResult::Built { digest: digest(1), warnings: Vec::new() };
    let refusal = Some(("example.com/os".into(), Some("too deep".into())));
    let no_secret = |it: &mut Snapshot| it.access = Err(Verdict::reconciling("SecretMissing", ""));
    let assembling = "assemble on the base in []; one#1 is Building";
    assert_decisions([
        ("new", new(), "record base []"),
        ("recorded", new().settle(), "resolve; => Building"),
        ("no base", new().task_is(retrying("ImageNotFound")), "resolve; => Stalled ImageNotFound"),
        (
            "bad base",
            new().done(TaskResult::Failed("no".into())),
            "resolve; => Stalled BuildFailed",
        ),
        ("resolved", new().done(TaskResult::Resolved(digest(100))), "record base [100]"),
        ("by digest", new().render("one", json!({"osImageURL": image(7)})), "record base [7]"),
        (
            "no reference",
            new().render("one", json!({"osImageURL": ""})).settle(),
            "=> Stalled BuildFailed",
        ),
        ("created", created(), &format!("{assembling}; => Building")),
        ("unprobed", created().with(|it| it.notes.digest_form = None), "probe the CRD"),
        ("refused", created().with(|it| it.notes.digest_form = refusal), "one#1 is Failed"),
        ("no Secret", created().with(no_secret), "one#1 is Prepared; => SecretMissing"),
        (
            "outage",
            created().task_is(retrying("RegistryUnavailable")),
            &format!("{assembling}; => RegistryUnavailable"),
        ),
        (
            "no source",
            created().task_is(retrying("SourceRefused")),
            &format!("{assembling}; => Stalled SourceRefused"),
        ),
        ("tag taken", created().done(TaskResult::TagTaken), "create one#2 on [100]"),
        ("failed", created().done(TaskResult::Failed("no".into())), "one#1 is Failed"),
        ("pushed", created().done(built), "one#1 is Succeeded"),
        ("ready", World::ready(), "=> ImageBuilt"),
    ]);
}

#[test]
fn only_a_rebuild_or_another_declared_base_changes_the_digest() {
    let (ready, edited) = (World::ready, || World::ready().edit("two").built(2));
    let rebuilt = |value| edited().annotate(keys::REBUILD, value).resolved(101).built(3);
    let other = || ready().render("two", json!({"osImageURL": "example.com/base:43"}));
    let annotation =
        |world: World| world.0.config.unwrap().annotations().get(keys::REBUILD).cloned();
    assert_eq!(["", "v1"].map(|value| annotation(rebuilt(value))), [None, Some("v1".into())]);
    assert_decisions([
        ("edit", ready().edit("two"), "create two#1 on [100]"),
        (
            "no upstream",
            ready().edit("two").settle(),
            "assemble on the base in [1]; two#1 is Building; => Building",
        ),
        ("undo", edited().edit("one"), "check 1; => Building"),
        ("request", edited().annotate(keys::REBUILD, ""), "record base []"),
        ("rebuilt", rebuilt(""), "=> ImageBuilt"),
        ("undo after a rebuild", rebuilt("").edit("one"), "create one#2 on [101]"),
        ("empty again", rebuilt("").annotate(keys::REBUILD, ""), "record base []"),
        ("same value", rebuilt("v1").annotate(keys::REBUILD, "v1"), "=> ImageBuilt"),
        ("new value", rebuilt("v1").annotate(keys::REBUILD, "v2"), "record base []"),
        (
            "Git applies its value after an empty one",
            rebuilt("v1")
                .annotate(keys::REBUILD, "")
                .resolved(101)
                .built(3)
                .annotate(keys::REBUILD, "v1"),
            "=> ImageBuilt",
        ),
        (
            "record dropped",
            rebuilt("v1").write([("machinist/base", None)].into()),
            "record base [101]",
        ),
        ("build deleted", rebuilt("").with(|it| drop(it.builds.pop())), "create two#2 on [101]"),
        ("restored", rebuilt("").restored(), "create two#2 on [101]"),
        (
            "restored base",
            rebuilt("").restored().settle(),
            "assemble on the base in [3]; two#2 is Building; => Building",
        ),
        ("other base", other(), "record base []"),
        ("typo undone", other().settle().edit("one"), "record base [100]"),
    ]);
}

#[test]
fn ready_needs_the_whole_image_and_a_pool_that_refuses_nothing() {
    let (ready, due) = (World::ready, || World::ready().with(|it| it.notes.is_check_due = true));
    let undone = || ready().edit("two").built(2).edit("one");
    let terminating = |it: &mut MachineOSBuild| {
        it.metadata.deletion_timestamp = it.status.clone().unwrap().build_end
    };
    assert_decisions([
        ("due", due(), "check 1; => ImageBuilt"),
        ("outage", due().task_is(retrying("RegistryUnavailable")), "check 1; => ImageBuilt"),
        ("complete", due().done(TaskResult::Complete), "confirm, new: false"),
        ("lost a layer", due().done(TaskResult::Incomplete), "delete one#1"),
        (
            "undo in an outage",
            undone().task_is(retrying("RegistryUnavailable")),
            "check 1; => RegistryUnavailable",
        ),
        ("undo confirmed", undone().done(TaskResult::Complete), "confirm, new: true"),
        ("name in use", ready().last_build(terminating), "=> Building"),
        ("refusing pool", ready().pool_condition(RENDER_DEGRADED), "=> Stalled PoolDegraded"),
        ("rendering pool", ready().pool_condition(RECONCILING), "=> WaitingForPool"),
        (
            "refusal under review",
            ready().pool_condition(RENDER_DEGRADED).pool_condition("Ready"),
            "=> WaitingForPool",
        ),
        ("degraded node", ready().pool_condition("NodeDegraded"), "=> ImageBuilt"),
        ("held", ready().pool_condition("NodeDegraded").edit("two"), "=> Stalled PoolDegraded"),
        ("no pool", ready().with(|it| it.pool = None), "=> WaitingForPool"),
        ("bad glob", ready().policy(json!(["/etc/[a"])), "=> Stalled InvalidPolicy"),
    ]);
    let held = ready().edit("two").settle().pool_condition(RENDER_DEGRADED).built(2);
    assert_eq!(held.0.config.unwrap().image(), Some(image(1).as_str()));
}

#[test]
fn kernel_arguments_are_checked_against_each_image_of_the_history() {
    let with = |world: World, name, arguments: &[&str]| {
        world.render(name, json!({"kernelArguments": arguments}))
    };
    let first = || with(World::ready(), "two", &["a=1", "a=2"]).built(2);
    let swapped = |world| with(world, "three", &["a=2", "a=1"]);
    let refused = "=> Stalled KernelArgumentsRefused";
    let moved_on = || first().edit("one").done(TaskResult::Complete).synced();
    let beyond_the_limit = || {
        let world = moved_on().with(|it| Arc::make_mut(&mut it.options).history_limit = 0);
        world.synced().with(|it| drop(it.builds.pop()))
    };
    assert_decisions([
        ("from one beyond the history limit", swapped(beyond_the_limit()), refused),
        (
            "its annotation deleted",
            swapped(beyond_the_limit().write([(keys::EARLIER_ARGUMENTS, None)].into())),
            "create three#1 on [100]",
        ),
        ("from the current image", swapped(first()), refused),
        ("from an earlier one", swapped(moved_on()), refused),
        ("from the first release's", swapped(first().of_first_release().settle()), refused),
        (
            "its build deleted",
            swapped(moved_on().with(|it| drop(it.builds.pop()))),
            "create three#1 on [100]",
        ),
    ]);
}

#[test]
fn a_change_of_the_allowed_secrets_repeats_only_a_failed_build() {
    let allow = |world: World, path| world.policy_spec(json!({"secretsInImage": [path]}));
    let failed = || World::ready().edit("two").done(TaskResult::Failed("no".into())).synced();
    let with_login = || {
        let steps = from_value(json!([{"content": "RUN podman login -p hunter2 a"}])).unwrap();
        World::new().config(|it| it.spec.container_file = steps)
    };
    assert_decisions([
        ("built", allow(World::ready(), "/a"), "=> ImageBuilt"),
        ("failed", allow(failed(), "/a"), "create two#2 on [100]"),
        ("bad glob", allow(failed(), "/[a"), "=> Stalled InvalidPolicy"),
        ("in a step", with_login().resolved(100), "=> Stalled BuildFailed"),
        (
            "allowed in a step",
            allow(with_login(), "/Containerfile").resolved(100),
            "assemble on [] or a Job; one#1 is Prepared; => Building",
        ),
    ]);
}

#[test]
fn seeds_and_the_builds_of_other_programs_are_adopted() {
    let seeded = || World::new().annotate(keys::PRE_BUILT, &image(9));
    let (legacy, go) =
        (|| World::ready().of_first_release(), || World::ready().of_the_go_original());
    let without_status =
        |world: World| world.config(|it| it.status = None).last_build(|it| it.status = None);
    assert_decisions([
        (
            "seed",
            seeded().write(BaseRecord { image: BASE.into(), ..Default::default() }.annotations()),
            "create one#1 from a seed",
        ),
        ("seeded", seeded().settle(), "=> ImageBuilt"),
        (
            "seed by tag",
            World::new().annotate(keys::PRE_BUILT, BASE).settle(),
            "=> Stalled InvalidPreBuiltImage",
        ),
        ("seed restored", without_status(seeded().synced()), "one#1 is Succeeded"),
        (
            "seed with a value in Git",
            seeded().annotate(keys::REBUILD, "v1").synced(),
            "=> ImageBuilt",
        ),
        (
            "seed rebuilt",
            seeded().synced().annotate(keys::REBUILD, "").settle(),
            "resolve; => Building",
        ),
        (
            "back to a seed",
            seeded().synced().edit("two").resolved(100).built(2).edit("one"),
            "create one#2 on [100]",
        ),
        ("upgrade", legacy(), "record base [100]"),
        ("upgraded", legacy().settle(), "=> ImageBuilt"),
        (
            "back to an old layer",
            legacy().synced().edit("two").built(2).edit("one"),
            "create one#2 on [100]",
        ),
        ("Go's", go().settle(), "annotate one#1"),
        ("Go's, rebuilt", go().annotate(keys::REBUILD, "").settle(), "resolve; => Building"),
    ]);
}

#[test]
fn the_reuse_flag_takes_the_current_image_only_for_files_that_no_job_reads() {
    let reusing = |world: World| {
        world.with(|it| Arc::make_mut(&mut it.options).reuse_image_for_file_changes = true)
    };
    let (plain, with_job) =
        (|| reusing(World::ready()), |world: World| reusing(world.steps().resolved(100).built(1)));
    assert_decisions([
        ("a file", plain().edit("two"), "create two#1 as 1"),
        ("confirmed first", plain().edit("two").settle(), "check 1; => Building"),
        ("gone", plain().edit("two").done(TaskResult::Incomplete), "delete one#1; delete two#1"),
        (
            "an argument",
            plain().render("two", json!({"kernelArguments": ["a"]})),
            "create two#1 on [100]",
        ),
        ("a Job's input", with_job(World::new()).edit("two"), "create two#1 on [100]"),
        ("no input", with_job(World::new().policy(json!([]))).edit("two"), "create two#1 as 1"),
    ]);
}
