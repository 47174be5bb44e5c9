//! Which nodes a question is about, and which of them are drained together.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use kube::Client;

use super::{
    NodesByTurn, Question, Turns, Warnings,
    nodes::{self, NodeInfos},
};

/// The names of the chosen nodes, and all nodes if the user may list them.
pub async fn read_nodes(
    client: &Client,
    question: &Question<'_>,
    warnings: &mut Warnings,
) -> Result<(BTreeSet<String>, Option<NodeInfos>)> {
    let Question { nodes: named, selector, namespace, turns, .. } = *question;
    let mut chosen: BTreeSet<String> = named.iter().cloned().collect();
    let needs_no_list = !namespace.is_empty() && !named.is_empty() && !matches!(turns, Turns::EachValue(_));
    let all = match nodes::list(client, "", warnings).await {
        Ok(all) => all,
        Err(error) if error.is_forbidden() && needs_no_list => {
            warnings
                .push("you may not list nodes: assuming that these exist and that others have room".into());
            return Ok((chosen, None));
        }
        Err(error) => return Err(error.advice("list nodes")),
    };
    if named.is_empty() {
        let selected = nodes::list(client, selector, warnings).await;
        chosen.extend(selected.map_err(|error| error.advice("select nodes with -l"))?.into_keys());
    }
    if let Some(name) = chosen.iter().find(|name| !all.contains_key(*name)) {
        bail!("there is no node {name}; see `kubectl get nodes`");
    }
    if all.is_empty() {
        bail!("the cluster has no nodes");
    }
    if chosen.is_empty() {
        bail!("no node matches {selector}; see `kubectl get nodes --show-labels`");
    }
    Ok((chosen, Some(all)))
}

pub fn split_into_turns(
    chosen: &BTreeSet<String>,
    turns: Turns<'_>,
    nodes: Option<&NodeInfos>,
    warnings: &mut Warnings,
) -> Result<NodesByTurn> {
    let (mut by_turn, mut unlabelled) = (NodesByTurn::new(), 0);
    for node in chosen {
        let turn = match turns {
            Turns::Together => Some(""),
            Turns::EachNode => Some(node.as_str()),
            Turns::EachValue(label) => nodes.and_then(|nodes| nodes.get(node)?.label(label)),
        };
        if let Some(turn) = turn {
            by_turn.entry(turn.to_owned()).or_default().insert(node.clone());
        } else {
            unlabelled += 1;
        }
    }
    if let Turns::EachValue(label) = turns {
        if by_turn.is_empty() {
            bail!("no chosen node has the label {label}; see `kubectl get nodes --show-labels`");
        }
        if unlabelled > 0 {
            warnings.push(format!("nodes without the label {label} are not checked, here {unlabelled}"));
        }
    }
    Ok(by_turn)
}
