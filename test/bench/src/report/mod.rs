//! Medians as Markdown tables and as a chart. A row whose figure was not measured is left out.

mod chart;
mod rows;

pub(crate) use self::chart::chart;
use self::rows::{Row, SECTIONS, Target, Unit};
use crate::figures::Figures;

pub(crate) fn tables(figures: &Figures) -> String {
    let table = |(heading, rows): &(&str, &[Row])| {
        let lines: String = rows.iter().filter_map(|row| row.line(figures)).collect();
        (!lines.is_empty()).then(|| format!("{heading}\n|---|--:|--:|--:|---|\n{lines}"))
    };
    SECTIONS.iter().filter_map(table).collect::<Vec<_>>().join("\n")
}

impl Row {
    /// The figure, and what it is compared with.
    fn values(&self, figures: &Figures) -> Option<(f64, Option<f64>)> {
        let other = self.against.iter().map(|name| figures.median(name)).sum::<Option<f64>>();
        Some((figures.median(self.figure)?, other.filter(|_| !self.against.is_empty())))
    }

    fn line(&self, figures: &Figures) -> Option<String> {
        let (value, other) = self.values(figures)?;
        let ratio = other.map(|other| self.ratio(value, other));
        let (target, is_met) = match self.target {
            Target::None => (String::new(), None),
            Target::AtMost(limit) => (format!("≤ {}", self.unit.show(limit)), Some(value <= limit)),
            Target::Gain(least) => (format!("≥ {least}×"), ratio.map(|ratio| ratio >= least)),
            Target::Growth(most) => (format!("≤ {most}×"), ratio.map(|ratio| ratio <= most)),
        };
        let verdict = is_met.map_or("", |is_met| if is_met { ": met" } else { ": **missed**" });
        let other = other.map(|other| self.unit.show(other)).unwrap_or_default();
        let ratio = ratio.map(|ratio| Unit::Times.show(ratio)).unwrap_or_default();
        let (label, value) = (self.label, self.unit.show(value));
        Some(format!("| {label} | {value} | {other} | {ratio} | {target}{verdict} |\n"))
    }

    /// How much a figure has grown, or else how much smaller ours is.
    fn ratio(&self, value: f64, other: f64) -> f64 {
        let is_growth =
            self.figure.starts_with("full.") || matches!(self.target, Target::Growth(_));
        if is_growth { value / other } else { other / value }
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value.abs() < 1.0 => format!("{} ms", rounded(value * 1e3)),
            Self::Seconds => format!("{} s", rounded(value)),
            Self::Bytes => format!("{} MB", rounded(value / 1e6)),
            Self::Share => format!("{}%", rounded(value * 100.0)),
            Self::Times => format!("{}×", rounded(value)),
            Self::Count => rounded(value),
        }
    }
}

/// To about three digits.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| value.abs() < bound).count();
    let scale = 10f64.powi(decimals as i32);
    ((value * scale).round() / scale).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_needs_every_figure_that_it_rests_on() {
        let mut figures = Figures::default();
        assert_eq!(tables(&figures), "");
        figures.add("small.first", 2.0);
        figures.add("go.first_job", 10.0);
        assert!(tables(&figures).contains("| 2 s |  |  | ≥ 10× |"));
        figures.add("buildah", 9.0);
        assert!(tables(&figures).contains("| 2 s | 19 s | 9.5× | ≥ 10×: **missed** |"));
        figures.add("buildah", 11.0);
        assert!(tables(&figures).contains("| 2 s | 20 s | 10× | ≥ 10×: met |"));
    }

    #[test]
    fn a_figure_that_grows_too_much_misses_its_target() {
        let mut figures = Figures::default();
        figures.add("signed.edit", 3.0);
        figures.add("unsigned.edit", 2.0);
        assert!(tables(&figures).contains("| 3 s | 2 s | 1.5× | ≤ 1.25×: **missed** |"));
    }
}
