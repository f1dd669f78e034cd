//! Lets a product run one iteration ahead of a second one that depends on it.
//!
//! Otherwise the matrix unit would idle while arithmetic turns the first product's result into
//! the second's operand. So the body is cut in two. The *early* half is all that this operand needs,
//! in this iteration or through carried values; the *late* half is the rest. The new body does the
//! early half of one iteration and the late half of the one before, which do not depend on each
//! other, and each half's arithmetic can hide behind the other's product:
//!
//! ```text
//! for i in 0..n {                     when 0 < n {
//!   p = f(q · k[i])                     p = f(q · k[0])
//!   o = o + p · v[i]          =>        for i in 1..n { p' = f(q · k[i]); o = o + p · v[i - 1]; p = p' }
//! }                                     o = o + p · v[n - 1]
//!                                     }
//! ```
//!
//! The expressions that cross the cut, here `p`, become carried values. Early arithmetic can hide only
//! behind the late product, but late arithmetic behind both, so the last costly step of `f` is late.
//!
//! A half iteration by itself overlaps nothing, so it takes about as long as a whole one in the loop.
//! The loop therefore takes it over if its products are short, which makes the kernel much shorter. The other half
//! of that iteration then loads zeros, and must change nothing:
//!
//! ```text
//! p = 0
//! for i in 0..n + 1 { p' = f(q · k[i] if i < n); o = o + p · (v[i - 1] if 0 < i); p = p' }
//! ```
//!
//! The late half changes nothing if it has [constants to idle on](super::idling). What the early half
//! carries is taken from before the last iteration, if it is small enough to copy.

use rustc_hash::FxHashSet;

use super::{
    Backoff, Settings,
    idling::{Carried, idle_inputs},
};
use crate::{
    Result,
    expr::{Expr, ExprId, Facts, Op as Arithmetic, Type, ValueId},
    pipeline::arithmetic_cycles,
    tile::{
        Block, BlockId, Kernel, Kind, Loop, Op, OpId, Operand, SCALAR, Uses, rewrite::Substitution,
    },
};

pub(super) fn run(kernel: &mut Kernel, settings: &Settings) -> Result<()> {
    if settings.backoff < Backoff::Overlap {
        let mut uses = Uses::new(kernel);
        for op in uses.ops().to_vec() {
            if let Some(halves) = Halves::of(kernel, &uses, op) {
                halves.skew(kernel, &uses, op);
                inline_if_certain(kernel, &uses, op);
                uses = Uses::new(kernel);
            }
        }
    }
    Ok(())
}

/// Puts the body of `branch` in its place if it is always taken, so that the work before it can
/// overlap the first half iteration.
fn inline_if_certain(kernel: &mut Kernel, uses: &Uses, branch: OpId) {
    let Op { kind: Kind::Branch { condition, body }, operands, results } = kernel[branch].clone()
    else {
        return;
    };
    if kernel.exprs.as_int(condition) != Some(1) {
        return;
    }
    let (block, Block { arguments, mut ops, .. }) = (uses.block(branch), kernel[body].clone());
    let last = ops.pop().expect("a body ends with a yield");
    let set_up = |kernel: &mut Kernel, operand: Operand, value| {
        let map = kernel.add(Op::new(Kind::Map { part: 1, packed: false }, [operand], value));
        kernel.insert_before(block, branch, map);
    };
    operands.into_iter().zip(arguments).for_each(|(initial, value)| set_up(kernel, initial, value));
    ops.into_iter().for_each(|op| kernel.insert_before(block, branch, op));
    for (next, result) in kernel[last].operands.clone().into_iter().zip(results) {
        if kernel.plain(&next).is_some() {
            let substitution = Substitution::of(kernel[result].expr, next.expr);
            uses.users(result).iter().for_each(|&user| substitution.apply(kernel, user));
        } else {
            set_up(kernel, next, result);
        }
    }
    kernel.remove(block, branch);
}

/// Some of a body's operations, and the positions of some of its carried values.
#[derive(Default)]
struct Half {
    ops: Vec<OpId>,
    slots: Vec<usize>,
}

impl Half {
    /// The least time for which its products take a matrix unit.
    fn matrix_cycles(&self, kernel: &Kernel) -> u64 {
        let units = u64::from(kernel.waves.min(kernel.target.limits().simds));
        let cycles = |&op: &OpId| {
            let ([a, b], [sums, left]) =
                (kernel.factor_types(op), [0, 1].map(|at| kernel[op].operands[at].shape));
            let terms: u64 = [sums[0], sums[1], left[1]].map(u64::from).iter().product();
            let able = kernel.processor().matrix_instructions().filter(|each| each.accepts(a, b));
            let each = able.map(|it| {
                terms * u64::from(it.cycles(a, b)) / u64::from(it.m * it.n * it.k * it.blocks)
            });
            each.min().unwrap_or(0) / units
        };
        self.ops.iter().filter(|&&op| kernel[op].is_product()).map(cycles).sum()
    }
}

struct Halves {
    body: BlockId,
    early: Half,
    late: Half,
    /// What the late half reads of the early one.
    crossing: Vec<Operand>,
}

impl Halves {
    fn of(kernel: &Kernel, uses: &Uses, owner: OpId) -> Option<Self> {
        let body = kernel[owner].as_loop().filter(|inner| !inner.is_unpipelined)?.body;
        let (_, ops) = kernel[body].ops.split_last()?;
        let products = || ops.iter().copied().filter(|&op| kernel[op].is_product());
        // Batched products wait for memory, not for each other.
        let is_batched = products().any(|op| kernel.batch(op).count > 1);
        if products().count() < 2 || is_batched || !ops.iter().all(|&op| kernel[op].is_pure()) {
            return None;
        }
        let early = products().find_map(|second| {
            let factors = kernel[second].operands[1..].iter().map(|factor| factor.expr);
            let has_product =
                |values: &FxHashSet<_>| products().any(|op| values.contains(&kernel[op].result()));
            let chained = factors
                .filter(|&factor| has_product(&sources(kernel, uses, body, [factor], false)));
            let early = sources(kernel, uses, body, chained, true);
            (!early.is_empty() && !early.contains(&kernel[second].result())).then_some(early)
        })?;

        let mut halves =
            Self { body, early: Half::default(), late: Half::default(), crossing: Vec::new() };
        for &op in ops {
            halves.half(early.contains(&kernel[op].result())).ops.push(op);
        }
        let next = kernel.yielded(body);
        for slot in 0..next.len() {
            halves.half(early.contains(&kernel[body].arguments[slot])).slots.push(slot);
        }
        let index = kernel[body].arguments[next.len()];
        let cut = Cut {
            kernel,
            early: &early,
            is_late: &|value| {
                uses.scope(value) == body && value != index && !early.contains(&value)
            },
        };
        for op in halves.late.ops.iter().map(|&op| &kernel[op]) {
            let scalars = op.exprs().take(op.exprs().count() - op.operands.len());
            scalars.for_each(|expr| cut.find(expr, SCALAR, None, &mut halves.crossing));
            let guard = op.guard().map(|guard| guard.expr);
            for operand in &op.operands {
                cut.find(operand.expr, operand.shape, guard, &mut halves.crossing);
            }
        }
        for &slot in &halves.late.slots {
            cut.find(next[slot].expr, next[slot].shape, None, &mut halves.crossing);
        }
        Some(halves)
    }

    fn half(&mut self, is_early: bool) -> &mut Half {
        if is_early { &mut self.early } else { &mut self.late }
    }

    /// Whether the loop `owner` can afford one more iteration, in which its loads fetch nothing.
    fn can_stretch(&self, kernel: &Kernel, uses: &Uses, owner: OpId) -> bool {
        let is_steady = |(id, op): (OpId, &Op)| {
            op.access().is_none()
                || op.operands.is_empty()
                    && uses.motion(kernel, id, owner).is_some_and(|it| it.skipped.is_none())
        };
        // Where arithmetic bounds the loop, that of an idle half would take as long as a real one's.
        let matrix = self.early.matrix_cycles(kernel) + self.late.matrix_cycles(kernel);
        kernel.can_skip_tiles()
            && kernel.ops(self.body).all(is_steady)
            && 4 * vector_cycles(kernel, self.body) <= 3 * matrix
    }

    /// What is to cross into the first iteration, if the late half can idle in that.
    fn idle_crossing(&self, kernel: &mut Kernel, owner: OpId) -> Option<Vec<Operand>> {
        let carried = |&slot: &usize| Carried {
            argument: kernel[kernel[self.body].arguments[slot]].expr,
            initial: kernel[owner].operands[slot].expr,
            next: kernel.yielded(self.body)[slot].expr,
        };
        let carried: Vec<_> = self.late.slots.iter().map(carried).collect();
        let constants = idle_inputs(kernel, &self.late.ops, &carried, &self.crossing)?;
        let filled = |(operand, constant): (&Operand, f64)| Operand {
            expr: kernel.exprs.float(Type::F32, constant),
            ..operand.clone()
        };
        Some(self.crossing.iter().zip(constants).map(filled).collect())
    }

    /// The early half's slots that are read after the loop, if all of them are cheap to copy.
    fn early_results(&self, kernel: &Kernel, uses: &Uses, owner: OpId) -> Option<Vec<usize>> {
        let results = &kernel[owner].results;
        let mut slots = self.early.slots.clone();
        slots.retain(|&slot| !uses.users(results[slot]).is_empty());
        slots.iter().all(|&slot| kernel[results[slot]].shape.contains(&1)).then_some(slots)
    }

    /// Turns the loop `owner` into a branch around the skewed loop.
    fn skew(&self, kernel: &mut Kernel, uses: &Uses, owner: OpId) {
        let Loop { start, end, .. } = *kernel[owner].as_loop().expect("it is a loop");
        let mut carried = kernel[self.body].arguments.clone();
        let index = carried.pop().expect("a loop has an index");
        let can_stretch = self.can_stretch(kernel, uses, owner);
        // By itself, the first half would wait for memory once. The last would also bare its arithmetic.
        let latency = u64::from(kernel.processor().timings().allowances.busy_memory);
        let has_room_below = can_stretch
            && self.late.matrix_cycles(kernel) <= latency
            && kernel.exprs.facts(start).min > i32::MIN.into();
        let has_room_above = can_stretch
            && self.early.matrix_cycles(kernel) <= 2 * latency
            && kernel.exprs.facts(end).max < i32::MAX.into();
        let idle = has_room_below.then(|| self.idle_crossing(kernel, owner)).flatten();
        let saved = has_room_above.then(|| self.early_results(kernel, uses, owner)).flatten();
        let (takes_first, takes_last) = (idle.is_some(), saved.is_some());
        let saved = saved.unwrap_or_default();

        let outer_arguments = defined_like(kernel, &operands(kernel, &carried));
        let (mut state, mut outer) = (operands(kernel, &outer_arguments), Vec::new());
        let crossing = idle.unwrap_or_else(|| {
            self.copy_half(kernel, &self.early, Turn::sure(start), &mut state, &[], &mut outer)
        });
        state.extend(crossing);
        for &slot in &saved {
            let expr = kernel.exprs.zero(kernel[carried[slot]].ty);
            state.push(Operand { expr, ..state[slot].clone() });
        }

        // Within the branch, `start` is below `end`, so neither bound can wrap.
        let first = kernel.exprs.with_int(Arithmetic::Min, start, i32::MAX - 1);
        let second = kernel.exprs.with_int(Arithmetic::Add, first, 1);
        let known = *kernel.exprs.facts(kernel[index].expr);
        let least = known.min + i64::from(!takes_first);
        let most = (known.max + i64::from(takes_last)).max(least);
        let new_index = kernel.define_with(Facts::within(known, least, most), SCALAR);
        let (this, exprs) = (kernel[new_index].expr, &mut kernel.exprs);
        let early = Turn {
            index: this,
            is_real: takes_last.then(|| exprs.binary(Arithmetic::Lt, this, end)),
        };
        let late = Turn {
            index: exprs.with_int(Arithmetic::Add, this, -1),
            is_real: takes_first.then(|| exprs.binary(Arithmetic::Lt, start, this)),
        };
        let mut arguments = defined_like(kernel, &state);
        let (mut next, mut ops) = (operands(kernel, &arguments), Vec::new());
        let crossed = next.split_off(carried.len());
        let mut copies = Vec::new();
        for &slot in &saved {
            let copy = kernel.define_like(arguments[slot]);
            let kind = Kind::Map { part: 1, packed: false };
            ops.push(kernel.add(Op::new(kind, [next[slot].clone()], copy)));
            copies.push(kernel.operand(copy));
        }
        let crossing = self.copy_half(kernel, &self.early, early, &mut next, &[], &mut ops);
        if let Some(is_real) = early.is_real {
            ops.iter().for_each(|&op| skip_unless(kernel, op, is_real));
        }
        self.copy_half(kernel, &self.late, late, &mut next, &crossed, &mut ops);
        next.extend(crossing.into_iter().chain(copies));
        ops.push(kernel.add(Op::new(Kind::Yield, next, None)));
        arguments.push(new_index);
        let body = kernel.add_block(Block { arguments, ops, schedule: Vec::new() });
        let results = defined_like(kernel, &state);
        let kind = Kind::Loop(Loop {
            start: if takes_first { start } else { second },
            end: kernel.exprs.with_int(Arithmetic::Add, end, takes_last),
            body,
            ..Loop::default()
        });
        outer.push(kernel.add(Op { kind, operands: state, results: results[..].into() }));

        let mut state = operands(kernel, &results);
        let copies = state.split_off(carried.len() + self.crossing.len());
        let crossed = state.split_off(carried.len());
        saved.into_iter().zip(copies).for_each(|(slot, copy)| state[slot] = copy);
        if !takes_last {
            let after = kernel.exprs.binary(Arithmetic::Max, end, second);
            let last = Turn::sure(kernel.exprs.with_int(Arithmetic::Add, after, -1));
            self.copy_half(kernel, &self.late, last, &mut state, &crossed, &mut outer);
        }
        outer.push(kernel.add(Op::new(Kind::Yield, state, None)));
        let body = kernel.add_block(Block {
            arguments: outer_arguments,
            ops: outer,
            schedule: Vec::new(),
        });
        kernel[owner].kind =
            Kind::Branch { condition: kernel.exprs.binary(Arithmetic::Lt, start, end), body };
    }

    /// Appends `half` of the iteration `turn` to `ops`, and moves its carried values in `state` on.
    /// The late half is given what `crossed`; the early half returns what crosses.
    fn copy_half(
        &self,
        kernel: &mut Kernel,
        half: &Half,
        turn: Turn,
        state: &mut [Operand],
        crossed: &[Operand],
        ops: &mut Vec<OpId>,
    ) -> Vec<Operand> {
        let (arguments, next) = (&kernel[self.body].arguments, kernel.yielded(self.body).to_vec());
        let index = kernel[arguments[next.len()]].expr;
        let mut substitution = Substitution::of(index, turn.index);
        for &slot in &half.slots {
            substitution.insert(kernel[arguments[slot]].expr, state[slot].expr);
        }
        for (old, new) in self.crossing.iter().zip(crossed) {
            substitution.insert(old.expr, new.expr);
        }
        for &op in &half.ops {
            let copy = substitution.copy(kernel, op);
            if let Some(is_real) = turn.is_real {
                switch_off_unless(kernel, copy, is_real);
            }
            ops.push(copy);
        }
        for &slot in &half.slots {
            state[slot] = substitution.operand(kernel, &next[slot]);
        }
        self.crossing.iter().map(|crossing| substitution.operand(kernel, crossing)).collect()
    }
}

/// About how long a SIMD takes for the arithmetic of `body` that it cannot skip.
fn vector_cycles(kernel: &Kernel, body: BlockId) -> u64 {
    let limits = kernel.target.limits();
    let total = |operand: &Operand, each: u32| {
        [operand.shape[0], operand.shape[1], each].map(u64::from).iter().product::<u64>()
    };
    let cycles = kernel.ops(body).map(|(_, op)| match op.kind {
        Kind::Product(_) | Kind::Map { .. } if op.guard().is_none() => {
            op.operands.iter().map(|it| total(it, arithmetic_cycles(kernel, it))).sum()
        }
        Kind::Reduce { .. } => total(&op.operands[0], kernel.processor().timings().vector),
        _ => 0,
    });
    cycles.sum::<u64>() / u64::from(limits.wave_size * kernel.waves.min(limits.simds))
}

/// An iteration of the loop as it was written.
#[derive(Clone, Copy)]
struct Turn {
    index: ExprId,
    /// Whether the loop had it, unless that is sure.
    is_real: Option<ExprId>,
}

impl Turn {
    fn sure(index: ExprId) -> Self {
        Self { index, is_real: None }
    }
}

/// If `op` is a load, it is to give zeros unless `condition` holds.
fn switch_off_unless(kernel: &mut Kernel, op: OpId, condition: ExprId) {
    if let Kind::Load { mut access, blocking } = kernel[op].kind.clone() {
        let (strided, none) = (access.strided(), kernel.exprs.int(0));
        access.extent[strided] = kernel.exprs.select(condition, access.extent[strided], none);
        kernel[op].kind = Kind::Load { access, blocking };
    }
}

/// If `op` has a uniform guard, it is also to be skipped unless `condition` holds.
fn skip_unless(kernel: &mut Kernel, op: OpId, condition: ExprId) {
    if let Some(guard) = kernel[op].guard().map(|guard| guard.expr)
        && kernel.exprs.facts(guard).is_uniform()
    {
        let both = kernel.exprs.binary(Arithmetic::And, guard, condition);
        Substitution::of(guard, both).apply(kernel, op);
    }
}

fn defined_like(kernel: &mut Kernel, values: &[Operand]) -> Vec<ValueId> {
    values.iter().map(|value| kernel.define(kernel.exprs.ty(value.expr), value.shape)).collect()
}

fn operands(kernel: &Kernel, values: &[ValueId]) -> Vec<Operand> {
    values.iter().map(|&value| kernel.operand(value)).collect()
}

/// The values of `body` that `roots` depend on, in earlier iterations too if `through_carried`.
fn sources(
    kernel: &Kernel,
    uses: &Uses,
    body: BlockId,
    roots: impl IntoIterator<Item = ExprId>,
    through_carried: bool,
) -> FxHashSet<ValueId> {
    let (mut pending, mut found): (Vec<_>, FxHashSet<_>) =
        (roots.into_iter().collect(), FxHashSet::default());
    while let Some(expr) = pending.pop() {
        for value in kernel.exprs.values(expr).filter(|&value| uses.scope(value) == body) {
            let slot = kernel[body].arguments.iter().position(|&argument| argument == value);
            match slot.map(|slot| kernel.yielded(body).get(slot)) {
                Some(Some(next)) if through_carried && found.insert(value) => {
                    pending.push(next.expr)
                }
                None if found.insert(value) => {
                    pending.extend(kernel[uses.definition(value)].exprs())
                }
                _ => {}
            }
        }
    }
    found
}

struct Cut<'a> {
    kernel: &'a Kernel,
    early: &'a FxHashSet<ValueId>,
    is_late: &'a dyn Fn(ValueId) -> bool,
}

impl Cut<'_> {
    /// Adds the largest parts of `root` that the early half can compute. They stop short of a
    /// narrowing, which is best done as its result is packed, of booleans, which cannot be carried,
    /// and of what depends on the operation's `guard`.
    fn find(
        &self,
        root: ExprId,
        shape: [u32; 2],
        guard: Option<ExprId>,
        crossing: &mut Vec<Operand>,
    ) {
        let exprs = &self.kernel.exprs;
        let (mut pending, mut seen) = (vec![root], FxHashSet::default());
        while let Some(expr) = pending.pop() {
            let is_known = crossing.iter().any(|known| known.expr == expr);
            if is_known
                || !seen.insert(expr)
                || !exprs.values(expr).any(|value| self.early.contains(&value))
            {
                continue;
            }
            let (ty, parts) = (exprs.ty(expr), exprs.get(expr));
            let is_held_well = parts.operands().is_empty() || ty != Type::Bool && ty.bits() >= 32;
            // Arithmetic on a tile moves it into the registers that carry it, which a copy would have to.
            let is_left_for_later = matches!(parts, Expr::Apply(op, [inner, ..])
                if op == Arithmetic::AnyTie || op.is_transcendental() && !exprs.get(inner).operands().is_empty());
            let is_guarded = guard.is_some_and(|guard| exprs.cone(expr).contains(&guard));
            if !is_held_well
                || is_left_for_later
                || is_guarded
                || exprs.values(expr).any(self.is_late)
            {
                pending.extend(parts.operands());
                continue;
            }
            let spans = self.kernel.spans(expr);
            crossing.push(Operand {
                expr,
                shape: [0, 1].map(|axis| if spans[axis] { shape[axis] } else { 1 }),
                layout: None,
            });
        }
    }
}
