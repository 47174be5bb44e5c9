//! What the annotations of workloads change in the budget that a policy makes for them.
//!
//! Where workloads share a budget, those that have an annotation must agree on it, or the template's value stays.
//! Freezes add up instead. Whatever is not applied becomes a [`Complaint`].

use std::collections::{BTreeMap, BTreeSet};

use super::{Rules, workloads::Workload};
use crate::{
    budgets::api::{
        Owner,
        keep::KEEP,
        settings::{
            BudgetSettings, DEADLINE, FREEZE, GANG_KEY, GATE, Limit, MAX_UNAVAILABLE, MIN_READY, SETTINGS,
            SHARD_KEY, SURGE, Setting, TOPOLOGY_KEY, WINDOW, parse_max_unavailable,
        },
    },
    runtime::text::clip,
};

/// These have no value that means the same as leaving them out, so `none` takes the template's away.
const REMOVABLE: [&str; 7] = [DEADLINE, GATE, WINDOW, FREEZE, TOPOLOGY_KEY, GANG_KEY, SHARD_KEY];

/// Something to tell the owner of a workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Complaint {
    pub workload: Owner,
    pub message: String,
}

#[derive(Default)]
pub struct Overrides {
    pub limit: Option<Limit>,
    /// `None` takes the template's annotation away.
    pub annotations: BTreeMap<String, Option<String>>,
}

/// What one annotation means.
#[derive(PartialEq)]
enum Wish {
    Limit(Limit),
    /// The default settings, with just that one changed.
    Setting(Box<BudgetSettings>),
    Removal,
}

impl Wish {
    fn parse(key: &str, value: &str) -> Result<Self, String> {
        if key == MAX_UNAVAILABLE {
            return parse_max_unavailable(value).map(Self::Limit);
        }
        let Some(setting) = Setting::named(key) else {
            let accepted = Vec::from_iter(SETTINGS.iter().map(|setting| setting.key));
            return Err(format!("levee accepts only {MAX_UNAVAILABLE}, {}", accepted.join(", ")));
        };
        if REMOVABLE.contains(&key) && value.eq_ignore_ascii_case("none") {
            return Ok(Self::Removal);
        }
        setting.alone(value).map(|settings| Self::Setting(Box::new(settings)))
    }

    /// Whether the template says the same.
    fn is_templates(&self, key: &str, rules: &Rules) -> bool {
        match (rules.annotations.get(key), self) {
            (_, Self::Limit(limit)) => *limit == rules.settings.limit,
            (Some(value), _) => Self::parse(key, value.trim()).as_ref() == Ok(self),
            (None, Self::Setting(settings)) => **settings == BudgetSettings::default(),
            (None, Self::Removal) => true,
        }
    }

    /// Whether a binding policy lets a team have it, in a budget of `size` pods.
    fn only_adds(&self, key: &str, rules: &Rules, size: u32) -> bool {
        match self {
            Self::Limit(limit) => limit.room(size) <= rules.limit_for(size).room(size),
            Self::Setting(settings) if key == MIN_READY => settings.min_ready >= rules.settings.min_ready,
            Self::Setting(_) => [SURGE, GATE, WINDOW, FREEZE].contains(&key),
            Self::Removal => false,
        }
    }
}

impl Workload<'_> {
    /// Its annotations that are about its budget, with the keys in lower case.
    pub fn annotations(&self) -> impl Iterator<Item = (String, &str)> {
        let all = self.overrides.into_iter().flatten().map(|(key, value)| (key.to_lowercase(), value.trim()));
        all.filter(|(key, _)| key != KEEP)
    }

    pub fn complain(&self, key: &str, why: &str, complaints: &mut BTreeSet<Complaint>) {
        if let Some(workload) = self.reference() {
            let message = format!("annotation {} is ignored: {}", clip(key, 100), clip(why, 600));
            complaints.insert(Complaint { workload, message });
        }
    }
}

impl Overrides {
    /// What `workloads` ask of the budget that they share, which has `size` pods.
    pub fn of(
        workloads: &[&Workload<'_>],
        rules: &Rules,
        size: u32,
        complaints: &mut BTreeSet<Complaint>,
    ) -> Self {
        let mut wishes = BTreeMap::<String, Vec<(&Workload<'_>, &str, Wish)>>::new();
        for workload in workloads {
            for (key, value) in workload.annotations() {
                match Wish::parse(&key, value) {
                    Err(cause) => workload.complain(&key, &cause, complaints),
                    Ok(wish) if !rules.binds() => {
                        wishes.entry(key).or_default().push((workload, value, wish))
                    }
                    Ok(wish) if wish.is_templates(&key, rules) => {}
                    Ok(wish) if wish.only_adds(&key, rules, size) => {
                        wishes.entry(key).or_default().push((workload, value, wish));
                    }
                    Ok(_) => {
                        let why = "its policy is binding, so a workload may only lower the limit, raise min-ready, \
                                   switch the surge, or add a gate, a window or a freeze";
                        workload.complain(&key, why, complaints);
                    }
                }
            }
        }
        let mut overrides = Self::default();
        for (key, wishes) in wishes {
            if let Err(why) = overrides.take(&key, &wishes) {
                for (workload, ..) in &wishes {
                    workload.complain(&key, &why, complaints);
                }
            }
        }
        overrides
    }

    fn take(&mut self, key: &str, wishes: &[(&Workload<'_>, &str, Wish)]) -> Result<(), String> {
        let Some((_, value, first)) = wishes.first() else { return Ok(()) };
        let mut value = (*value).to_owned();
        if wishes.iter().any(|(.., wish)| wish != first) {
            if key != FREEZE {
                return Err("the workloads that share its budget disagree on it".to_owned());
            }
            let freezes =
                wishes.iter().filter(|(.., wish)| *wish != Wish::Removal).map(|(_, value, _)| *value);
            value = Vec::from_iter(BTreeSet::from_iter(freezes)).join("; ");
        }
        match Wish::parse(key, &value)? {
            Wish::Limit(limit) => self.limit = Some(limit),
            Wish::Setting(_) => _ = self.annotations.insert(key.to_owned(), Some(value)),
            Wish::Removal => _ = self.annotations.insert(key.to_owned(), None),
        }
        Ok(())
    }

    /// Takes the switch of the surge out, which is all that a team decides for a floor.
    pub fn split_off_surge(&mut self) -> Self {
        Self { limit: None, annotations: self.annotations.remove_entry(SURGE).into_iter().collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.limit.is_none() && self.annotations.is_empty()
    }

    pub fn apply(&self, limit: &mut Limit, annotations: &mut BTreeMap<String, String>) {
        *limit = self.limit.unwrap_or(*limit);
        for (key, value) in &self.annotations {
            match value {
                Some(value) => annotations.insert(key.clone(), value.clone()),
                None => annotations.remove(key),
            };
        }
    }
}
