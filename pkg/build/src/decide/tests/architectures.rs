use super::*;

impl World {
    fn architectures(self, architectures: Value) -> Self {
        let policy = json!({"metadata": {}, "spec": {"architectures": architectures}});
        self.with(|it| it.policy = from_value(policy).unwrap())
    }
}

#[test]
fn a_change_of_the_architectures_is_a_new_build_on_the_same_base() {
    let two = || World::ready().architectures(json!(["amd64", "arm64"]));
    let reusing = |it: &mut Snapshot| {
        Arc::make_mut(&mut it.options).reuse_image_for_file_changes = true;
    };
    let job = || World::new().steps().resolved(100).built(1);
    assert_decisions([
        ("absent", World::ready().architectures(json!(null)), "=> ImageBuilt"),
        ("chosen", two(), "create one#2 on [100]"),
        ("not a change of files", two().with(reusing), "create one#2 on [100]"),
        ("reordered", two().built(2).architectures(json!(["arm64", "amd64"])), "=> ImageBuilt"),
        ("fewer", two().built(2).architectures(json!(["amd64"])), "create one#3 on [100]"),
        ("undone", two().built(2).architectures(json!(null)), "check 1; => Building"),
        ("with the Job's", job().architectures(json!(["amd64", "arm64"])), "=> ImageBuilt"),
        ("without the nodes'", job().architectures(json!(["amd64"])), "=> Stalled InvalidPolicy"),
    ]);

    let Work::Assemble(assembly) = two().settle().task().work else { panic!("no assembly") };
    assert_eq!(Vec::from_iter(assembly.architectures), ["amd64", "arm64"]);
    let stored = json!(World::ready().0.builds[0].annotations()).to_string();
    assert!(!stored.contains("architectures"), "{stored}");
}

#[test]
fn a_job_builds_for_an_architecture_that_the_policy_allows() {
    let world = World::new().steps().architectures(json!(["ppc64le", "s390x"]));
    for (nodes, expected) in [(&[][..], "ppc64le"), (&[("amd64", 5), ("s390x", 1)], "s390x")] {
        let nodes = |_: &_| nodes.iter().map(|&(name, count)| (name.to_owned(), count)).collect();
        let desired = Desired::new(&world.0, world.0.config.as_ref().unwrap(), nodes).unwrap();
        assert_eq!(desired.foundation.architecture, expected);
    }
}
