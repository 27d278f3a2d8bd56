//! The gains over the Go originals, as bars on a logarithmic scale.

use super::rows::{BESIDE_GO, Unit};
use crate::figures::Figures;

const WIDTH: f64 = 860.0;
const LINE: f64 = 24.0;
const TOP: f64 = 40.0;
/// Where a gain of 1 is.
const ORIGIN: f64 = 290.0;
const DECADE: f64 = 160.0;

pub(crate) fn chart(figures: &Figures) -> String {
    let compared = BESIDE_GO.iter().filter_map(|row| match row.values(figures)? {
        (ours, Some(go)) => Some((row, ours, go)),
        _ => None,
    });
    let (mut bars, mut y) = (String::new(), TOP);
    for (row, ours, go) in compared {
        let (end, baseline) = (ORIGIN + (go / ours).log10() * DECADE, y + 16.0);
        let (gain, label) = (Unit::Times.show(go / ours), row.label);
        let values = format!("{} against {}", row.unit.show(ours), row.unit.show(go));
        bars += &format!(
            r##"<text x="8" y="{baseline}">{label}</text>
<rect x="{:.0}" y="{}" width="{:.0}" height="16" fill="#2f6fb2"/>
<text x="{:.0}" y="{baseline}"><tspan font-weight="bold">{gain}</tspan><tspan dx="8" fill="#555">{values}</tspan></text>
"##,
            end.min(ORIGIN),
            y + 4.0,
            (end - ORIGIN).abs(),
            end.max(ORIGIN) + 6.0,
        );
        y += LINE;
    }
    let gridline = |power: u8| {
        let (x, gain) = (ORIGIN + f64::from(power) * DECADE, 10u32.pow(power.into()));
        format!(
            r##"<path d="M{x} {TOP}V{y}" stroke="#ddd"/><text x="{x}" y="{}" text-anchor="middle" fill="#555">{gain}×</text>
"##,
            y + 16.0
        )
    };
    let (grid, height) = ((0..=2).map(gridline).collect::<String>(), y + LINE + 4.0);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="8" y="24" font-size="15" font-weight="bold">How many times less machinist takes than the Go originals (logarithmic scale)</text>
{grid}{bars}</svg>
"##
    )
}
