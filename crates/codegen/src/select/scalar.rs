//! Uniform integers and booleans, on the scalar unit.

use gpu_arch::RegisterFile;
use isa::{Label, Operand, VirtualRegister, operands};

use super::{Form, Selector, is_literal};
use crate::{
    Condition,
    expr::{Expr, ExprId, MachineOp, Op, Type},
};

impl Selector {
    /// Branches to `target` unless the uniform `condition` holds.
    pub(crate) fn branch_unless(&mut self, condition: ExprId, target: Label) {
        match self.exprs.as_int(condition) {
            Some(0) => self.ctx.jump(target),
            Some(_) => {}
            None => {
                self.set_scc(condition);
                self.ctx.branch_if(Condition::NotScc, target);
            }
        }
    }

    /// Branches to `target` unless `condition` holds in some lane.
    pub(crate) fn branch_unless_any(&mut self, condition: ExprId, target: Label) {
        if self.exprs.facts(condition).is_uniform() {
            return self.branch_unless(condition, target);
        }
        let mask = self.mask(condition);
        self.ctx.branch_if(Condition::Zero(mask.into()), target);
    }

    /// Leaves the uniform `condition` in SCC.
    pub(crate) fn set_scc(&mut self, condition: ExprId) {
        let is_held = self.lookup(condition, Form::Scalar).is_some() || self.is_derived(condition);
        match self.exprs.get(condition) {
            Expr::Apply(op, [a, b, _])
                if op.is_comparison() && self.exprs.ty(a) == Type::I32 && !is_held =>
            {
                self.compare(op, a, b);
            }
            // These set SCC themselves.
            Expr::Apply(op @ (Op::And | Op::Or | Op::Xor), operands)
                if !is_held && !self.would_hoist(condition) && !self.is_passed(condition) =>
            {
                let held = self.ctx.register(RegisterFile::Scalar, 1);
                self.compute_scalar(condition, op, operands, held);
                self.remember(condition, Form::Scalar, held);
            }
            _ => {
                let held = self.scalar(condition);
                self.ctx.op("s_cmp_lg_u32", &operands![held, 0]);
            }
        }
    }

    fn compare(&mut self, op: Op, a: ExprId, b: ExprId) {
        let mnemonic = match op {
            Op::Lt => "s_cmp_lt_i32",
            Op::Le => "s_cmp_le_i32",
            Op::Eq => "s_cmp_eq_i32",
            _ => "s_cmp_lg_i32",
        };
        let sources = self.scalar_sources(a, b);
        self.ctx.op(mnemonic, &sources);
    }

    pub(super) fn compute_scalar(
        &mut self,
        id: ExprId,
        op: Op,
        [a, b, c]: [ExprId; 3],
        dst: VirtualRegister,
    ) {
        if self.exprs.ty(id) == Type::I64 {
            return self.compute_scalar_pair(op, [a, b, c], dst);
        }
        let (mnemonic, sources) = match op {
            Op::Select => {
                let sources = self.scalar_sources(b, c);
                self.set_scc(a);
                ("s_cselect_b32", sources)
            }
            _ if op.is_comparison() && self.exprs.ty(a) == Type::I32 => {
                self.compare(op, a, b);
                ("s_cselect_b32", operands![1, 0])
            }
            // Every lane is on, so every bit of the mask is the answer.
            _ if op.is_comparison() => ("s_and_b32", operands![self.mask(id).part(0, 1), 1]),
            Op::Mul => match self.power_of_two(b) {
                Some(shift) => ("s_lshl_b32", operands![self.scalar(a), shift]),
                None => ("s_mul_i32", self.scalar_sources(a, b)),
            },
            _ => {
                let mnemonic = match op {
                    Op::Add => "s_add_i32",
                    Op::Sub => "s_sub_i32",
                    Op::Min => "s_min_i32",
                    Op::Max => "s_max_i32",
                    Op::And => "s_and_b32",
                    Op::Or => "s_or_b32",
                    Op::Xor => "s_xor_b32",
                    Op::Shl => "s_lshl_b32",
                    Op::Shr => "s_ashr_i32",
                    Op::Machine(MachineOp::ShrUnsigned) => "s_lshr_b32",
                    Op::Machine(MachineOp::MulHighUnsigned) => "s_mul_hi_u32",
                    _ => return self.cannot(&format!("a scalar {op:?}")),
                };
                (mnemonic, self.scalar_sources(a, b))
            }
        };
        self.ctx.op(mnemonic, &operands![dst, sources[0], sources[1]]);
    }

    fn compute_scalar_pair(&mut self, op: Op, [a, b, c]: [ExprId; 3], dst: VirtualRegister) {
        let [low, high] = [dst.part(0, 1), dst.part(1, 1)];
        match (op, self.power_of_two(b)) {
            (Op::Add | Op::Sub, _) => {
                let ([a0, a1], [b0, b1]) = (self.halves(a), self.halves(b));
                let (lows, highs) = (self.scalar_sources(a0, b0), self.scalar_sources(a1, b1));
                let [first, second] = if op == Op::Add {
                    ["s_add_u32", "s_addc_u32"]
                } else {
                    ["s_sub_u32", "s_subb_u32"]
                };
                self.ctx.op(first, &operands![low, lows[0], lows[1]]);
                self.ctx.op(second, &operands![high, highs[0], highs[1]]);
            }
            (Op::Mul, Some(shift)) => {
                let a = self.scalar(a);
                self.ctx.op("s_lshl_b64", &operands![dst, a, shift]);
            }
            (Op::Shr, _) => {
                let (a, [count, _]) = (self.scalar(a), self.halves(b));
                let count = self.scalar(count);
                self.ctx.op("s_ashr_i64", &operands![dst, a, count]);
            }
            (Op::Select, _) => {
                let sources = [self.scalar(b), self.scalar(c)];
                self.set_scc(a);
                self.ctx.op("s_cselect_b64", &operands![dst, sources[0], sources[1]]);
            }
            (Op::Machine(MachineOp::Join(_)), _) => self.write_all(&[a, b], dst),
            _ => self.cannot(&format!("a scalar {op:?} of i64")),
        }
    }

    /// Two sources, of which at most one is a literal.
    fn scalar_sources(&mut self, a: ExprId, b: ExprId) -> [Operand; 2] {
        let (first, second) = (self.scalar(a), self.scalar(b));
        if is_literal(first) && is_literal(second) {
            return [self.scalar_register(a).into(), second];
        }
        [first, second]
    }

    pub(super) fn power_of_two(&self, id: ExprId) -> Option<u32> {
        self.exprs.as_int(id).filter(|&value| value > 0 && value.count_ones() == 1).map(i64::ilog2)
    }

    pub(super) fn compute_mask(&mut self, id: ExprId) -> VirtualRegister {
        let is_wide = self.ctx.wave_size() == 64;
        let dst = self.ctx.register(RegisterFile::Scalar, if is_wide { 2 } else { 1 });
        let sized = |narrow, wide| if is_wide { wide } else { narrow };
        let is_uniform = self.exprs.facts(id).is_uniform();
        match self.exprs.get(id) {
            Expr::Int(value) => self.ctx.copy(dst, -value),
            Expr::Apply(op, [a, b, _])
                if op.is_comparison() && (!is_uniform || self.exprs.ty(a).is_float()) =>
            {
                self.compare_lanes(op, a, b, dst);
            }
            Expr::Apply(op @ (Op::And | Op::Or | Op::Xor), [a, b, _]) if !is_uniform => {
                let mnemonic = match op {
                    Op::And => sized("s_and_b32", "s_and_b64"),
                    Op::Or => sized("s_or_b32", "s_or_b64"),
                    _ => sized("s_xor_b32", "s_xor_b64"),
                };
                let sources = operands![dst, self.mask(a), self.mask(b)];
                self.ctx.op(mnemonic, &sources);
            }
            Expr::Apply(Op::Select, [condition, then, otherwise]) if !is_uniform => {
                let unless = self.exprs.not(condition);
                let then = self.exprs.binary(Op::And, condition, then);
                let otherwise = self.exprs.binary(Op::And, unless, otherwise);
                let either = self.exprs.binary(Op::Or, then, otherwise);
                return self.mask(either);
            }
            _ => {
                self.set_scc(id);
                self.ctx.op(sized("s_cselect_b32", "s_cselect_b64"), &operands![dst, -1, 0]);
            }
        }
        dst
    }
}
