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
        let outcomes = reattach::all(&client, namespace).await?;
        if outcomes.is_empty() {
            tell(&none_found("detached pods", namespace));
        }
        for (pod, outcome) in &outcomes {
            match outcome {
                Ok(()) => print(&format!("Pod {pod} is back with its ReplicaSet.\n"))?,
                Err(error) => tell(&format!("cannot put pod {pod} back: {error}")),
            }
        }
        let left = outcomes.values().filter(|outcome| outcome.is_err()).count();
        ensure!(left == 0, "{left} of {} detached pods could not be put back", outcomes.len());
        Ok(())
    }
}
