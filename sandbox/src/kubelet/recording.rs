//! What a real kubelet reported of a pod with one container. `cargo real-node --record` writes these, and
//! tests hold both simulated kubelets to them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recordings");

/// One version of the pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub generation: i64,
    pub image: String,
    pub memory: String,
    pub status: Option<Status>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub observed_generation: i64,
    pub state: State,
    pub ready: bool,
    pub image: String,
    pub restarts: i32,
    /// The end of the container's ID.
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waiting,
    Running,
    Terminated,
}

impl Frame {
    pub fn of(pod: &Pod) -> Option<Self> {
        let container = pod.spec.as_ref()?.containers.first()?;
        Some(Self {
            generation: pod.metadata.generation?,
            image: container.image.clone()?,
            memory: container.resources.as_ref()?.limits.as_ref()?.get("memory")?.0.clone(),
            status: Status::of(pod),
        })
    }
}

impl Status {
    fn of(pod: &Pod) -> Option<Self> {
        let status = pod.status.as_ref()?;
        let container = status.container_statuses.as_ref()?.first()?;
        let state = container.state.as_ref()?;
        Some(Self {
            observed_generation: status.observed_generation?,
            state: match (&state.running, &state.terminated) {
                (Some(_), _) => State::Running,
                (_, Some(_)) => State::Terminated,
                _ => State::Waiting,
            },
            ready: container.ready,
            image: container.image.clone(),
            restarts: container.restart_count,
            id: container
                .container_id
                .as_ref()
                .and_then(|id| Some(id.get(id.len().checked_sub(6)?..)?.into())),
        })
    }
}

fn path(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name).with_extension("jsonl")
}

pub fn save(name: &str, frames: &[Frame]) -> Result<()> {
    let lines = frames.iter().map(|frame| Ok(serde_json::to_string(frame)? + "\n"));
    Ok(fs::write(path(name), lines.collect::<Result<String>>()?)?)
}

pub fn load(name: &str) -> Result<Vec<Frame>> {
    fs::read_to_string(path(name))?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}
