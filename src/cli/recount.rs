//! `levee recount`

use super::{output::print, target::Namespace};
use crate::{
    budgets::commands::{Subject, recount},
    runtime::client::Login,
};

#[derive(clap::Args, Debug)]
pub struct Recount {
    /// The budget, as NAME or pub/NAME
    #[arg(value_parser = Subject::budget_name)]
    budget: String,

    #[command(flatten)]
    namespace: Namespace,

    #[command(flatten)]
    login: Login,
}

impl Recount {
    pub async fn execute(self) -> anyhow::Result<()> {
        let client = self.login.client().await?;
        let (namespace, name) = (self.namespace.resolve(&client), &self.budget);
        let total = match recount::request(&client, namespace, name).await? {
            (before, after) if before == after => format!("is still {after}"),
            (before, after) => format!("was {before} and is now {after}"),
        };
        print(&format!("The total of budget {namespace}/{name} {total}.\n"))
    }
}
