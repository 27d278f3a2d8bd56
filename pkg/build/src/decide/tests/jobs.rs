use super::*;
use crate::snapshot::JobObjects;

impl World {
    fn needing_job(self) -> Self {
        self.done(TaskResult::NeedsJob { provisional: image(50).parse().unwrap(), base_bytes: 1 })
    }

    /// Gives the last build a Job with this status.
    pub(super) fn job(self, status: Value) -> Self {
        self.with(|it| {
            let build = it.builds.last().unwrap();
            let metadata = json!({
                "name": "job", "uid": "job", "creationTimestamp": Timestamp::UNIX_EPOCH,
                "ownerReferences": [kube::Resource::controller_owner_ref(&**build, &())],
            });
            let job = from_value(json!({"metadata": metadata, "status": status})).unwrap();
            it.jobs.insert(build.name_any(), JobObjects { job, ..JobObjects::default() });
        })
    }

    pub(super) fn job_objects(self, change: impl Fn(&mut JobObjects)) -> Self {
        self.with(|it| it.jobs.values_mut().for_each(change))
    }
}

#[test]
fn a_job_is_started_once_and_followed_to_its_end() {
    let prepared = || World::new().steps().resolved(100);
    let running = || prepared().job(json!({"active": 1})).settle();
    let live = |world: World| world.job_objects(|it| it.is_live = true);
    let deleted = || running().job_objects(|it| it.job = None);
    let waiting =
        || prepared().job(json!({})).with(|it| it.now = Timestamp::from_second(9).unwrap());
    let succeeded = || running().job(json!({"succeeded": 1}));
    let assembling = "assemble on the Job's result; one#1 is Building; => Building";
    let add_finished_pod = |it: &mut JobObjects| {
        let end = json!({"exitCode": 0, "message": format!("sha256:{}", "a".repeat(64))});
        let container = json!({"name": "image-build", "state": {"terminated": end}});
        let pod = json!({"metadata": {}, "status": {"containerStatuses": [container]}});
        it.pods.push(from_value(pod).unwrap());
    };
    let foreign = |it: &mut JobObjects| {
        Arc::make_mut(it.job.as_mut().unwrap()).metadata.owner_references = None
    };
    assert_decisions([
        ("prepared", prepared(), "assemble on [] or a Job; one#1 is Prepared; => Building"),
        (
            "no foundation",
            prepared().needing_job(),
            "write ConfigMap; write Secret; write Secret; create a Job for the Containerfile",
        ),
        (
            "an earlier build's Job",
            prepared().job(json!({})).job_objects(foreign),
            "delete the Job; => Building",
        ),
        ("running", running(), "one#1 is Building; note 0 failures; => Building"),
        (
            "retrying",
            running().job(json!({"failed": 2})),
            "one#1 is Building; note 2 failures; => Building",
        ),
        ("no pod", waiting(), "read the Job"),
        (
            "refused pod",
            live(waiting()).job_objects(|it| it.pod_refusal = Some("no".into())),
            "one#1 is Prepared; note 0 failures; => JobNotStarting",
        ),
        ("not cached", deleted(), "read the Job"),
        ("deleted", live(deleted()), "one#1 is Interrupted"),
        ("interrupted", live(deleted()).settle(), "=> Stalled BuildInterrupted"),
        ("failing", running().job(json!({"failed": 4})), "read the Job"),
        ("failed", live(running().job(json!({"failed": 4}))), "one#1 is Failed"),
        ("succeeded before its pod", succeeded(), "read the Job"),
        ("succeeded", succeeded().job_objects(add_finished_pod), assembling),
        ("succeeded, and its pod is gone", live(succeeded()), assembling),
    ]);
    assert_eq!(live(waiting()).decide().wake_after, Some(Duration::from_secs(9)));
}

#[test]
fn a_foundation_is_reused_only_if_its_job_saw_the_same_inputs() {
    let ready = |job_inputs| World::new().steps().policy(job_inputs).resolved(100).built(1);
    let (all, none) = (|| ready(json!(null)), || ready(json!([])));
    let rebuilt = || none().annotate(keys::REBUILD, "").resolved(100);
    let offers = |images, build| {
        format!("assemble on [{images}] or a Job; {build} is Prepared; => Building")
    };
    let job_for =
        |reason| format!("write ConfigMap; write Secret; write Secret; create a Job for {reason}");
    let legacy = || all().of_first_release().synced();
    assert_decisions([
        ("not an input", none().edit("two").settle(), &offers("1", "two#1")),
        ("an input", all().edit("two").settle(), &offers("", "two#1")),
        ("its path", all().edit("two").needing_job(), &job_for("a change of /etc/motd")),
        (
            "narrowed",
            all().policy(json!([])).needing_job(),
            &job_for("a change of the MachineOSPolicy's jobInputs"),
        ),
        ("the same selection", all().policy(json!(["/etc/*"])), "=> ImageBuilt"),
        ("a rebuild", rebuilt().needing_job(), &job_for("a rebuild request")),
        ("not from before it", rebuilt().built(2).edit("two").settle(), &offers("2", "two#1")),
        ("restored", none().restored().settle(), &offers("1", "one#1")),
        ("upgraded", legacy(), "=> ImageBuilt"),
        ("upgraded and narrowed", legacy().policy(json!([])).settle(), &offers("", "one#2")),
    ]);
}
