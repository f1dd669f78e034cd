//! The instructions, each with its stalls.

use std::fmt::{self, Formatter};

use super::{Page, causes};

/// The stall that fills a bar.
const FULL_BAR_CYCLES: f64 = 64.0;

impl Page<'_> {
    pub(super) fn listing(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let main = self.timing.main_loop.as_ref();
        write!(
            f,
            r#"<p class="aside">Stalls are cycles per execution, as a mean over the waves."#
        )?;
        if let Some(main) = main {
            write!(
                f,
                r##" The <a href="#i{}">main loop</a> is shaded, and shows its steady state."##,
                main.first
            )?;
        }
        writeln!(
            f,
            r#"</p><div class="scroll"><table class="listing"><tr><th>#<th>Runs<th>Stall<th>Instruction<th>Why"#
        )?;

        let mut runs = vec![None; self.program.instructions.len()];
        let mut times = vec![None; self.program.instructions.len()];
        for time in &self.timing.profile.instructions {
            (runs[time.index], times[time.index]) = (Some(time.executions), Some(time));
        }
        for time in main.iter().flat_map(|main| &main.profile.instructions) {
            times[time.index] = Some(time);
        }
        for (index, instruction) in self.program.instructions.iter().enumerate() {
            if instruction.attached_directive().is_some() {
                continue;
            }
            let in_loop = main.is_some_and(|main| (main.first..=main.last).contains(&index));
            let class = match (instruction.defined_label(), in_loop) {
                (Some(_), _) => r#" class="label""#,
                (None, true) => r#" class="loop""#,
                (None, false) => "",
            };
            let runs = runs[index]
                .map_or(String::new(), |runs| format!("{}", (runs * 10.0).round() / 10.0));
            write!(f, r#"<tr id="i{index}"{class}><td>{index}<td>{runs}"#)?;
            let Some(time) = times[index].filter(|time| {
                time.stalls.total() + time.conflict_cycles >= 0.05 * time.executions
            }) else {
                writeln!(f, "<td><td>{}<td>", self.instruction(index))?;
                continue;
            };
            let stall = time.stalls.total() / time.executions;
            let percent = (100.0 * stall / FULL_BAR_CYCLES).min(100.0);
            write!(
                f,
                r#"<td style="--w:{percent:.0}%">{stall:.1}<td>{}<td>"#,
                self.instruction(index)
            )?;
            write!(f, "{}", causes(&time.stalls, time.executions))?;
            if time.conflict_cycles > 0.0 {
                write!(f, " <b>bank conflicts {:.1}</b>", time.conflict_cycles / time.executions)?;
            }
            writeln!(f)?;
        }
        writeln!(f, "</table></div>")
    }
}
