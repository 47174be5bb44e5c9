//! Holds the simulation's kubelet to what a real one reported. It has neither resizes nor failed pulls.

use levee_sandbox::kubelet::recording::{self, Frame};

use super::{
    model::{Container, Pod, Status},
    world::World,
};

const POD: &str = "pod";

/// The generation that the kubelet has reported, and the number of the run.
type Progress = (u32, Option<u32>);

fn recorded(frame: &Frame) -> Progress {
    let run = |status: &recording::Status| status.id.as_ref().map_or(0, |_| status.restarts as u32 + 1);
    frame.status.as_ref().map_or((0, None), |status| (status.observed_generation as u32, Some(run(status))))
}

fn simulated(world: &World) -> Progress {
    let status = world.cluster[0].pods[POD].status;
    (status.observed_generation, status.run)
}

/// Runs the kubelet until it reports progress or has nothing left to do.
fn next_progress(world: &mut World) -> Option<Progress> {
    let before = simulated(world);
    while simulated(world) == before {
        let ((time, _), task) = world.tasks.pop_first()?;
        world.now = time;
        task(world);
    }
    Some(simulated(world))
}

/// Whether the kubelet of this seed reports just what the real one did, given the same changes at the same points.
fn replays(seed: u64, frames: &[Frame]) -> bool {
    let mut world = World::new(seed);
    let spec = |frame: &Frame| (frame.image.bytes().last().unwrap(), frame.generation as u32);
    let ((image, generation), (observed_generation, run)) = (spec(&frames[0]), recorded(&frames[0]));
    let container = if run.is_some() { Container::Running { image } } else { Container::Absent };
    let status = Status { observed_generation, run, ready: run.is_some(), ready_since: 0 };
    let pod = Pod { name: POD.into(), revision: 1, image, generation, container, status, ..Pod::default() };
    world.cluster[0].pods.insert(POD.into(), pod);
    world.attend_to(0, POD);
    for frame in frames {
        let pod = world.cluster[0].pods.get_mut(POD).unwrap();
        if (pod.image, pod.generation) != spec(frame) {
            (pod.image, pod.generation) = spec(frame);
            world.sync(0, POD);
        }
        if simulated(&world) != recorded(frame) && next_progress(&mut world) != Some(recorded(frame)) {
            return false;
        }
    }
    next_progress(&mut world).is_none()
}

#[test]
fn the_kubelet_can_do_what_a_real_one_did() {
    for name in ["image", "revert", "two-changes", "starting"] {
        let frames = recording::load(name).unwrap();
        assert!((0..200).any(|seed| replays(seed, &frames)), "{name}");
        let last_run = recorded(frames.last().unwrap()).1;
        let cut_short = Vec::from_iter(frames.into_iter().take_while(|frame| recorded(frame).1 != last_run));
        assert!(!(0..200).any(|seed| replays(seed, &cut_short)), "{name} without its last restart");
    }
}
