//! A plan as text.

use std::fmt;

use super::{Event, Pipeline, Plan, Product, Staging};
use crate::layout::{Digit, Layout};

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, waves, file) = (&self.graph.name, self.mapping.waves, self.accumulator_file);
        writeln!(f, "{name} on {}: {waves} waves, sums in {file}s", self.target)?;
        for (index, product) in self.products.values().enumerate() {
            write!(f, "product {index}: {product}")?;
        }
        for (index, staging) in self.stagings.values().enumerate() {
            write!(f, "staged load {index}: {staging}")?;
        }
        self.pipelines.values().try_for_each(|pipeline| write!(f, "pipelined loop: {pipeline}"))
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([rows, columns], mnemonic) = (self.wave_grid, self.instruction.mnemonic);
        writeln!(f, "{rows}x{columns} waves, each {} times {mnemonic}", self.len())?;
        writeln!(f, "  sums: {}", self.accumulator)?;
        let names = ["left", "right", "left scales", "right scales"];
        names
            .iter()
            .zip(&self.factors)
            .try_for_each(|(name, factor)| writeln!(f, "  {name}: {}", factor.layout))
    }
}

impl fmt::Display for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([rows, columns], ty) = (self.access.shape, self.access.ty);
        let route = if self.is_direct { "straight to LDS" } else { "through registers" };
        writeln!(
            f,
            "{rows}x{columns} {ty}, {} loads of {} bytes, {route}",
            self.loads(),
            self.spread.vector_bytes()
        )?;
        writeln!(f, "  {} bytes of LDS at {}", self.image.bytes(), self.image.arrangement)
    }
}

/// One line for each matrix instruction that has something before it.
impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} stages in {} buffers, {} copies of the body",
            self.stages(),
            self.buffers,
            self.unroll
        )?;
        for entries in self.timetable.chunk_by(|before, after| before.slot == after.slot) {
            let events: Vec<_> = entries
                .iter()
                .map(|entry| format!("{} +{}", name(entry.event), entry.ahead))
                .collect();
            writeln!(f, "  {:4}: {}", entries[0].slot, events.join(", "))?;
        }
        Ok(())
    }
}

fn name(event: Event) -> &'static str {
    match event {
        Event::Load { phase: super::Phase::Aim, .. } => "aim",
        Event::Load { .. } => "load",
        Event::Advance { .. } => "advance",
        Event::Write { .. } => "write",
        Event::Ready { .. } => "ready",
        Event::Read { .. } => "read",
        Event::Free => "free",
        Event::Priority(_) => "priority",
    }
}

/// Each digit is its size, `r` or `c` for its axis, and its stride; or its size and `=` if it
/// replicates.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |digit: &Digit| match digit.stride {
            0 => format!("{}=", digit.size),
            stride => format!("{}{}{stride}", digit.size, ["r", "c"][digit.axis]),
        };
        let [registers, lanes, waves] = [&self.registers, &self.lanes, &self.waves]
            .map(|digits| digits.iter().map(digit).collect::<Vec<_>>().join(" "));
        write!(f, "registers [{registers}] lanes [{lanes}] waves [{waves}]")
    }
}
