//! The lane-by-bank picture of an access.

use std::fmt;

use crate::{
    BankUse, Explanation, Phase,
    bank::lanes_of,
    explain::{Runs, counted},
};

const ROW: u32 = 13;
const GRID_LEFT: u32 = 104;
const GRID_WIDTH: u32 = 704;
const GRID_TOP: u32 = 104;
/// Room above a phase's rows for its title.
const PHASE_TITLE: u32 = 24;

const INK: &str = "#1f2933";
const FAINT: &str = "#616e7c";
/// Blue, green and vermilion from the Okabe-Ito palette, which colour-blind readers can tell apart.
const ALONE: &str = "#56b4e9";
const BROADCAST: &str = "#009e73";
const CONFLICT: &str = "#d55e00";

impl Explanation {
    /// An SVG picture with a row for each lane, grouped by phase, and a column for each bank.
    pub fn svg(&self) -> String {
        Picture(self).to_string()
    }
}

struct Picture<'a>(&'a Explanation);

fn phase_height(phase: &Phase) -> u32 {
    PHASE_TITLE + ROW * phase.lanes.count_ones()
}

fn text(f: &mut fmt::Formatter<'_>, x: u32, y: u32, style: &str, words: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x}" y="{y}" {style}>{words}</text>"#)
}

fn rect(f: &mut fmt::Formatter<'_>, [x, y, width, height]: [u32; 4], fill: &str) -> fmt::Result {
    writeln!(f, r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}"/>"#)
}

impl Picture<'_> {
    fn column(&self) -> u32 {
        GRID_WIDTH / self.0.rule.banks
    }

    fn heading(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faint = format!(r#"fill="{FAINT}""#);
        text(f, 16, 26, r#"font-size="16" font-weight="bold""#, &self.0.headline())?;
        text(f, 16, 45, &faint, &self.0.basis())?;
        let key = [
            (ALONE, "has the bank to itself"),
            (BROADCAST, "shares one dword"),
            (CONFLICT, "conflict: other dwords of the bank are wanted in this phase"),
        ];
        for (x, (colour, meaning)) in (16..).step_by(170).zip(key) {
            rect(f, [x, 57, 11, 11], colour)?;
            text(f, x + 16, 67, "", meaning)?;
        }
        let right = format!(r#"{faint} text-anchor="end""#);
        text(f, 40, GRID_TOP - 2, &right, "lane")?;
        text(f, GRID_LEFT - 8, GRID_TOP - 2, &right, "address")?;
        text(f, GRID_LEFT, GRID_TOP - 16, &faint, "bank")?;
        for bank in (0..self.0.rule.banks).step_by(4) {
            text(f, GRID_LEFT + bank * self.column(), GRID_TOP - 2, &faint, &bank.to_string())?;
        }
        Ok(())
    }

    fn phase(&self, f: &mut fmt::Formatter<'_>, index: usize, top: u32) -> fmt::Result {
        let (phase, column) = (&self.0.phases[index], self.column());
        let mut title = format!("phase {index}, lanes {}", Runs(phase.lanes));
        if !self.0.has_flat_price() {
            title += &format!(": {}", counted(phase.cycles(), "cycle"));
        }
        text(f, GRID_LEFT, top + PHASE_TITLE - 6, r#"font-weight="bold""#, &title)?;
        let (top, height) = (top + PHASE_TITLE, phase_height(phase) - PHASE_TITLE);
        for stripe in 0..self.0.rule.banks / 4 {
            let shade = if stripe % 2 == 0 { "#e9edf1" } else { "#f6f8fa" };
            rect(f, [GRID_LEFT + 4 * stripe * column, top, 4 * column, height], shade)?;
        }
        for (y, lane) in (top..).step_by(ROW as usize).zip(lanes_of(phase.lanes)) {
            let flagged = (self.0.misaligned_lanes | self.0.outside_lanes) >> lane & 1 == 1;
            let ink = if flagged { CONFLICT } else { FAINT };
            let style = format!(r#"font-size="10" text-anchor="end" fill="{ink}""#);
            let address =
                self.0.addresses.get(lane).copied().flatten().map_or("off".to_owned(), |address| {
                    (u64::from(address) + u64::from(phase.offset)).to_string()
                });
            text(f, 40, y + ROW - 3, &style, &lane.to_string())?;
            text(f, GRID_LEFT - 8, y + ROW - 3, &style, &address)?;
            for used in phase.banks.iter().filter(|used| used.lanes >> lane & 1 == 1) {
                rect(
                    f,
                    [GRID_LEFT + used.bank * column, y + 1, column - 1, ROW - 2],
                    colour(used),
                )?;
            }
        }
        Ok(())
    }
}

fn colour(used: &BankUse) -> &'static str {
    match (used.dwords, used.lanes.count_ones()) {
        (1, 1) => ALONE,
        (1, _) => BROADCAST,
        _ => CONFLICT,
    }
}

impl fmt::Display for Picture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = GRID_LEFT + GRID_WIDTH + 16;
        let height = GRID_TOP + self.0.phases.iter().map(phase_height).sum::<u32>() + 16;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="{INK}">"#
        )?;
        writeln!(f, "<title>{}</title>", self.0.headline())?;
        rect(f, [0, 0, width, height], "#ffffff")?;
        self.heading(f)?;
        let mut top = GRID_TOP;
        for (index, phase) in self.0.phases.iter().enumerate() {
            self.phase(f, index, top)?;
            top += phase_height(phase);
        }
        writeln!(f, "</svg>")
    }
}
