//! Reads a pod as the watch delivers it: just the fields that the index keeps.

use prost::{DecodeError, Message, bytes::Bytes};
use serde::de::IgnoredAny;

use super::{Pod, PodObject};
use crate::runtime::watch::protobuf::{ObjectMeta, Time, text};

#[derive(Message)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Spec {
    #[prost(string, tag = "10")]
    node_name: String,
}

#[derive(Message)]
struct Status {
    #[prost(bytes = "bytes", tag = "1")]
    phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    conditions: Vec<Condition>,
    #[prost(message, optional, tag = "7")]
    start_time: Option<Time>,
    #[prost(message, repeated, tag = "8")]
    container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    init_container_statuses: Vec<ContainerStatus>,
    #[prost(bytes = "bytes", tag = "14")]
    resize: Bytes,
    #[prost(int64, tag = "17")]
    observed_generation: i64,
}

#[derive(Message)]
struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    status: Bytes,
    #[prost(message, required, tag = "3")]
    last_probe_time: Time,
    #[prost(message, required, tag = "4")]
    last_transition_time: Time,
    #[prost(bytes = "bytes", tag = "5")]
    reason: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    message: Bytes,
}

#[derive(Message)]
struct ContainerStatus {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, required, tag = "2")]
    state: ContainerState,
    #[prost(int32, tag = "5")]
    restart_count: i32,
    #[prost(bytes = "bytes", tag = "8")]
    container_id: Bytes,
}

#[derive(Message)]
struct ContainerState {
    #[prost(message, optional, tag = "1")]
    waiting: Option<Waiting>,
    #[prost(message, optional, tag = "2")]
    running: Option<Running>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    terminated: Option<Bytes>,
}

#[derive(Message)]
struct Running {
    #[prost(message, required, tag = "1")]
    started_at: Time,
}

#[derive(Message)]
struct Waiting {
    #[prost(bytes = "bytes", tag = "1")]
    reason: Bytes,
}

impl Pod {
    /// The same as [`PodObject::reduce`] makes of the pod in JSON.
    pub fn from_protobuf(bytes: Bytes) -> Result<Self, DecodeError> {
        let Object { metadata, spec, status } = Object::decode(bytes)?;
        let condition = |condition: &Condition| super::Condition {
            r#type: text(&condition.name),
            status: text(&condition.status),
            reason: text(&condition.reason),
            message: text(&condition.message),
            last_probe_time: condition.last_probe_time.get(),
            last_transition_time: condition.last_transition_time.get(),
        };
        let container = |status: &ContainerStatus| super::ContainerStatus {
            name: text(&status.name),
            container_id: text(&status.container_id),
            restart_count: status.restart_count.into(),
            state: super::ContainerState {
                running: status
                    .state
                    .running
                    .as_ref()
                    .map(|running| super::Running { started_at: running.started_at.get() }),
                waiting: status
                    .state
                    .waiting
                    .as_ref()
                    .map(|waiting| super::Waiting { reason: text(&waiting.reason) }),
                terminated: status.state.terminated.as_ref().map(|_| IgnoredAny),
            },
        };
        let object = PodObject {
            metadata: metadata.into(),
            spec: super::Spec { node_name: spec.node_name, ..Default::default() },
            status: super::Status {
                phase: text(&status.phase),
                start_time: status.start_time.and_then(|time| time.get()),
                conditions: status.conditions.iter().map(condition).collect(),
                container_statuses: status.container_statuses.iter().map(container).collect(),
                init_container_statuses: status.init_container_statuses.iter().map(container).collect(),
                resize: text(&status.resize),
                observed_generation: status.observed_generation,
            },
        };
        Ok(object.reduce())
    }
}

#[cfg(test)]
mod tests {
    use http::{Request, header};
    use k8s_openapi::api::core::v1;
    use kube::api::{Api, Patch};
    use levee_sandbox::Sandbox;
    use serde_json::json;

    use super::*;
    use crate::{
        budgets::index::pod::State,
        runtime::watch::{Event, Reply, protobuf::FromProtobuf},
    };

    const PODS: &str = "/api/v1/namespaces/default/pods";
    const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

    /// Raises the version, to show that the API server did not fall back to JSON.
    fn marked(bytes: Bytes) -> Result<Pod, DecodeError> {
        Pod::from_protobuf(bytes).map(|pod| Pod { version: pod.version + 1, ..pod })
    }

    async fn history(client: &kube::Client, since: &str, protobuf: Option<FromProtobuf<Pod>>) -> Vec<Pod> {
        let mut pods = Vec::new();
        let mut keep =
            |event| pods.extend(if let Event::Applied(_, pod) = event { Some(pod.unwrap()) } else { None });
        let ask = |query: String| {
            Reply::to(client, Request::get(format!("{PODS}?{query}")).body(Vec::new()).unwrap(), protobuf)
        };
        let watch = ask(format!("watch=1&timeoutSeconds=3&resourceVersion={since}")).await.unwrap();
        watch.events(&mut String::new(), &mut keep).await.unwrap();
        ask("limit=1".into()).await.unwrap().page(&mut keep).await.unwrap();
        pods
    }

    #[tokio::test]
    async fn a_real_api_servers_pods_and_errors_read_the_same_in_both_encodings() {
        let sandbox = Sandbox::builder().api_only().start().await.unwrap();
        sandbox.create_namespace("default").await.unwrap();
        let client = sandbox.client();
        let pods = Api::<v1::Pod>::namespaced(client.clone(), "default");
        let pod = json!({
            "metadata": {
                "name": "web", "labels": {"app": "web", "empty": ""}, "annotations": {"note": "????"},
                "ownerReferences": [
                    {"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": "1"},
                    {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "2", "controller": true},
                ],
            },
            "spec": {
                "nodeName": "node-0",
                "containers": [{"name": "app", "image": "app:1"}],
                "initContainers": [{"name": "sidecar", "image": "proxy:1", "restartPolicy": "Always"}],
            },
        });
        let created = pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();

        // Only protobuf can store text that is not UTF-8.
        let get =
            Request::get(format!("{PODS}/web")).header(header::ACCEPT, PROTOBUF).body(Vec::new().into());
        let mut bytes =
            client.send(get.unwrap()).await.unwrap().into_body().collect_bytes().await.unwrap().to_vec();
        let note = bytes.windows(4).position(|window| window == b"????").unwrap();
        bytes[note] = 0xff;
        let put = Request::put(format!("{PODS}/web")).header(header::CONTENT_TYPE, PROTOBUF).body(bytes);
        client.request_text(put.unwrap()).await.unwrap();

        let run = |name: &str, restarts: u8, state: &str| {
            let id = format!("containerd://{name}{restarts}");
            json!([{"name": name, "image": "a", "imageID": "a", "ready": true, "containerID": id, "restartCount": restarts, "state": {state: {"reason": "CrashLoopBackOff", "startedAt": "2027-01-01T00:01:00Z"}}}])
        };
        let ready = |status: &str| {
            let (since, asked) = ("2027-01-01T00:00:00Z", "2027-01-01T00:19:00Z");
            let pending = json!({
                "type": "levee.dev/DisruptionPending", "status": "True", "reason": "EVICT",
                "message": "EVICT by \"a\": b", "lastTransitionTime": since, "lastProbeTime": asked,
            });
            json!([{"type": "Ready", "status": status, "lastTransitionTime": since}, pending])
        };
        for status in [
            json!({"phase": "Running", "conditions": ready("False"), "initContainerStatuses": run("sidecar", 0, "running")}),
            json!({
                "containerStatuses": run("app", 0, "waiting"), "observedGeneration": 1,
                "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}],
            }),
            json!({"containerStatuses": run("app", 2, "running"), "conditions": ready("True")}),
        ] {
            pods.patch_status("web", &Default::default(), &Patch::Merge(json!({"status": status})))
                .await
                .unwrap();
        }
        let annotations =
            json!({"pub.kruise.io/no-protect": "true", "apps.kruise.io/inplace-update-grace": ""});
        let metadata =
            json!({"metadata": {"annotations": annotations, "labels": {"unavailable-pod.kruise.io/a": ""}}});
        pods.patch("web", &Default::default(), &Patch::Merge(metadata)).await.unwrap();
        pods.delete("web", &Default::default()).await.unwrap();

        let since = created.metadata.resource_version.unwrap();
        let (json, protobuf) =
            tokio::join!(history(&client, &since, None), history(&client, &since, Some(marked)));
        use State::*;
        let states = Vec::from_iter(json.iter().map(|pod| pod.state));
        assert_eq!(states, [Pending, NotReady, NotReady, Ready, Updating, Terminating, Terminating]);
        assert!(json[2].container_failure.is_some() && json[3].pending.is_some() && json[3].state_since > 0);
        assert_eq!((json[2].resize_deferred, json[2].observed_generation), (true, 1));
        assert_eq!(
            protobuf,
            Vec::from_iter(json.into_iter().map(|pod| Pod { version: pod.version + 1, ..pod }))
        );

        // Its cache then begins after those events.
        sandbox.restart_apiserver().await.unwrap();
        let client = sandbox.client();
        let too_old = format!("{PODS}?watch=1&timeoutSeconds=30&resourceVersion={since}");
        let too_old = Request::get(too_old).body(Vec::new()).unwrap();
        let watch = Reply::to(&client, too_old, Some(marked)).await.unwrap();
        assert_eq!(watch.events(&mut String::new(), &mut drop).await.unwrap_err().code(), Some(410));

        let refusal = async |protobuf: Option<FromProtobuf<Pod>>| {
            let future = format!("{PODS}?resourceVersion=999999999&resourceVersionMatch=NotOlderThan");
            let reply = Reply::to(&client, Request::get(future).body(Vec::new()).unwrap(), protobuf).await;
            let Err(crate::runtime::client::ApiError::Status(status)) = reply else { panic!("no refusal") };
            (status.code, status.reason, status.details.unwrap().causes[0].reason.clone())
        };
        let expected = (504, "Timeout".to_owned(), "ResourceVersionTooLarge".to_owned());
        assert_eq!(tokio::join!(refusal(None), refusal(Some(marked))), (expected.clone(), expected));
    }
}
