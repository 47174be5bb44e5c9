//! What one run is made of. An ordinary run draws that from its seed. A focused run is short, and has only what it takes
//! to need one protection, so that few seeds have to be tried.

use fastrand::Rng;

use super::{
    faults::Fault,
    model::{SECOND, Shape, Time},
    scripts::Script,
};

#[derive(Clone, Debug)]
pub struct Setup {
    pub features: Features,
    pub faults: Vec<Fault>,
    pub script: Option<Script>,
    pub storm_end: Time,
    /// The mean times between two faults, and between two changes to the cluster.
    pub fault_pause: Time,
    pub change_pause: Time,
}

/// Each is drawn by itself, so they occur in every combination.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// Nodes are drained, and budgets may have surges and deadlines.
    pub drains: bool,
    /// Budgets may have `min-ready`, gates, gangs and shards.
    pub app_settings: bool,
    pub policies: bool,
    pub pdbs: bool,
    /// Budgets may have windows and freezes, which are closed only before this minute of the run.
    pub schedules_until: Option<u64>,
    /// levee has its role for remedies.
    pub remedies: bool,
    /// Kubelets report the generation that they have seen.
    pub reports_generations: bool,
    /// The CRD is OpenKruise's.
    pub prunes: bool,
    /// All applications have this shape.
    pub only_shape: Option<Shape>,
}

impl Features {
    /// Deadlines and settling are only as good as the clocks.
    pub fn needs_true_clocks(self) -> bool {
        self.drains || self.app_settings
    }
}

/// One ingredient of a focused run.
#[derive(Clone, Copy, Debug)]
pub enum Focus {
    Fault(Fault),
    Script(Script),
    Only(Shape),
    Drains,
    AppSettings,
    Policies,
    Schedules,
    /// People change the cluster every few seconds.
    Changes,
}

impl Setup {
    pub fn is_of_upgrades(&self) -> bool {
        self.script == Some(Script::Upgrades)
    }

    pub fn draw(seed: u64, dice: &mut Rng) -> Self {
        let script = Script::of(seed);
        if script == Some(Script::Upgrades) {
            return Self::focused(&[Focus::Drains, Focus::Script(Script::Upgrades)]);
        }
        let drains = dice.u8(..4) == 0 || script == Some(Script::StuckDrains);
        let features = Features {
            drains,
            app_settings: dice.u8(..3) == 0,
            policies: dice.u8(..4) == 0,
            pdbs: dice.u8(..3) == 0,
            schedules_until: (dice.u8(..4) == 0).then_some(10),
            remedies: drains || dice.u8(..6) == 0,
            reports_generations: dice.u8(..8) > 0,
            prunes: dice.u8(..8) == 0,
            only_shape: None,
        };
        // Some runs have few faults or few changes, since each of them excuses a little.
        let fault_pause = [3, 6, 15][dice.usize(..3)] * SECOND;
        let change_pause = [2, 8, 40][dice.usize(..3)] * SECOND;
        Self {
            features,
            faults: Fault::some(dice),
            script,
            storm_end: 630 * SECOND,
            fault_pause,
            change_pause,
        }
    }

    pub fn focused(focus: &[Focus]) -> Self {
        let features = Features { reports_generations: true, ..Features::default() };
        let (storm_end, fault_pause, change_pause) = (180 * SECOND, 3 * SECOND, 40 * SECOND);
        let mut setup =
            Self { features, faults: Vec::new(), script: None, storm_end, fault_pause, change_pause };
        for ingredient in focus {
            match *ingredient {
                Focus::Fault(fault) => setup.faults.push(fault),
                Focus::Script(script) => setup.script = Some(script),
                Focus::Only(shape) => setup.features.only_shape = Some(shape),
                Focus::Drains => (setup.features.drains, setup.features.remedies) = (true, true),
                Focus::AppSettings => setup.features.app_settings = true,
                Focus::Policies => setup.features.policies = true,
                Focus::Schedules => setup.features.schedules_until = Some(3),
                Focus::Changes => setup.change_pause = 2 * SECOND,
            }
        }
        setup
    }
}
