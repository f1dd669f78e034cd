//! Per-lane values and all floats, on the vector unit.

use gpu_arch::{Encoding, RegisterFile};
use isa::{Instruction, Opcode, Operand, VirtualRegister, operands};
use smallvec::SmallVec;

use super::{Form, Selector, is_literal};
use crate::{
    expr::{Expr, ExprId, MachineOp, Op, Type},
    schedule::CONSTANT_MEMORY,
};

impl Selector {
    pub(super) fn compute_vector(
        &mut self,
        id: ExprId,
        op: Op,
        operands: [ExprId; 3],
        dst: VirtualRegister,
    ) {
        let [a, b, c] = operands;
        match (op, self.exprs.ty(id)) {
            (Op::Convert, ty) => self.convert(a, ty, dst),
            (Op::Machine(MachineOp::Join(32)), _) => self.write_all(&[a, b], dst),
            (Op::Machine(MachineOp::Join(16)), _) if self.narrow_four([a, b], dst) => {}
            (Op::Machine(MachineOp::Join(bits)), _) => self.join(a, b, bits.into(), dst),
            (Op::Machine(MachineOp::Shuffle(lanes)), _) => self.shuffle(a, lanes.into(), dst),
            (Op::Machine(MachineOp::FromLane), _) => self.read_lane(a, b, dst),
            (Op::Machine(MachineOp::PermuteBytes), _) => self.emit("v_perm_b32", dst, &operands),
            (Op::Machine(MachineOp::AddThree), _) => self.emit("v_add3_u32", dst, &operands),
            (Op::Machine(MachineOp::FmaPairs), _) => self.fma_pairs(operands, dst),
            (Op::Machine(MachineOp::WidenTwo), ty) => self.widen_two(a, b, ty, dst),
            (Op::Machine(MachineOp::AddHalves), _) => self.on_halves("v_pk_add_f16", a, b, dst),
            (Op::Machine(MachineOp::MultiplyHalves), _) => {
                self.on_halves("v_pk_mul_f16", a, b, dst)
            }
            (Op::Select, _) => {
                let mask = self.mask(a);
                let instruction =
                    self.instruction("v_cndmask_b32", &[dst.into()], &[c, b], Some(mask));
                self.ctx.emit(instruction);
            }
            (_, Type::I32) => self.compute_integer(op, a, b, dst),
            (Op::Add, Type::I64) => self.add_pairs(a, b, dst),
            (_, Type::F32 | Type::F64) => self.compute_float(op, operands, dst),
            (_, ty) => self.cannot(&format!("{op:?} on tiles of {ty}")),
        }
    }

    pub(super) fn compare_lanes(&mut self, op: Op, a: ExprId, b: ExprId, mask: VirtualRegister) {
        let by_type = match op {
            Op::Lt => ["v_cmp_lt_i32", "v_cmp_lt_f32", "v_cmp_lt_f64"],
            Op::Le => ["v_cmp_le_i32", "v_cmp_le_f32", "v_cmp_le_f64"],
            Op::Eq => ["v_cmp_eq_i32", "v_cmp_eq_f32", "v_cmp_eq_f64"],
            _ => ["v_cmp_ne_i32", "v_cmp_neq_f32", "v_cmp_neq_f64"],
        };
        let ty = self.exprs.ty(a);
        self.emit(
            by_type[usize::from(ty.is_float()) + usize::from(ty == Type::F64)],
            mask,
            &[a, b],
        );
    }

    fn compute_integer(&mut self, op: Op, a: ExprId, b: ExprId, dst: VirtualRegister) {
        let is_narrow = |id| self.exprs.facts(id).fits_unsigned(24);
        let mnemonic = match op {
            Op::Add => {
                let shifted = [(a, b), (b, a)].into_iter().find_map(|(product, addend)| {
                    let [value, factor, _] = self.fusable(product, Op::Mul)?;
                    Some((value, self.power_of_two(factor)?, addend))
                });
                if let Some((value, shift, addend)) = shifted {
                    let shift = self.exprs.int(shift as i32);
                    return self.emit("v_lshl_add_u32", dst, &[value, shift, addend]);
                }
                "v_add_u32"
            }
            Op::Sub => return self.emit("v_sub_u32", dst, &[a, b]),
            Op::Mul => match self.power_of_two(b) {
                Some(shift) => {
                    let shift = self.exprs.int(shift as i32);
                    return self.emit("v_lshlrev_b32", dst, &[shift, a]);
                }
                None if is_narrow(a) && is_narrow(b) => "v_mul_u32_u24",
                None => "v_mul_lo_u32",
            },
            Op::And => {
                let width = self
                    .exprs
                    .as_int(b)
                    .filter(|&mask| mask > 0 && mask & (mask + 1) == 0)
                    .map(i64::count_ones);
                if let (Some([value, shift, _]), Some(width)) = (self.fusable(a, Op::Shr), width)
                    && self
                        .exprs
                        .as_int(shift)
                        .is_some_and(|shift| (0..=32 - i64::from(width)).contains(&shift))
                {
                    let width = self.exprs.int(width as i32);
                    return self.emit("v_bfe_u32", dst, &[value, shift, width]);
                }
                "v_and_b32"
            }
            Op::Min => "v_min_i32",
            Op::Max => "v_max_i32",
            Op::Or => {
                let masked = [(a, b), (b, a)]
                    .into_iter()
                    .find_map(|(masked, rest)| Some((self.fusable(masked, Op::And)?, rest)));
                if let Some(([value, mask, _], rest)) = masked {
                    return self.emit("v_and_or_b32", dst, &[value, mask, rest]);
                }
                "v_or_b32"
            }
            Op::Xor => "v_xor_b32",
            Op::Machine(MachineOp::MulHighUnsigned) => "v_mul_hi_u32",
            Op::Shl => return self.emit("v_lshlrev_b32", dst, &[b, a]),
            Op::Shr => return self.emit("v_ashrrev_i32", dst, &[b, a]),
            Op::Machine(MachineOp::ShrUnsigned) => return self.emit("v_lshrrev_b32", dst, &[b, a]),
            _ => return self.cannot(&format!("{op:?} on i32")),
        };
        self.emit_commutative(mnemonic, dst, a, b);
    }

    fn add_pairs(&mut self, a: ExprId, b: ExprId, dst: VirtualRegister) {
        if self.add_wide_product(a, b, dst) {
            return;
        }
        if self.has("v_lshl_add_u64") {
            let no_shift = self.exprs.int(0);
            return self.emit("v_lshl_add_u64", dst, &[a, no_shift, b]);
        }
        let ([a0, a1], [b0, b1]) = (self.halves(a), self.halves(b));
        let carry = self.ctx.register(RegisterFile::Scalar, self.ctx.wave_size() / 32);
        let with_carry =
            if self.has("v_addc_co_u32") { "v_addc_co_u32" } else { "v_add_co_ci_u32" };
        let low =
            self.instruction("v_add_co_u32", &operands![dst.part(0, 1), carry], &[a0, b0], None);
        let high =
            self.instruction(with_carry, &operands![dst.part(1, 1), carry], &[a1, b1], Some(carry));
        self.ctx.emit_all([low, high]);
    }

    fn compute_float(&mut self, op: Op, [a, b, c]: [ExprId; 3], dst: VirtualRegister) {
        let is_double = dst.count() == 2;
        let sized = |single, double| if is_double { double } else { single };
        match op {
            Op::Mul | Op::Fma if self.multiply_halves(op, [a, b, c], dst) => {}
            Op::Add if !is_double && self.add_half(a, b, dst) => {}
            Op::Fma => self.emit(sized("v_fma_f32", "v_fma_f64"), dst, &[a, b, c]),
            Op::Add => self.emit_commutative(sized("v_add_f32", "v_add_f64"), dst, a, b),
            Op::Mul => self.emit_commutative(sized("v_mul_f32", "v_mul_f64"), dst, a, b),
            Op::Sub if is_double => {
                let negated = self.exprs.unary(Op::Neg, b);
                self.emit("v_add_f64", dst, &[a, negated]);
            }
            Op::Sub => self.emit("v_sub_f32", dst, &[a, b]),
            Op::Min | Op::Max => {
                let [single, double, triple] = match op {
                    Op::Min => ["v_min_f32", "v_min_f64", "v_min3_f32"],
                    _ => ["v_max_f32", "v_max_f64", "v_max3_f32"],
                };
                match self.fusable(a, op).filter(|_| !is_double) {
                    Some([x, y, _]) => self.emit(triple, dst, &[x, y, b]),
                    None => self.emit_commutative(sized(single, double), dst, a, b),
                }
            }
            Op::Minimum | Op::Maximum => match self.extremum_instruction(op, self.exprs.ty(a)) {
                Some((mnemonic, sources)) => self.emit(mnemonic, dst, &[a, b, b][..sources]),
                None => self.cannot(&format!("{op:?} on floats")),
            },
            Op::Machine(MachineOp::Ldexp) => self.emit("v_ldexp_f32", dst, &[a, b]),
            Op::Exp2 => self.emit("v_exp_f32", dst, &[a]),
            Op::Log2 => self.emit("v_log_f32", dst, &[a]),
            Op::Rcp => self.emit("v_rcp_f32", dst, &[a]),
            Op::Sqrt => self.emit("v_sqrt_f32", dst, &[a]),
            Op::Rsqrt => self.emit("v_rsq_f32", dst, &[a]),
            Op::Round => self.emit(sized("v_rndne_f32", "v_rndne_f64"), dst, &[a]),
            _ => self.cannot(&format!("{op:?} on floats")),
        }
    }

    fn shuffle(&mut self, value: ExprId, lanes: u32, dst: VirtualRegister) {
        if self.swap_halves(value, lanes, dst) {
            return;
        }
        let lane = self.exprs.with_int(Op::And, self.thread, self.ctx.wave_size() - 1);
        let partner = self.exprs.with_int(Op::Xor, lane, lanes);
        self.read_lane(value, partner, dst);
    }

    fn read_lane(&mut self, value: ExprId, lane: ExprId, dst: VirtualRegister) {
        let address = self.exprs.with_int(Op::Mul, lane, 4);
        let sources = operands![dst, self.vector(address), self.vector(value)];
        let permute = self.ctx.instruction("ds_bpermute_b32", &sources);
        self.ctx.emit(permute.with_extra_src(CONSTANT_MEMORY));
    }

    /// The operands of `id` if it applies `op`, and would otherwise be computed right here.
    #[inline]
    pub(super) fn fusable(&self, id: ExprId, op: Op) -> Option<[ExprId; 3]> {
        self.exprs.matches(id, op).filter(|_| {
            self.lookup(id, Form::Vector).is_none()
                && !self.exprs.facts(id).is_uniform()
                && !self.would_hoist(id)
        })
    }

    /// Only the first source of a short instruction can be a constant or scalar.
    fn emit_commutative(&mut self, mnemonic: &str, dst: VirtualRegister, a: ExprId, b: ExprId) {
        let sources = if self.exprs.facts(b).variance < self.exprs.facts(a).variance {
            [b, a]
        } else {
            [a, b]
        };
        self.emit(mnemonic, dst, &sources);
    }

    pub(super) fn emit(&mut self, mnemonic: &str, dst: VirtualRegister, sources: &[ExprId]) {
        let Some(opcode) = self.opcode(mnemonic) else { return };
        let mut operands = [dst.into(); 4];
        let operands = &mut operands[..=sources.len()];
        let is_plain = dst.file() == RegisterFile::Vector;
        self.place_sources(opcode, sources, &mut operands[1..], None, is_plain);
        self.ctx.emit_operation(opcode, operands);
    }

    /// A vector instruction with no more scalars and literals than it may read. `mask` comes last.
    pub(super) fn instruction(
        &mut self,
        mnemonic: &str,
        dsts: &[Operand],
        sources: &[ExprId],
        mask: Option<VirtualRegister>,
    ) -> Instruction {
        let Some(opcode) = self.opcode(mnemonic) else { return Instruction::default() };
        let (mut operands, end) = ([Operand::OFF; 6], dsts.len() + sources.len());
        operands.iter_mut().zip(dsts).for_each(|(operand, &dst)| *operand = dst);
        let is_plain =
            mask.is_none() && matches!(dsts, [dst] if dst.file() == Some(RegisterFile::Vector));
        self.place_sources(opcode, sources, &mut operands[dsts.len()..end], mask, is_plain);
        if let Some(mask) = mask {
            operands[end] = mask.into();
        }
        Instruction::new(opcode, &operands[..end + usize::from(mask.is_some())])
    }

    #[inline]
    fn opcode(&mut self, mnemonic: &str) -> Option<Opcode> {
        let opcode = self.ctx.opcode(mnemonic);
        if opcode.is_none() {
            self.lacks(mnemonic);
        }
        opcode
    }

    #[cold]
    fn lacks(&mut self, mnemonic: &str) {
        self.cannot(&format!("this conversion or operation (`{mnemonic}`)"));
    }

    /// Fills `placed` with operands for `sources`. A plain instruction writes one VGPR and has no mask.
    fn place_sources(
        &mut self,
        opcode: Opcode,
        sources: &[ExprId],
        placed: &mut [Operand],
        mask: Option<VirtualRegister>,
        is_plain: bool,
    ) {
        // A literal counts as two, so that a sum above one calls for a closer look.
        let (mut ids, mut bus) = ([ExprId::default(); 3], u32::from(mask.is_some()));
        for ((&source, operand), id) in sources.iter().zip(placed.iter_mut()).zip(&mut ids) {
            (*id, *operand) = match self.exprs.get(source) {
                Expr::Apply(Op::Neg | Op::Abs, _) if takes_signs(opcode) => self.signed(source),
                _ => (source, self.source(source)),
            };
            bus += match operand.file() {
                Some(file) => u32::from(file == RegisterFile::Scalar),
                None => 2 * u32::from(is_literal(*operand)),
            };
        }
        if bus > 1 {
            let is_short = is_plain
                && placed.iter().all(|operand| !operand.is_neg() && !operand.is_abs())
                && placed[1..].iter().all(|operand| operand.file() == Some(RegisterFile::Vector))
                && opcode.encodings().any(|encoding| encoding == Encoding::E32);
            self.fit_to_bus(placed, ids, mask, is_short);
        }
    }

    /// Moves those of `sources` to registers that an instruction cannot read as they are.
    #[inline(never)]
    fn fit_to_bus(
        &mut self,
        sources: &mut [Operand],
        ids: [ExprId; 3],
        mask: Option<VirtualRegister>,
        is_short: bool,
    ) {
        let rules = self.ctx.processor().operand_rules();
        let (bus_width, mut takes_literal) =
            (rules.constant_bus as usize, is_short || rules.vop3_literals);
        let mut bus = SmallVec::<[_; 3]>::new();
        if let Some(mask) = mask {
            bus.push(Operand::from(mask).value());
        }
        for (operand, id) in sources.iter_mut().zip(ids) {
            if !needs_bus(*operand) || bus.contains(&operand.value()) {
                continue;
            }
            if bus.len() == bus_width {
                *operand = operand.with_value(Operand::from(self.vector(id)).value());
                continue;
            }
            if is_literal(*operand) && !std::mem::take(&mut takes_literal) {
                *operand = operand.with_value(Operand::from(self.scalar_register(id)).value());
            }
            bus.push(operand.value());
        }
    }

    /// `id` outside the AGPRs.
    #[inline]
    fn source(&mut self, id: ExprId) -> Operand {
        match self.value(id) {
            operand if operand.file() == Some(RegisterFile::Accumulator) => self.vector(id).into(),
            operand => operand,
        }
    }

    /// A [source](Self::source) with any negation and magnitude left to the instruction, and what it
    /// is without those.
    fn signed(&mut self, id: ExprId) -> (ExprId, Operand) {
        match self.exprs.get(id) {
            Expr::Apply(Op::Neg, [inner, ..]) => {
                let (id, operand) = self.signed(inner);
                (id, -operand)
            }
            Expr::Apply(Op::Abs, [inner, ..]) => (inner, self.source(inner).abs()),
            _ => (id, self.source(id)),
        }
    }
}

#[inline(never)]
fn takes_signs(opcode: Opcode) -> bool {
    opcode.mnemonic().as_bytes().windows(4).any(|part| part == b"_f32" || part == b"_f64")
}

/// Whether a vector instruction reads `operand` over the constant bus.
fn needs_bus(operand: Operand) -> bool {
    is_literal(operand) || operand.file() == Some(RegisterFile::Scalar)
}
