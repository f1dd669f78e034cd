//! Skips the middle of a long loop, so that timing costs the same however often it runs.
//!
//! A loop can be skipped through if every way out of it is decided by a scalar comparison. The
//! difference of a comparison's operands is its *gap*. If a gap has changed by the same amount in
//! every iteration, the loop ends when it reaches zero. Every register that has also changed evenly
//! is then moved on by as many iterations as are skipped, and the wave runs the last few for real.
//!
//! With `s_cmp_lt_i32 s4, s5` and s5 = 1000, ten iterations that each add 1 to s4 leave a gap of
//! -990. Adding 986 to s4 leaves four to run, and the last five that ran stand for the 986 as well.
//!
//! Other registers stay as they are, and stores are missed, so results are wrong. Times are not,
//! unless the results decide how much work follows. So a loop that only compares integers, in a
//! kernel that has matrix work, is run whole: it may be counting or sorting a table of that work.

use std::ops::{Range, RangeInclusive};

use gpu_arch::OpcodeClass;
use isa::{Instruction, Operand, Program, Register, RegisterKind};

use crate::registers::Row;

/// Iterations of this many instructions are long: two of them hold any prefetch.
const LONG_ITERATION: usize = 600;
/// Fewer instructions than this are not worth skipping.
const LEAST_SKIPPED: usize = 1000;

/// How long a loop is watched before it is skipped through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Patience {
    /// Until its pipeline is full and it has a steady pace.
    ToTime,
    /// Until its length is known.
    ToCount,
}

/// Some whole iterations that ran, and stand for others that did not.
#[derive(Clone, Debug)]
pub(super) struct Stretch {
    /// The position of the loop's first instruction.
    pub(super) first: u32,
    /// Their place among the wave's steps.
    pub(super) steps: Range<usize>,
    pub(super) skipped: u32,
    /// The skipped iterations over these.
    pub(super) repeats: f64,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Sgpr(u16),
    Constant(u32),
}

/// A scalar comparison, or an addition or subtraction whose carry serves as one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Comparison {
    sources: [Source; 2],
    /// An addition compares one operand with the other's negative.
    adds: bool,
    /// It asks whether its operands are equal, or unequal.
    pub(super) is_equality: bool,
}

impl Comparison {
    fn of(instruction: &Instruction) -> Option<Self> {
        let mnemonic = instruction.opcode()?.mnemonic();
        let adds = matches!(mnemonic, "s_add_u32" | "s_add_co_u32");
        let relation = match mnemonic {
            _ if adds => "lt",
            "s_sub_u32" | "s_sub_co_u32" => "lt",
            _ => mnemonic.strip_prefix("s_cmp_").or(mnemonic.strip_prefix("s_cmpk_"))?,
        };
        let source = |operand: &Operand| match operand.register() {
            Some(register) if register.kind() == RegisterKind::Scalar => {
                Some(Source::Sgpr(register.base() as u16))
            }
            _ => operand.int().map(|constant| Source::Constant(constant as u32)),
        };
        let [.., left, right] = instruction.operands() else { return None };
        let is_equality = relation.starts_with("eq") || relation.starts_with("lg");
        let sources = [source(left)?, source(right)?];
        (!relation.contains("_f")).then_some(Self { sources, adds, is_equality })
    }

    pub(super) fn gap(&self, sgprs: &[[u32; 2]]) -> u32 {
        let [left, right] = self.sources.map(|source| match source {
            Source::Sgpr(index) => sgprs.get(usize::from(index)).map_or(0, |sgpr| sgpr[0]),
            Source::Constant(constant) => constant,
        });
        if self.adds { left.wrapping_add(right) } else { left.wrapping_sub(right) }
    }
}

#[derive(Clone, Debug)]
struct Loop {
    first: usize,
    /// The branch that closes it.
    last: usize,
    /// The comparisons that decide whether it is left.
    exits: Vec<usize>,
}

/// The comparisons of a program, and the loops that can be skipped through.
#[derive(Clone, Debug)]
pub(super) struct Loops {
    /// By position in the program.
    pub(super) comparisons: Vec<Option<Comparison>>,
    /// In order of their last instruction.
    loops: Vec<Loop>,
}

impl Loops {
    pub(super) fn of(program: &Program) -> Self {
        let (code, labels) = (&program.instructions, program.label_positions());
        let comparisons: Vec<_> = code.iter().map(Comparison::of).collect();
        let target = |at: usize| *labels.get(code[at].branch_target()?.index())?;
        let branches: Vec<_> =
            (0..code.len()).filter(|&at| code[at].class() == Some(OpcodeClass::Branch)).collect();
        let mnemonic = |at: usize| code[at].opcode().map_or("", |opcode| opcode.mnemonic());
        let decider = |branch: usize| {
            let sets_scc = |&at: &usize| {
                code[at].writes().any(|written| written.register() == Some(Register::SCC))
            };
            let tests_scc = mnemonic(branch).starts_with("s_cbranch_scc");
            let setter = (0..branch).rev().filter(|_| tests_scc).find(sets_scc)?;
            comparisons[setter].map(|_| setter)
        };
        let has_products = code.iter().any(|it| it.class() == Some(OpcodeClass::Matrix));
        let may_sort = |body: RangeInclusive<usize>| {
            has_products
                && !code[body.clone()].iter().any(is_bulk_arithmetic)
                && body.into_iter().any(|at| mnemonic(at).starts_with("v_cmp_eq"))
        };
        let closed_by = |(count, &last): (usize, &usize)| {
            let first = target(last).filter(|&first| first <= last && !may_sort(first..=last))?;
            let inside = branches[..=count].iter().rev().take_while(|&&at| at >= first);
            let leaves = |&&at: &&usize| {
                at == last || target(at).is_none_or(|to| !(first..=last).contains(&to))
            };
            let exits = inside.filter(leaves).filter(|&&at| mnemonic(at) != "s_branch");
            let exits = exits.map(|&at| decider(at)).collect::<Option<_>>()?;
            let first = (first..=last).find(|&at| code[at].opcode().is_some())?;
            Some(Loop { first, last, exits })
        };
        let loops = branches.iter().enumerate().filter_map(closed_by).collect();
        Self { comparisons, loops }
    }
}

/// Whether it is a product, or floating-point arithmetic of a kind that no integer division uses.
fn is_bulk_arithmetic(instruction: &Instruction) -> bool {
    const MARKS: [&str; 10] = [
        "f16",
        "v_fma_mix",
        "f8",
        "_pk_",
        "v_exp",
        "v_add_f32",
        "v_sub_f32",
        "v_max_f32",
        "v_max3_f32",
        "accvgpr",
    ];
    let Some(opcode) = instruction.opcode().filter(|_| instruction.dual().is_none()) else {
        return false;
    };
    let (class, name) = (opcode.class(), opcode.mnemonic());
    let is_marked = || !name.starts_with("v_cmp") && MARKS.iter().any(|mark| name.contains(mark));
    class == OpcodeClass::Matrix || name.starts_with("v_") && is_marked()
}

/// A number that may change by the same amount in each iteration.
#[derive(Clone, Copy)]
struct Series {
    value: u32,
    /// `None` once two changes have differed.
    change: Option<u32>,
}

/// A vector register whose lanes have each changed by the same amount in every iteration.
struct VectorSeries {
    index: usize,
    value: Row,
    change: Row,
}

/// One wave's present run through a loop.
struct Visit<'a> {
    through: &'a Loop,
    /// The wave's steps at the end of each iteration.
    ends: Vec<usize>,
    /// Its SGPRs, and then the gaps of the loop's exits.
    series: Vec<Series>,
    /// Its VGPRs at the end of the first iteration, until the second shows which of them change.
    first_vgprs: Vec<Row>,
    vectors: Vec<VectorSeries>,
    /// A skip that counts once the next iteration shows that it worked.
    unproven: Option<Stretch>,
    is_over: bool,
}

/// Follows one wave through its loops.
pub(super) struct Skipper<'a> {
    loops: &'a Loops,
    patience: Patience,
    /// The last gap of the comparison at each position.
    gaps: Vec<u32>,
    visits: Vec<Visit<'a>>,
}

impl<'a> Skipper<'a> {
    pub(super) fn new(loops: &'a Loops, patience: Patience) -> Self {
        Self { loops, patience, gaps: vec![0; loops.comparisons.len()], visits: Vec::new() }
    }

    /// Sees the scalar instruction at `index`, which is the last of the wave's `steps` so far.
    pub(super) fn see(
        &mut self,
        index: usize,
        steps: usize,
        sgprs: &mut [[u32; 2]],
        vgprs: &mut [Row],
    ) -> Option<Stretch> {
        self.visits.retain(|visit| (visit.through.first..=visit.through.last).contains(&index));
        if let Some(comparison) = &self.loops.comparisons[index] {
            self.gaps[index] = comparison.gap(sgprs);
        }
        let loops = &self.loops.loops;
        let through = &loops[loops.binary_search_by_key(&index, |each| each.last).ok()?];
        let gaps = through.exits.iter().map(|&exit| self.gaps[exit]);
        let values = sgprs.iter().map(|sgpr| sgpr[0]).chain(gaps);
        let Some(visit) = self.visits.iter_mut().find(|visit| visit.through.last == index) else {
            let series = values.map(|value| Series { value, change: Some(0) }).collect();
            self.visits.push(Visit {
                through,
                ends: vec![steps],
                series,
                first_vgprs: vgprs.to_vec(),
                vectors: Vec::new(),
                unproven: None,
                is_over: false,
            });
            return None;
        };
        if visit.is_over {
            return None;
        }
        for (series, value) in visit.series.iter_mut().zip(values) {
            let change = value.wrapping_sub(series.value);
            let is_even = visit.ends.len() == 1 || series.change == Some(change);
            *series = Series { value, change: is_even.then_some(change) };
        }
        visit.ends.push(steps);
        let is_even = visit.series[sgprs.len()..].iter().all(|gap| gap.change.is_some());
        visit.follow(vgprs);
        if visit.unproven.is_some() || !is_even {
            visit.is_over = true;
            // The loop keeps its count somewhere else, so all of it is run after all.
            if let Some(failed) = visit.unproven.take_if(|_| !is_even) {
                visit.move_on(failed.skipped.wrapping_neg(), sgprs, vgprs);
            }
            return visit.unproven.take();
        }
        visit.skip(self.patience, sgprs, vgprs);
        None
    }
}

impl Visit<'_> {
    /// Sees the VGPRs at the end of an iteration after the first.
    fn follow(&mut self, vgprs: &[Row]) {
        let since = |value: &Row, index: usize| -> Row {
            std::array::from_fn(|lane| vgprs[index][lane].wrapping_sub(value[lane]))
        };
        self.vectors.retain_mut(|VectorSeries { index, value, change }| {
            since(&std::mem::replace(value, vgprs[*index]), *index) == *change
        });
        for (index, first) in std::mem::take(&mut self.first_vgprs).iter().enumerate() {
            if *first != vgprs[index] {
                let (value, change) = (vgprs[index], since(first, index));
                self.vectors.push(VectorSeries { index, value, change });
            }
        }
    }

    /// Adds the change of so many `iterations` to each register that has changed evenly.
    fn move_on(&mut self, iterations: u32, sgprs: &mut [[u32; 2]], vgprs: &mut [Row]) {
        let moved = |value: u32, change: u32| value.wrapping_add(change.wrapping_mul(iterations));
        for series in &mut self.series {
            series.value = moved(series.value, series.change.unwrap_or(0));
        }
        sgprs.iter_mut().zip(&self.series).for_each(|(sgpr, series)| sgpr[0] = series.value);
        for VectorSeries { index, value, change } in &mut self.vectors {
            *value = std::array::from_fn(|lane| moved(value[lane], change[lane]));
            vgprs[*index] = *value;
        }
    }

    /// Skips to near the loop's end, if it has been watched for long enough.
    fn skip(&mut self, patience: Patience, sgprs: &mut [[u32; 2]], vgprs: &mut [Row]) {
        let (seen, now) = (self.ends.len(), self.ends[self.ends.len() - 1]);
        let length = now - self.ends[seen - 2];
        let (wanted, kept) = match patience {
            Patience::ToCount => (3, 2),
            Patience::ToTime if length >= 4 * LONG_ITERATION => (3, 2),
            Patience::ToTime if length >= LONG_ITERATION => (4, 2),
            Patience::ToTime => (8, 4),
        };
        if seen < wanted {
            return;
        }
        let left = |gap: &Series| {
            let left = (gap.value as i32).checked_div((gap.change? as i32).checked_neg()?)?;
            u32::try_from(left).ok()
        };
        let left = self.series[sgprs.len()..].iter().filter_map(left).min();
        let skipped = left.unwrap_or(0).saturating_sub(kept);
        if (skipped as usize).saturating_mul(length) < LEAST_SKIPPED {
            self.is_over = true;
            return;
        }
        self.move_on(skipped, sgprs, vgprs);
        let (first, standing) = (self.through.first as u32, seen / 2);
        let (steps, repeats) =
            (self.ends[seen - 1 - standing]..now, f64::from(skipped) / standing as f64);
        self.unproven = Some(Stretch { first, steps, skipped, repeats });
    }
}
