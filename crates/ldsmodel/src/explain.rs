//! Which lanes collide on which bank in which phase.

use std::fmt;

use crate::{
    Cost, Error, Lds, Op, Rule,
    bank::{dwords_at, lanes_of},
};

/// What one phase wants from one bank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BankUse {
    /// The bank.
    pub bank: u32,
    /// The lanes that touch it, as a mask.
    pub lanes: u64,
    /// Distinct dwords among them. More than one is a conflict.
    pub dwords: u32,
}

/// Lanes that are served together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Phase {
    /// The immediate offset of the access, in bytes.
    pub offset: u32,
    /// The lanes of the phase, active or not, as a mask.
    pub lanes: u64,
    /// The banks that they touch, in order.
    pub banks: Vec<BankUse>,
}

impl Phase {
    /// Cycles that the phase takes.
    pub fn cycles(&self) -> u32 {
        self.banks.iter().map(|bank| bank.dwords).fold(1, u32::max)
    }
}

/// A cost with its reasons. It prints as text, and [`Explanation::svg`] draws it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The LDS asked about.
    pub lds: Lds,
    /// The operation.
    pub op: Op,
    /// The rule applied.
    pub rule: Rule,
    /// The answer.
    pub cost: Cost,
    /// Each phase of each access.
    pub phases: Vec<Phase>,
    /// Lanes whose address is misaligned, as a mask.
    pub misaligned_lanes: u64,
    /// Lanes whose address is beyond the LDS, as a mask. They touch no bank.
    pub outside_lanes: u64,
    /// The address of each active lane.
    pub(crate) addresses: Vec<Option<u32>>,
}

impl Lds {
    /// As [`Lds::cost`], with the reasons.
    pub fn explain(self, op: Op, addresses: &[u32]) -> Result<Explanation, Error> {
        self.masked_explain(op, addresses, u64::MAX)
    }

    /// As [`Lds::masked_cost`], with the reasons.
    pub fn masked_explain(
        self,
        op: Op,
        addresses: &[u32],
        exec: u64,
    ) -> Result<Explanation, Error> {
        let rule = self.rule(op)?;
        let active = self.active_lanes(op, addresses.len(), exec)?;
        let mut explanation = Explanation {
            lds: self,
            op,
            rule,
            cost: self.price(op, rule, addresses, active),
            phases: Vec::new(),
            misaligned_lanes: 0,
            outside_lanes: 0,
            addresses: (addresses.iter().zip(0..))
                .map(|(&at, lane)| (active >> lane & 1 == 1).then_some(at))
                .collect(),
        };
        for offset in op.accesses() {
            let (inside, _) = self.in_range(addresses, offset, active);
            let start = |lane: usize| addresses[lane] + offset;
            explanation.outside_lanes |= active & !inside;
            for lane in lanes_of(inside).filter(|&lane| start(lane) % op.alignment() != 0) {
                explanation.misaligned_lanes |= 1 << lane;
            }
            for lanes in rule.phases() {
                let mut touches: Vec<_> = lanes_of(lanes & inside)
                    .flat_map(|lane| dwords_at(start(lane), op).map(move |dword| (dword, lane)))
                    .map(|(dword, lane)| (dword % rule.banks, dword, lane))
                    .collect();
                touches.sort_unstable();
                let banks = touches.chunk_by(|a, b| a.0 == b.0).map(|touches| BankUse {
                    bank: touches[0].0,
                    lanes: touches.iter().fold(0, |lanes, touch| lanes | 1 << touch.2),
                    dwords: touches.chunk_by(|a, b| a.1 == b.1).count() as u32,
                });
                explanation.phases.push(Phase { offset, lanes, banks: banks.collect() });
            }
        }
        Ok(explanation)
    }
}

/// Prints the set bits of a mask as runs: `0-3, 20`.
pub(crate) struct Runs(pub(crate) u64);

impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> = lanes_of(self.0).collect();
        for (index, run) in members.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { ", " }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

/// `count` and `noun`, in the plural if need be.
pub(crate) fn counted(count: impl Into<u32>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `noun` and the members of `mask`: `lane 3`, `lanes 0-3`.
fn listed(noun: &str, mask: u64) -> String {
    format!("{noun}{} {}", if mask.count_ones() == 1 { "" } else { "s" }, Runs(mask))
}

impl Explanation {
    /// The answer in one line.
    pub(crate) fn headline(&self) -> String {
        let Self { lds, op, cost, .. } = self;
        let verdict = match cost.conflict_cycles {
            _ if cost.misaligned => "misaligned".to_owned(),
            0 => "no bank conflicts".to_owned(),
            lost => format!("{lost} lost to bank conflicts"),
        };
        format!("{op} on {lds}: {}, {verdict}", counted(cost.phase_cycles, "cycle"))
    }

    /// The rule and its standing, in one line.
    pub(crate) fn basis(&self) -> String {
        let Rule { banks, evidence, source, .. } = self.rule;
        let phases = counted(self.phases.len() as u32, "phase");
        format!("{phases} over {banks} banks: {evidence} ({source})")
    }

    /// Whether a measured price for misalignment replaces the phases' cycles.
    pub(crate) fn has_flat_price(&self) -> bool {
        self.cost.misaligned && self.lds.misaligned_price(self.op).is_some()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.headline(), self.basis())?;
        if self.outside_lanes != 0 {
            let (lanes, bytes) = (listed("lane", self.outside_lanes), self.lds.bytes());
            writeln!(f, "beyond the {bytes} bytes of LDS, touching no bank: {lanes}")?;
        }
        if self.cost.misaligned {
            let lanes = listed("lane", self.misaligned_lanes);
            writeln!(f, "misaligned, at no multiple of {} bytes: {lanes}", self.op.alignment())?;
            if let Some((cycles, source)) = self.lds.misaligned_price(self.op) {
                let evidence = self.cost.evidence;
                return writeln!(f, "such a read takes {cycles} cycles: {evidence} ({source})");
            }
            writeln!(f, "nobody has measured this case; expect it to be slower than shown")?;
        }
        for (index, phase) in self.phases.iter().enumerate() {
            write!(f, "phase {index}, lanes {}", Runs(phase.lanes))?;
            if self.op.is_pair() {
                write!(f, ", at +{} bytes", phase.offset)?;
            }
            writeln!(f, ": {}", counted(phase.cycles(), "cycle"))?;
            for same in phase.banks.chunk_by(|a, b| (a.lanes, a.dwords) == (b.lanes, b.dwords)) {
                let BankUse { lanes, dwords, .. } = same[0];
                if dwords > 1 {
                    let banks = same.iter().fold(0, |banks, used| banks | 1 << used.bank);
                    let (banks, lanes) = (listed("bank", banks), listed("lane", lanes));
                    writeln!(f, "  {banks}: {lanes} collide, {dwords} ways")?;
                }
            }
        }
        Ok(())
    }
}
