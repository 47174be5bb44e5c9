//! Three stores on local volumes, and the real `kubectl drain` on all their nodes at once.

use futures::future::join_all;
use levee_sandbox::{Sandbox, until, volumes};

use crate::{budgets::world::*, commands::levee as command, install::site::held_by};

#[tokio::test]
async fn drains_side_by_side_finish() {
    let World { sandbox, levee: _running } = &super::start(&[]).await;
    together!(three_at_once_take_turns(sandbox), a_circle_is_named_with_its_way_out(sandbox));
}

/// Each store has a pod on each node, and a budget of one. They are in namespaces of their own or in one.
async fn stores(spaces: &[&Space], nodes: &[String]) {
    let sandbox = &spaces[0].sandbox;
    for node in nodes {
        sandbox.add_node(node, "zone-a").await.unwrap();
    }
    for (index, space) in spaces.iter().enumerate() {
        let name = format!("store{index}");
        space.run(volumes::store(sandbox, &space.name, &name, nodes).await.unwrap(), nodes.len()).await;
        space.budget(&name, max_unavailable(&name, 1)).await;
    }
}

async fn three_at_once_take_turns(sandbox: &Sandbox) {
    let spaces = together!(Space::new(sandbox, "east"), Space::new(sandbox, "west"));
    let (spaces, nodes) = ([&spaces.0, &spaces.0, &spaces.1], ["n0", "n1", "n2"].map(String::from));
    stores(&spaces, &nodes).await;
    let upgrade = async |node: &str| {
        sandbox.kubectl_ok(["drain", node, "--timeout=150s"]).await.unwrap();
        sandbox.kubectl_ok(["uncordon", node]).await.unwrap();
    };
    join_all(nodes.iter().map(|node| upgrade(node))).await;

    // Each node is the first to ask for another store, which without an order is a deadlock every time.
    for (index, space) in spaces.iter().enumerate() {
        space.settled(&format!("store{index}"), [3, 2, 3, 1]).await;
    }
    sandbox.kubectl_ok(["cordon", "n0", "n1", "n2"]).await.unwrap();
    held_by("keeps its room for the drain of node n0", spaces[2], "store2-2").await;
    let pods = [0, 1, 2].map(|index| format!("store{index}-{index}"));
    let outcomes = join_all(spaces.iter().zip(&pods).map(|(space, pod)| space.evict(pod))).await;
    assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), [true, false, false]);
    join_all(nodes.iter().map(|node| upgrade(node))).await;
}

async fn a_circle_is_named_with_its_way_out(sandbox: &Sandbox) {
    let (space, nodes) = (Space::new(sandbox, "circle").await, ["c0", "c1"].map(String::from));
    stores(&[&space, &space], &nodes).await;
    sandbox.kubectl_ok(["cordon", "c0", "c1"]).await.unwrap();
    for pod in ["store0-1", "store1-1"] {
        held_by("for the drain of node c0", &space, pod).await;
    }
    // Deletes are in no order.
    space.delete("store0-0").await.unwrap();
    space.delete("store1-1").await.unwrap();
    let is_named = async || {
        let refusals = [space.evict("store1-0").await, space.evict("store0-1").await];
        Ok(refusals
            .iter()
            .all(|outcome| outcome.as_ref().unwrap_err().message.contains("`kubectl uncordon c1`")))
    };
    until("the circle to be named", is_named).await.unwrap();
    command(sandbox, "explain store1-0 -n circle")
        .await
        .says(&["wait for each other", "kubectl uncordon c1"]);

    sandbox.kubectl_ok(["uncordon", "c1"]).await.unwrap();
    sandbox.kubectl_ok(["drain", "c0", "--timeout=150s"]).await.unwrap();
}
