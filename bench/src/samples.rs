//! Figures gathered round by round, and their medians.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Instant;

pub type Figures = BTreeMap<String, f64>;

#[derive(Default)]
pub struct Samples {
    series: BTreeMap<String, Vec<f64>>,
    ratios: BTreeMap<String, Vec<f64>>,
}

impl Samples {
    /// Adds this round's value of the figure `{owner}_{figure}`.
    pub fn push(&mut self, owner: impl Display, figure: &str, value: f64) {
        let series = self.series.entry(format!("{owner}_{figure}"));
        series.or_default().push(value);
    }

    /// Divides round by round, so that a slow spell of the machine weighs on both sides.
    pub fn ratio(&mut self, name: &str, numerator: &str, denominator: &str) {
        let pairs = self.series[numerator].iter().zip(&self.series[denominator]);
        let ratios = pairs.map(|(a, b)| a / b).collect();
        self.ratios.insert(name.into(), ratios);
    }

    /// Adds `vs_peer`, and `vs_bare` if a bare side ran.
    pub fn compare(mut self, figure: &str) -> Self {
        for other in ["peer", "bare"] {
            let theirs = format!("{other}_{figure}");
            if self.series.contains_key(&theirs) {
                self.ratio(&format!("vs_{other}"), &format!("ours_{figure}"), &theirs);
            }
        }
        self
    }

    /// Every figure's median, and for ratios also `_min` and `_max`.
    pub fn summary(&self) -> Figures {
        let mut figures = Figures::new();
        for (name, values) in self.series.iter().chain(&self.ratios) {
            figures.insert(name.clone(), quantile(values, 0.5));
        }
        for (name, values) in &self.ratios {
            figures.insert(format!("{name}_min"), quantile(values, 0.0));
            figures.insert(format!("{name}_max"), quantile(values, 1.0));
            figures.insert("rounds".into(), values.len() as f64);
        }
        // JSON has no infinity, which a side that did nothing would give.
        figures.retain(|_, value| value.is_finite());
        figures
    }
}

pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = (sorted.len() - 1) as f64 * share;
    sorted[position.floor() as usize].midpoint(sorted[position.ceil() as usize])
}

pub fn micros_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

/// The indices of `sides` contenders in each round, with another going first each time.
pub fn turns(rounds: u32, sides: usize) -> impl Iterator<Item = usize> {
    (0..rounds as usize).flat_map(move |round| (0..sides).map(move |turn| (round + turn) % sides))
}
