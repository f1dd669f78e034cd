//! The registers that hold expressions already.

use isa::VirtualRegister;

use crate::expr::ExprId;

/// A way of holding a value. A uniform boolean is 0 or 1 as a scalar, and any boolean can be a mask.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Scalar,
    Vector,
    Mask,
}

/// Most expressions are never computed, so each has only a position among those that were.
#[derive(Default)]
pub(super) struct Known {
    positions: Vec<u32>,
    registers: Vec<[Option<VirtualRegister>; 3]>,
}

impl Known {
    const NEVER: u32 = u32::MAX;

    pub(super) fn get(&self, id: ExprId, form: Form) -> Option<VirtualRegister> {
        self.registers.get(*self.positions.get(id.index())? as usize)?[form as usize]
    }

    pub(super) fn set(&mut self, id: ExprId, form: Form, register: Option<VirtualRegister>) {
        if self.positions.len() <= id.index() {
            self.positions.resize(id.index() + 1, Self::NEVER);
        }
        let position = &mut self.positions[id.index()];
        if *position == Self::NEVER {
            *position = self.registers.len() as u32;
            self.registers.push([None; 3]);
        }
        self.registers[*position as usize][form as usize] = register;
    }
}
