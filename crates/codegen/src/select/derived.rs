//! Expressions of the arguments alone, which the host computes at launch.

use isa::{ArgType, VirtualRegister};
use rustc_hash::FxHashSet;

use super::Selector;
use crate::expr::{Expr, ExprId, MachineOp, Op, Overflow, Type, Variance, derived_name};

/// The host computes an expression of at least this many operations.
const LAUNCH_THRESHOLD: u16 = 3;
/// Each value that the host computes takes an SGPR from the kernel's entry, so there is a limit.
const MAX_DERIVED: usize = 20;
/// An operand of this many operations gets a name, since others are likely to share it.
const WORTH_NAMING: u16 = 4;

/// The values that the host computes, in order.
#[derive(Default)]
pub(super) struct Derived {
    exprs: Vec<ExprId>,
    arguments: Vec<Argument>,
    /// How many of them the kernel reads.
    passed: usize,
    /// The long parts that have been written out within them.
    spelt_out: FxHashSet<ExprId>,
}

struct Argument {
    name: String,
    ty: ArgType,
    is_passed: bool,
}

impl Selector {
    /// Whether the host computes `id`. It must where the kernel has no instructions for it.
    pub(super) fn is_derived(&self, id: ExprId) -> bool {
        let (facts, Expr::Apply(op, [first, ..])) = (self.exprs.facts(id), self.exprs.get(id))
        else {
            return false;
        };
        let is_needed = match op {
            Op::Machine(_) => true,
            Op::Add | Op::Sub | Op::Mul | Op::Shr | Op::Convert | Op::Select => false,
            _ => self.exprs.ty(first) == Type::I64 || self.exprs.ty(first).is_float(),
        };
        let is_worthwhile =
            op == Op::Div || facts.size >= LAUNCH_THRESHOLD && facts.ty != Type::I64;
        facts.variance == Variance::Launch
            && (is_needed || is_worthwhile && self.derived.passed < MAX_DERIVED)
    }

    /// The argument in which the host passes `id`, which it knows, if it is to compute that.
    pub(super) fn derived_at_launch(&mut self, id: ExprId) -> Option<VirtualRegister> {
        if !self.is_passed(id) {
            self.is_derived(id).then_some(())?;
            for &operand in self.exprs.get(id).operands() {
                let facts = self.exprs.facts(operand);
                if facts.ty == Type::I32 && facts.size >= WORTH_NAMING {
                    self.derive(operand);
                }
            }
        }
        let position = self.derive(id)?;
        let argument = &mut self.derived.arguments[position];
        self.derived.passed += usize::from(!std::mem::replace(&mut argument.is_passed, true));
        Some(self.ctx.argument(&argument.name, argument.ty))
    }

    /// Whether the kernel has an argument for `id` already.
    pub(super) fn is_passed(&self, id: ExprId) -> bool {
        self.position_of(id).is_some_and(|at| self.derived.arguments[at].is_passed)
    }

    fn position_of(&self, id: ExprId) -> Option<usize> {
        self.derived.exprs.iter().position(|&known| known == id)
    }

    /// Names each long part of `id` that would otherwise be written out for a second time.
    fn name_repeats(&mut self, id: ExprId) {
        for &part in self.exprs.get(id).operands() {
            let facts = *self.exprs.facts(part);
            if facts.size < WORTH_NAMING || self.position_of(part).is_some() {
                continue;
            }
            let is_repeat = !self.derived.spelt_out.insert(part);
            match is_repeat && facts.ty == Type::I32 {
                true => _ = self.name(part),
                false => self.name_repeats(part),
            }
        }
    }

    /// Has the host compute `id` if it can, and gives its position among such values.
    fn derive(&mut self, id: ExprId) -> Option<usize> {
        if let known @ Some(_) = self.position_of(id) {
            return known;
        }
        self.exprs.has_launch_form(id).then_some(())?;
        self.name_repeats(id);
        self.name(id)
    }

    /// Adds `id` to what the host computes, and gives its position.
    fn name(&mut self, id: ExprId) -> Option<usize> {
        let earlier = &self.derived.exprs;
        let value = self.exprs.at_launch_after(id, &self.parameters, earlier, Overflow::Wraps)?;
        let ty = match (self.exprs.ty(id), self.exprs.get(id)) {
            (Type::I64, _) => ArgType::I64,
            (_, Expr::Apply(Op::Machine(MachineOp::DivisionMultiplier), _)) => ArgType::U32,
            _ => ArgType::I32,
        };
        let position = earlier.len();
        let name = self.ctx.derive(derived_name(position), ty, value);
        self.derived.exprs.push(id);
        self.derived.arguments.push(Argument { name, ty, is_passed: false });
        Some(position)
    }
}
