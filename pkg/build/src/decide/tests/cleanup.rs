use kube::core::ObjectMeta;
use machinist_api::os_build::ImageHistory;

use super::*;
use crate::job::InputKind;

#[test]
fn only_objects_and_scratch_images_are_removed() {
    let (ready, three) =
        (World::ready, || World::ready().edit("two").built(2).edit("three").built(3));
    let limit =
        |world: World, limit| world.with(|it| Arc::make_mut(&mut it.options).history_limit = limit);
    let marked = |world: World| {
        world.last_build(|it| {
            drop(it.annotations_mut().insert(keys::KEEP_IMAGE.into(), String::new()))
        })
    };
    let undone = || three().edit("one").done(TaskResult::Complete).synced().edit("four").built(4);
    let failed = || ready().edit("two").done(TaskResult::Failed("no".into())).synced();
    let after_job = || {
        World::new()
            .steps()
            .resolved(100)
            .job(json!({"succeeded": 1}))
            .job_objects(|it| it.is_live = true)
            .built(1)
    };
    let late_input = ready().job(json!({})).with(|it| {
        let owner = kube::Resource::owner_ref(&*it.builds[0], &());
        let input = ObjectMeta { owner_references: owner.map(|it| vec![it]), ..Default::default() };
        let objects = it.jobs.values_mut().next().unwrap();
        (objects.job, objects.inputs) = (None, vec![(InputKind::Secret, input)]);
    });
    let obsolete = ready().of_first_release().annotate("machinist/retired-images", "a").settle();
    for (case, world, expected) in [
        ("at rest", three(), ""),
        ("beyond the limit", limit(three(), 1), "delete one#1"),
        ("least recently used", limit(undone(), 2), "delete two#1"),
        ("marked", marked(ready()), "annotate image-history"),
        ("marked stays", limit(marked(ready()).edit("two").built(2), 0), ""),
        ("superseded", ready().edit("two").settle().edit("three").settle(), "delete two#1"),
        ("failed", failed(), ""),
        ("failed, and held", failed().pool_condition(RENDER_DEGRADED).edit("three"), ""),
        ("failed, and mended", failed().edit("three").settle(), "delete two#1"),
        ("no pool", ready().edit("two").settle().with(|it| it.pool = None), "delete two#1"),
        ("no config", ready().with(|it| it.config = None), "delete one#1"),
        ("upgraded", obsolete, "annotate image-history,retired-images; release one#1"),
        (
            "a Job starts",
            World::new().steps().resolved(100).job(json!({})),
            "annotate current-machine-os-build",
        ),
        ("a Job is over", after_job(), "remove 1 scratch images"),
        ("its images are gone", after_job().done(TaskResult::Removed), "delete the Job"),
        (
            "deletion is off",
            after_job().done(TaskResult::Failed("405".into())),
            "delete the Job; warn: 405",
        ),
        ("a late input", late_input, "delete Secret"),
    ] {
        assert_eq!(
            Vec::from_iter(world.cleanup().iter().map(describe)).join("; "),
            expected,
            "{case}"
        );
    }

    let history = |world: World| {
        let entries = ImageHistory::of(&world.0.config.unwrap()).entries.into_iter();
        Vec::from_iter(entries.map(|it| (number(it.digest), it.keep)))
    };
    let outlived =
        marked(ready()).edit("two").built(2).with(|it| drop(it.builds.remove(0))).synced();
    assert_eq!(history(outlived), [("2".into(), false), ("1".into(), true)]);
    assert_eq!(history(undone()).into_iter().map(|(it, _)| it).collect::<String>(), "4132");
}
