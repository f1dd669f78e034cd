//! One iteration of the main loop, by unit and wave.

use std::fmt::{self, Formatter};

use wavesmith::wavesim::timing::Unit;

use super::Page;

const LEFT: f64 = 120.0;
const WIDTH: f64 = 1060.0;
const ROW: usize = 18;
/// Longer iterations wrap, so that one instruction stays wide enough to point at.
const CYCLES_PER_BAND: u32 = 1024;
const MAX_BANDS: u32 = 16;

fn name(unit: Unit) -> String {
    format!("{unit:?}").to_lowercase()
}

impl Page<'_> {
    pub(super) fn timeline(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let spans = self.timing.main_loop.as_ref().map_or(&[][..], |main| &main.timeline);
        let Some(cycles) = spans.iter().map(|span| span.end.max(1)).max() else {
            return writeln!(f, "<p>No loop ran twice.</p>");
        };
        writeln!(
            f,
            r#"<p class="aside">One iteration on one SIMD, in cycles from left to right. Point at a bar for its instruction, or click to find it in the listing.</p>"#
        )?;
        let mut rows: Vec<_> = spans.iter().map(|span| (span.unit, span.wave)).collect();
        rows.sort_unstable();
        rows.dedup();
        let bands = (cycles / CYCLES_PER_BAND).clamp(1, MAX_BANDS);
        // Eight ticks then fall on round numbers.
        let band_cycles =
            cycles.div_ceil(bands).next_multiple_of(if cycles > 400 { 80 } else { 8 });
        let (scale, bottom) = (WIDTH / f64::from(band_cycles), ROW * rows.len());

        for start in (0..cycles).step_by(band_cycles as usize) {
            let x = |cycle: u32| {
                LEFT + scale * f64::from(cycle.clamp(start, start + band_cycles) - start)
            };
            writeln!(
                f,
                r#"<svg class="chart" viewBox="0 0 1200 {}" role="img" aria-label="Timeline from cycle {start}">"#,
                bottom + 26
            )?;
            for cycle in (0..=8).map(|tick| start + tick * band_cycles / 8) {
                let (x, y) = (x(cycle), bottom + 14);
                write!(
                    f,
                    r#"<path class="rule" d="M{x:.0} 0V{bottom}"/><text x="{x:.0}" y="{y}" text-anchor="middle">{cycle}</text>"#
                )?;
            }
            for (row, &(unit, wave)) in rows.iter().enumerate() {
                let (y, class) = (ROW * row, name(unit));
                writeln!(
                    f,
                    r#"<text y="{}">{}, wave {wave}</text><g class="{class}">"#,
                    y + 13,
                    class.replace("lds", "LDS")
                )?;
                let here = spans.iter().filter(|span| (span.unit, span.wave) == (unit, wave));
                for span in here.filter(|span| x(span.end) > x(span.start)) {
                    writeln!(
                        f,
                        r##"<a href="#i{}"><rect x="{:.1}" y="{y}" width="{:.1}" height="{}"><title>{}&#10;cycles {} to {}</title></rect></a>"##,
                        span.index,
                        x(span.start),
                        x(span.end) - x(span.start),
                        ROW - 2,
                        self.instruction(span.index),
                        span.start,
                        span.end
                    )?;
                }
                writeln!(f, "</g>")?;
            }
            writeln!(f, "</svg>")?;
        }
        Ok(())
    }
}
