//! `levee reattach`

use anyhow::ensure;

use super::{
    output::{print, tell},
    target::{Namespaces, none_found},
};
use crate::{budgets::commands::reattach, runtime::client::Login};

#[derive(clap::Args, Debug)]
pub struct Reattach {
    #[command(flatten)]
    namespaces: Namespaces,

    #[command(flatten)]
    login: Login,
}

impl Reattach {
    pub async fn execute(self) -> anyhow::Result<()> {
        let client = self.login.client().await?;
        let namespace = self.namespaces.resolve(&client);
        let outcomes = reattach::put_back(&client, namespace).await?;
        let unmarked = reattach::unmark(&client, namespace).await?;
        if outcomes.is_empty() && unmarked.is_empty() {
            tell(&none_found("detached pods", namespace));
        }
        for (pod, outcome) in &outcomes {
            match outcome {
                Ok(()) => print(&format!("Pod {pod} is back with its ReplicaSet.\n"))?,
                Err(error) => tell(&format!("cannot put pod {pod} back: {error}")),
            }
        }
        for (pod, outcome) in &unmarked {
            match outcome {
                Ok(()) => print(&format!("Pod {pod} has lost levee's marks for autoscalers.\n"))?,
                Err(error) => tell(&format!("cannot take the marks off pod {pod}: {error}")),
            }
        }
        let left = outcomes.values().filter(|outcome| outcome.is_err()).count();
        ensure!(left == 0, "{left} of {} detached pods could not be put back", outcomes.len());
        let left = unmarked.values().filter(|outcome| outcome.is_err()).count();
        ensure!(left == 0, "{left} of {} marked pods still have their marks", unmarked.len());
        Ok(())
    }
}
