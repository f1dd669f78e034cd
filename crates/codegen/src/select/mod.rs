//! Turns expressions into instructions: each once, in scalar registers if it is uniform, before the
//! loop if it is invariant, and on the host if only arguments are involved.

mod blocks;
mod bytes;
mod convert;
mod derived;
mod functions;
mod gather;
mod global;
mod halves;
mod known;
mod lds;
mod masks;
mod mixed;
mod narrow;
mod packing;
mod paired;
mod rounding;
mod scalar;
mod sectors;
mod threads;
mod vector;
mod widen;

use std::{collections::BTreeSet, sync::Arc};

use gpu_arch::RegisterFile;
use isa::{Instruction, Operand, Parameter, VirtualRegister};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use self::known::{Form, Held, Known};
pub(crate) use self::{
    gather::Gathered,
    global::{Cursor, Transfer, Window, word_of},
    lds::{Addresses, LdsPlace, region},
    packing::{Packed, pack},
};
use crate::{
    Context, Error,
    expr::{Arena, Expr, ExprId, Facts, MachineOp, Op, Type, Variance},
};

/// Room for a large kernel, since memory that stays untouched costs nothing, while growing copies.
const INSTRUCTION_ROOM: usize = 1 << 13;
/// Little enough for the allocator to reuse it when the kernel is scheduled.
const EXPRESSION_ROOM: usize = 3000;
/// A scalar of this many operations is cheaper to keep through a loop than to compute again.
const WORTH_KEEPING: u16 = 8;
const MOST_KEPT: usize = 6;
const USUAL_DIGIT_SUMS: usize = 28;

/// Expressions that lie side by side in registers.
pub(crate) type Words = SmallVec<[ExprId; 8]>;

/// Code that runs as a whole. What it computes is known until it ends.
#[derive(Default)]
struct Scope {
    /// Where its code starts, and what is to go before that.
    start: usize,
    hoisted: Vec<Instruction>,
    /// Nothing that was held before this position was computed in it.
    first_held: usize,
    tuples: FxHashMap<Words, VirtualRegister>,
    /// It is a hot loop, whose invariant expressions belong in the scope around it.
    hoists: bool,
}

/// What [`Selector::hide_lanes`] has put away.
#[derive(Default)]
pub(crate) struct Hidden {
    registers: Vec<(ExprId, Form, VirtualRegister)>,
    tuples: Vec<FxHashMap<Words, VirtualRegister>>,
}

pub(crate) struct Selector {
    pub(crate) ctx: Context,
    pub(crate) exprs: Arena,
    /// The thread's index in its workgroup.
    pub(crate) thread: ExprId,
    /// The wave's index in its workgroup.
    wave: ExprId,
    parameters: Arc<Vec<Parameter>>,
    registers: Vec<VirtualRegister>,
    known: Known,
    scopes: Vec<Scope>,
    /// The scope that receives code: the innermost, except while hoisting.
    current: usize,
    derived: derived::Derived,
    /// The sums of a thread's digits so far, by each digit's size and weight.
    digit_sums: FxHashMap<threads::Weights, ExprId>,
    addressed: Vec<lds::Addressed>,
    has_packed_f32: bool,
    last_masked: Option<masks::Masked>,
    /// The loop being emitted has so little matrix work that packed f32 seldom waits for it.
    pub(crate) is_mostly_arithmetic: bool,
    movers: Vec<blocks::Mover>,
}

impl Selector {
    pub(crate) fn new(mut ctx: Context, exprs: &Arena, parameters: Arc<Vec<Parameter>>) -> Self {
        let mut exprs = exprs.with_room(EXPRESSION_ROOM);
        ctx.reserve(INSTRUCTION_ROOM);
        let has_packed_f32 = ctx.processor().opcode("v_pk_fma_f32").is_some();
        let movers = blocks::movers(ctx.processor());
        let threads = i64::from(ctx.waves() * ctx.wave_size());
        let thread = exprs
            .leaf(Expr::Register(0), Facts::new(Type::I32, Variance::Lane).within(0, threads - 1));
        let (mut registers, scopes) =
            (Vec::with_capacity(EXPRESSION_ROOM / 2), vec![Scope::default()]);
        registers.push(ctx.workitem_id());
        let mut selector = Self {
            ctx,
            exprs,
            thread,
            wave: thread,
            parameters,
            registers,
            known: Known::with_capacity(EXPRESSION_ROOM / 2),
            scopes,
            current: 0,
            derived: derived::Derived::default(),
            digit_sums: FxHashMap::with_capacity_and_hasher(USUAL_DIGIT_SUMS, FxBuildHasher),
            addressed: Vec::new(),
            has_packed_f32,
            last_masked: None,
            is_mostly_arithmetic: false,
            movers,
        };
        selector.wave = selector.wave_index();
        selector
    }

    /// Starts code that may be skipped or repeated. If it `hoists`, that must come before its label.
    pub(crate) fn open_scope(&mut self, hoists: bool) {
        self.ctx.release_arguments();
        let (start, first_held) = (self.ctx.emitted(), self.known.held.len());
        self.scopes.push(Scope { hoists, start, first_held, ..Scope::default() });
        self.current += 1;
    }

    pub(crate) fn close_scope(&mut self) {
        self.ctx.release_arguments();
        let scope = self.scopes.pop().expect("scopes nest");
        self.current -= 1;
        self.known.drop_from(scope.first_held, |held| usize::from(held.scope) > self.current);
        if !scope.hoisted.is_empty() {
            self.ctx.insert(scope.start, scope.hoisted);
        }
    }

    /// Drops what has been computed, so that no register stays taken for a distant second use. It
    /// keeps a few long scalars that will be `needed`.
    pub(crate) fn forget(&mut self, needed: &[ExprId]) {
        self.ctx.release_arguments();
        let is_long =
            |facts: &Facts| facts.variance == Variance::Uniform && facts.size >= WORTH_KEEPING;
        let (mut pending, mut kept) = (BTreeSet::from_iter(needed.iter().copied()), Vec::new());
        while let Some(id) = pending.pop_last().filter(|_| kept.len() < MOST_KEPT) {
            match self.lookup(id, Form::Scalar) {
                _ if !is_long(self.exprs.facts(id)) => {}
                Some(_) => kept.push((id, Form::Scalar)),
                None => pending.extend(self.exprs.get(id).operands()),
            }
        }
        self.known.drop_from(0, |held| !kept.contains(&(held.id, held.form)));
        for scope in &mut self.scopes {
            scope.first_held = 0;
            scope.tuples.clear();
        }
    }

    /// Puts what VGPRs and masks hold out of reach until [`Self::reveal`], so that code which seldom
    /// runs keeps none of them taken. That code needs a scope of its own.
    pub(crate) fn hide_lanes(&mut self) -> Hidden {
        let mut hidden = Hidden::default();
        for at in 0..self.known.held.len() {
            let Held { id, form, .. } = self.known.held[at];
            if form != Form::Scalar {
                hidden.registers.extend(self.known.get(id, form).map(|it| (id, form, it)));
                self.known.set(id, form, None);
            }
        }
        hidden.tuples.extend(self.scopes.iter_mut().map(|scope| std::mem::take(&mut scope.tuples)));
        hidden
    }

    pub(crate) fn reveal(&mut self, Hidden { registers, tuples }: Hidden) {
        registers.into_iter().for_each(|(id, form, it)| self.known.set(id, form, Some(it)));
        self.scopes.iter_mut().zip(tuples).for_each(|(scope, own)| scope.tuples = own);
    }

    /// How many scopes deep the code being emitted is.
    pub(crate) fn depth(&self) -> usize {
        self.current
    }

    /// What `register` holds from now until it is next written.
    pub(crate) fn leaf(&mut self, register: VirtualRegister, facts: Facts) -> ExprId {
        self.registers.push(register);
        let expr = Expr::Register(self.registers.len() as u32 - 1);
        self.exprs.unique(expr, leaf_facts(facts, self.current))
    }

    /// Appends a [leaf](Self::leaf) for each of `count` equal parts of `tuple`, which was filled in
    /// `scope`.
    pub(crate) fn leaves_from(
        &mut self,
        scope: usize,
        tuple: VirtualRegister,
        count: u32,
        facts: Facts,
        leaves: &mut Vec<ExprId>,
    ) {
        let (first, dwords) = (self.registers.len() as u32, tuple.count() / count);
        self.registers.extend((0..count).map(|index| tuple.part(index * dwords, dwords)));
        leaves.extend(self.exprs.registers(first..first + count, leaf_facts(facts, scope)));
    }

    /// Computes `id` now, and gives a leaf for the result.
    pub(crate) fn settle(&mut self, id: ExprId) -> ExprId {
        let register = if self.is_scalar(id) { self.scalar_register(id) } else { self.vector(id) };
        self.leaf(register, *self.exprs.facts(id))
    }

    /// `id` wherever it is cheapest: a constant, or a register of any file.
    #[inline]
    pub(crate) fn value(&mut self, id: ExprId) -> Operand {
        match self.exprs.get(id) {
            Expr::Register(index) => self.registers[index as usize].into(),
            Expr::Int(value) if is_inline(value) => value.into(),
            _ => self.other_value(id),
        }
    }

    #[inline(never)]
    fn other_value(&mut self, id: ExprId) -> Operand {
        match self.exprs.get(id) {
            Expr::Int(value) if self.dwords(id) == 1 => value.into(),
            Expr::Float(bits) if is_inline_float(bits) => f64::from_bits(bits).into(),
            Expr::Float(bits) if self.dwords(id) == 1 => {
                (f64::from_bits(bits) as f32).to_bits().into()
            }
            _ => self.known.number(id).map_or_else(|| self.new_value(id), Operand::from),
        }
    }

    #[inline(never)]
    fn new_value(&mut self, id: ExprId) -> Operand {
        self.hoisted(id, |this| {
            let result = this.compute(id, None);
            match result.virtual_register().map(|register| (register, register.file())) {
                Some((register, RegisterFile::Scalar)) => this.remember(id, Form::Scalar, register),
                Some((register, RegisterFile::Vector)) => this.remember(id, Form::Vector, register),
                _ => {}
            }
            result
        })
    }

    /// `id` in VGPRs.
    pub(crate) fn vector(&mut self, id: ExprId) -> VirtualRegister {
        self.in_file(id, Form::Vector, RegisterFile::Vector)
    }

    /// The uniform `id` in SGPRs.
    pub(crate) fn scalar_register(&mut self, id: ExprId) -> VirtualRegister {
        self.in_file(id, Form::Scalar, RegisterFile::Scalar)
    }

    /// The uniform `id` as a constant or in SGPRs.
    pub(crate) fn scalar(&mut self, id: ExprId) -> Operand {
        let value = self.value(id);
        if value.file().is_none() { value } else { self.scalar_register(id).into() }
    }

    /// Computes `id` into `dst`, which may be overwritten later.
    pub(crate) fn write(&mut self, id: ExprId, dst: VirtualRegister) {
        // A pair is written a dword at a time, so it could overwrite its own operand.
        let in_place = matches!(self.exprs.get(id), Expr::Apply(..))
            && self.known.number(id).is_none()
            && !self.would_hoist(id)
            && dst.count() == 1
            && (self.is_scalar(id) || !self.exprs.facts(id).is_uniform());
        let result = if in_place { self.compute(id, Some(dst)) } else { self.value(id) };
        if result.virtual_register() != Some(dst) {
            self.ctx.copy(dst, result);
        }
    }

    /// `words` side by side in VGPRs, where they may be already.
    pub(crate) fn tuple(&mut self, words: &[ExprId]) -> VirtualRegister {
        if let [word] = *words {
            return self.vector(word);
        }
        let known = || self.scopes.iter().find_map(|scope| scope.tuples.get(words).copied());
        if let Some(tuple) = self.adjacent(words).or_else(known) {
            return tuple;
        }
        let innermost = words.iter().copied().max_by_key(|&word| self.exprs.facts(word).scope);
        self.hoisted(innermost.expect("a tuple has words"), |this| {
            let tuple = this.new_tuple(words);
            this.scopes[this.current].tuples.insert(words.into(), tuple);
            tuple
        })
    }

    /// `words` side by side in VGPRs that nothing else stands for.
    pub(crate) fn new_tuple(&mut self, words: &[ExprId]) -> VirtualRegister {
        let dwords = words.iter().map(|&word| self.dwords(word)).sum();
        let tuple = self.ctx.register(RegisterFile::Vector, dwords);
        if self.narrow_products(words, tuple) {
            return tuple;
        }
        if words.len() == 4 {
            self.prepare_sources(words);
        }
        if !self.round_in_pairs(words, tuple) {
            self.write_all(words, tuple);
        }
        tuple
    }

    /// Computes `words` into consecutive parts of `dst`.
    pub(crate) fn write_all(&mut self, words: &[ExprId], dst: VirtualRegister) {
        let is_zero = |id| matches!(self.exprs.get(id), Expr::Int(0) | Expr::Float(0));
        if words.iter().copied().all(is_zero) {
            return self.clear(dst);
        }
        let (mut rest, mut offset) = (words, 0);
        while let Some(&word) = rest.first() {
            let is_aligned =
                dst.file() == RegisterFile::Vector && (dst.offset() + offset).is_multiple_of(2);
            if let (true, Some(&pair)) = (is_aligned, rest.first_chunk())
                && self.write_paired(pair, dst.part(offset, 2))
            {
                (rest, offset) = (&rest[2..], offset + 2);
            } else {
                let dwords = self.dwords(word);
                self.write(word, dst.part(offset, dwords));
                (rest, offset) = (&rest[1..], offset + dwords);
            }
        }
    }

    /// The uniform or per-lane boolean `id` as a lane mask.
    pub(crate) fn mask(&mut self, id: ExprId) -> VirtualRegister {
        self.lookup(id, Form::Mask).unwrap_or_else(|| {
            self.hoisted(id, |this| {
                let mask = this.compute_mask(id);
                this.remember(id, Form::Mask, mask);
                mask
            })
        })
    }

    #[inline]
    fn would_hoist(&self, id: ExprId) -> bool {
        self.scopes[self.current].hoists && usize::from(self.exprs.facts(id).scope) < self.current
    }

    /// Runs `emit` before the loop if `id` does not change in it.
    fn hoisted<T>(&mut self, id: ExprId, emit: impl FnOnce(&mut Self) -> T) -> T {
        if !self.would_hoist(id) {
            return emit(self);
        }
        self.ctx.swap_emitted(&mut self.scopes[self.current].hoisted);
        self.current -= 1;
        let result = emit(self);
        self.current += 1;
        self.ctx.swap_emitted(&mut self.scopes[self.current].hoisted);
        result
    }

    #[inline]
    fn lookup(&self, id: ExprId, form: Form) -> Option<VirtualRegister> {
        self.known.get(id, form)
    }

    #[inline]
    fn remember(&mut self, id: ExprId, form: Form, register: VirtualRegister) {
        self.known.set(id, form, Some(register));
        self.known.held.push(Held { id, form, scope: self.current as u16 });
    }

    fn in_file(&mut self, id: ExprId, form: Form, file: RegisterFile) -> VirtualRegister {
        if let Some(known) = self.lookup(id, form) {
            return known;
        }
        let value = self.value(id);
        let there = value.virtual_register().filter(|register| register.file() == file);
        there.or_else(|| self.lookup(id, form)).unwrap_or_else(|| {
            self.hoisted(id, |this| {
                let register = this.ctx.register(file, this.dwords(id));
                this.ctx.copy(register, value);
                this.remember(id, form, register);
                register
            })
        })
    }

    /// The aligned VGPRs that `words` are, if they are leaves that follow one another.
    #[inline]
    fn adjacent(&self, words: &[ExprId]) -> Option<VirtualRegister> {
        let is_leaf = matches!(self.exprs.get(words[0]), Expr::Register(_));
        if is_leaf { self.adjacent_leaves(words) } else { None }
    }

    fn adjacent_leaves(&self, words: &[ExprId]) -> Option<VirtualRegister> {
        let register = |&word: &ExprId| match self.exprs.get(word) {
            Expr::Register(index) => Some(self.registers[index as usize]),
            _ => None,
        };
        let first = register(&words[0])
            .filter(|first| first.file() == RegisterFile::Vector && first.offset() % 2 == 0)?;
        let mut dwords = first.count();
        for word in &words[1..] {
            let next = register(word)?;
            if (next.id(), next.offset()) != (first.id(), first.offset() + dwords) {
                return None;
            }
            dwords += next.count();
        }
        Some(first.part(0, dwords))
    }

    #[inline]
    fn dwords(&self, id: ExprId) -> u32 {
        if matches!(self.exprs.ty(id), Type::I64 | Type::F64) { 2 } else { 1 }
    }

    /// Whether the scalar unit computes it.
    #[inline]
    fn is_scalar(&self, id: ExprId) -> bool {
        let facts = self.exprs.facts(id);
        let is_integral = |ty| matches!(ty, Type::I32 | Type::I64 | Type::Bool);
        if !(facts.is_uniform() && is_integral(facts.ty)) {
            return false;
        }
        match self.exprs.get(id) {
            Expr::Apply(Op::Machine(MachineOp::Join(..32) | MachineOp::PermuteBytes), _) => false,
            // Operands that an operation does not use are an i32.
            Expr::Apply(_, operands) => operands.iter().all(|&it| is_integral(self.exprs.ty(it))),
            _ => true,
        }
    }

    fn has(&mut self, mnemonic: &str) -> bool {
        self.ctx.opcode(mnemonic).is_some()
    }

    /// Emits the code of `id`, which may leave its result in `hint`.
    fn compute(&mut self, id: ExprId, hint: Option<VirtualRegister>) -> Operand {
        let (op, operands) = match self.exprs.get(id) {
            Expr::Apply(op, operands) => (op, operands),
            Expr::Parameter(index) => {
                let parameter = &self.parameters[index as usize];
                return self.ctx.argument(&parameter.name, parameter.ty).into();
            }
            Expr::Workgroup(axis) => return self.ctx.workgroup_id(axis.into()).into(),
            Expr::Int(value) => return self.wide_constant(value),
            Expr::Float(bits) => return self.wide_constant(bits as i64),
            unbound => unreachable!("the emitter replaces {unbound:?} before selection"),
        };
        if self.exprs.facts(id).variance == Variance::Launch
            && let Some(register) = self.derived_at_launch(id)
        {
            return register.into();
        }
        if let Some(same) = self.rewritten(id, op, operands) {
            return match hint {
                Some(dst) => {
                    self.write(same, dst);
                    dst.into()
                }
                None => self.value(same),
            };
        }
        if let Op::Machine(MachineOp::Field(offset)) = op
            && self.dwords(operands[0]) == 2
        {
            let pair = self
                .value(operands[0])
                .virtual_register()
                .unwrap_or_else(|| self.scalar_register(operands[0]));
            return pair.part(u32::from(offset) / 32, self.dwords(id)).into();
        }
        if self.is_scalar(id) || self.exprs.ty(id) == Type::Bool {
            let in_sgprs = hint.filter(|hint| hint.file() == RegisterFile::Scalar);
            let dst = in_sgprs
                .unwrap_or_else(|| self.ctx.register(RegisterFile::Scalar, self.dwords(id)));
            self.compute_scalar(id, op, operands, dst);
            return dst.into();
        }
        let dwords = self.dwords(id);
        let in_vgprs = hint.filter(|hint| hint.file() == RegisterFile::Vector);
        let dst = in_vgprs.unwrap_or_else(|| self.ctx.register(RegisterFile::Vector, dwords));
        self.compute_vector(id, op, operands, dst);
        dst.into()
    }

    fn wide_constant(&mut self, bits: i64) -> Operand {
        let pair = self.ctx.register(RegisterFile::Scalar, 2);
        self.ctx.copy(pair, bits);
        pair.into()
    }

    fn cannot(&mut self, what: &str) {
        self.ctx.fail(Error::unsupported(format!(
            "{} has no instruction for {what}",
            self.ctx.processor()
        )));
    }
}

/// The `facts` of a value, once it is in a register that was filled in `scope`.
fn leaf_facts(facts: Facts, scope: usize) -> Facts {
    let variance = facts.variance.max(Variance::Uniform);
    Facts { scope: scope as u8, reads_values: false, height: 0, size: 0, variance, ..facts }
}

fn is_inline(value: i64) -> bool {
    (-16..=64).contains(&value)
}

fn is_inline_float(bits: u64) -> bool {
    bits == 0 || [0.5, 1.0, 2.0, 4.0].contains(&f64::from_bits(bits).abs())
}

/// Whether `operand` takes a dword after the instruction.
fn is_literal(operand: Operand) -> bool {
    operand.int().is_some_and(|value| !is_inline(value))
}
