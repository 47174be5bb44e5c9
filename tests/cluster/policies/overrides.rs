//! A team changes one thing by an annotation on its workload.

use super::*;
use crate::{budgets::world::max_unavailable, commands::levee};

pub async fn an_annotation_changes_one_thing(site: &Site) {
    let app = Scene::new(site, "annotated", setting("deadline", "30m")).await;
    let tenant = app.tenant().await;
    tenant.deployment("web", 4).await;
    let [budget] = app.has(["web-deployment"]).await;
    let annotations =
        json!({"levee.dev/max-unavailable": "3", "levee.dev/surge": "True", "levee.dev/deadline": "soon"});
    tenant.edit("apps/v1", "Deployment", "web", json!({"metadata": {"annotations": annotations}})).await;
    app.counts(&budget.name_any(), [4, 1, 4, 3]).await;
    app.shows(&budget, "/metadata/annotations/levee.dev~1surge", json!("True")).await;
    app.shows(&budget, "/metadata/annotations/levee.dev~1deadline", json!("30m")).await;
    app.event("web", "AnnotationIgnored", "annotation levee.dev/deadline is ignored").await;
    levee(&site.sandbox, "report -n annotated").await.says(&[
        "deployment/web: annotation levee.dev/deadline is ignored",
        "deployment/web: maxUnavailable: 3 lets 3 of 4 pods go at once, unlike the template of BudgetPolicy annotated",
    ]);

    let warnings =
        app.warnings("own", max_unavailable("web", 1), json!({"levee.dev/rollouts": "paced"})).await;
    let lost = "loses levee.dev/deadline=30m, levee.dev/forced-drains=admit, levee.dev/surge=True, levee.dev/when-down=admit;";
    assert!(warnings.contains(lost), "{warnings}");
}
