//! `prune`, `history` and `pin` on a pool whose nodes machinist updates.

use machinist_harness::eventually;

use super::*;
use crate::cli::nodes::{add_node, set_record};

impl Shop {
    fn target(&self, position: usize) -> Value {
        json!({"reference": self.images[position].image})
    }

    async fn ask(&self, args: &str) -> Run {
        let (namespace, host) = (self.namespace(), &self.front.host);
        self.run(&format!("{args} -n {namespace} --insecure-registry {host}")).await
    }
}

#[tokio::test]
async fn what_nodes_run_or_may_return_to_stays_and_a_bad_image_is_neither_kept_nor_pinned() {
    let mut shop = Shop::with_images(10).await;
    shop.machinist.terminate().await;
    shop.worker.set_policy(json!({"rollout": {}})).await;
    let bad =
        json!([{"image": shop.target(7), "node": "a", "cause": {"message": "a unit failed"}}]);
    set_record(&shop, json!({"target": shop.target(8), "lastGood": shop.target(6), "bad": bad}))
        .await;
    let given = [8, 7, 6].map(|position| &*shop.images[position].image).join("\n");
    let annotations = json!({"metadata": {"annotations": {"machinist/handed-over": given}}});
    shop.patch("MachineConfigPool", "worker", annotations).await;
    // As on a host that was installed from a tag.
    let on_host =
        |position| json!({"reference": "mirror.example/os", "digest": shop.digest(position)});
    let status = json!({
        "booted": on_host(0), "applied": on_host(1), "staged": on_host(2), "rollback": on_host(3),
    });
    add_node(&shop, "a", json!({"target": shop.target(4), "previous": shop.target(5)}), status)
        .await;

    let rows = shop.ask("history --pool worker -o json").await.json()["images"].take();
    let cell = |position: usize, field: &str| rows[9 - position][field].clone();
    assert_eq!([cell(0, "nodes"), cell(1, "nodes")], [json!([]), json!(["a"])]);
    assert_eq!(
        [cell(6, "lastGoodOf"), cell(8, "targetOf")],
        [json!(["worker"]), json!(["worker"])]
    );
    let text = shop.ask("history --pool worker").await;
    assert_holds(text.exits(0), "  failed   on node a of pool worker: a unit failed\n");

    let pinned = async |args: &str| {
        let run = shop.ask(&format!("pin --pool worker -o json {args}")).await;
        (run.json()["spec"]["pin"].take(), run.stderr)
    };
    assert_eq!(pinned("--from-pool worker").await.0, shop.images[6].image);
    assert_holds(
        &pinned(&format!("--image {}", shop.images[7].image)).await.1,
        "has failed on node a",
    );
    shop.worker.set_policy(json!({"rollout": {}, "pin": shop.images[8].image})).await;
    assert_eq!(pinned("--previous").await.0, shop.images[6].image);
    shop.worker.set_policy(json!({"rollout": {}})).await;

    let run = shop.prune(ALL).await;
    assert_holds(row(&run, &shop.images[3].name), "MachineOSNode a names it");
    assert_holds(row(&run, &shop.images[6].name), "MachineConfigPool worker names it");
    assert_eq!(shop.left().await, [0, 1, 2, 3, 4, 5, 6, 8, 9]);

    // The rights that were enough before there were rollouts are enough only without one.
    let kinds = "machineconfigs,controllerconfigs,machineosconfigs,machineosbuilds,machineospolicies,nodes,secrets";
    shop.desk.kubectl(&format!("create clusterrole old-pruner --verb=get,list --resource={kinds}"));
    shop.desk
        .kubectl("create clusterrolebinding old-pruner --clusterrole=old-pruner --user=pruner");
    shop.desk.kubeconfig = Some(shop.kubeconfig_for_user("pruner"));
    eventually("the role to apply", async || {
        let run = shop.prune(ALL).await;
        if run.stderr.contains("cannot read machineosnodes") {
            Ok(())
        } else {
            Err(format!("{run:?}"))
        }
    })
    .await;
    assert_eq!(shop.left().await.len(), 9);
    shop.delete("MachineOSPolicy", "worker").await;
    assert_holds(shop.prune("").await.exits(0), "Nothing to delete.");
}
