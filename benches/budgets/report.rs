//! Medians, spreads and the table of limits.

use std::time::Duration;

/// In the order in which they were taken.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.0.push(value);
    }

    pub fn push_millis(&mut self, time: Duration) {
        self.push(time.as_secs_f64() * 1e3);
    }

    /// By nearest rank.
    pub fn quantile(&self, share: f64) -> f64 {
        let rank = (self.0.len() as f64 * share).ceil() as usize;
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
    }

    /// The ratio within each round. A machine's speed drifts less in one round than between them.
    pub fn against(&self, base: &Self) -> Self {
        Self(self.0.iter().zip(&base.0).map(|(value, base)| value / base).collect())
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl std::fmt::Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let digits = f.precision().unwrap_or(usize::from(self.median() < 100.0));
        write!(
            f,
            "{:.digits$} ({:.digits$}-{:.digits$})",
            self.median(),
            self.quantile(0.0),
            self.quantile(1.0)
        )
    }
}

/// What a measure may come to before it counts as a regression. For a time, that is its figure in
/// `docs/performance.md` with a margin for the spread between runs.
#[derive(Clone, Copy)]
pub enum Limit {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    rows: Vec<String>,
    regressed: usize,
}

impl Report {
    pub fn check(&mut self, measure: &str, value: f64, unit: &str, limit: Limit) {
        let (holds, sign, limit) = match limit {
            Limit::AtLeast(limit) => (value >= limit, "≥", limit),
            Limit::AtMost(limit) => (value <= limit, "≤", limit),
        };
        self.regressed += usize::from(!holds);
        let digits = if value.fract() == 0.0 { 0 } else { 2 };
        let verdict = if holds { "held" } else { "**regressed**" };
        let row = format!("| {measure} | {value:.digits$}{unit} | {sign} {limit}{unit} | {verdict} |");
        eprintln!("{row}");
        self.rows.push(row);
    }

    pub fn finish(self) -> anyhow::Result<()> {
        println!("\n| Measure | levee | Limit | |\n|---|---|---|---|\n{}", self.rows.join("\n"));
        anyhow::ensure!(
            self.regressed == 0,
            "{} of {} measures have regressed",
            self.regressed,
            self.rows.len()
        );
        Ok(())
    }
}
