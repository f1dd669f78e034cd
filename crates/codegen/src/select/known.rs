//! The registers that hold expressions already.

use isa::VirtualRegister;

use crate::expr::ExprId;

/// A way of holding a value. A uniform boolean is 0 or 1 as a scalar, and any boolean can be a mask.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Scalar,
    Vector,
    Mask,
}

/// Most expressions are never computed, so each has only a position among those that were.
pub(super) struct Known {
    positions: Vec<u32>,
    registers: Vec<[Option<VirtualRegister>; 3]>,
    /// What is held, in the order in which it was computed.
    pub(super) held: Vec<Held>,
}

#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) id: ExprId,
    pub(super) form: Form,
    /// How many scopes deep it was computed.
    pub(super) scope: u16,
}

impl Known {
    const NEVER: u32 = u32::MAX;

    /// Positions are added this many at a time.
    const GROWTH: usize = 512;

    /// With room for `count` computed expressions.
    pub(super) fn with_capacity(count: usize) -> Self {
        Self {
            positions: Vec::with_capacity(4 * count),
            registers: Vec::with_capacity(count),
            held: Vec::with_capacity(count),
        }
    }

    /// Drops what is `gone` among all that is held from position `first` on.
    pub(super) fn drop_from(&mut self, first: usize, gone: impl Fn(Held) -> bool) {
        let mut kept = first;
        for at in first..self.held.len() {
            let held = self.held[at];
            if gone(held) {
                self.registers[self.positions[held.id.index()] as usize][held.form as usize] = None;
            } else {
                (self.held[kept], kept) = (held, kept + 1);
            }
        }
        self.held.truncate(kept);
    }

    #[cold]
    fn grow(&mut self, to: ExprId) {
        self.positions.resize(to.index() + Self::GROWTH, Self::NEVER);
    }

    #[inline]
    fn forms(&self, id: ExprId) -> Option<&[Option<VirtualRegister>; 3]> {
        self.registers.get(*self.positions.get(id.index())? as usize)
    }

    #[inline]
    pub(super) fn get(&self, id: ExprId, form: Form) -> Option<VirtualRegister> {
        self.forms(id)?[form as usize]
    }

    /// `id` as a scalar, or else as a vector.
    #[inline]
    pub(super) fn number(&self, id: ExprId) -> Option<VirtualRegister> {
        let &[scalar, vector, _] = self.forms(id)?;
        scalar.or(vector)
    }

    #[inline]
    pub(super) fn set(&mut self, id: ExprId, form: Form, register: Option<VirtualRegister>) {
        if self.positions.len() <= id.index() {
            self.grow(id);
        }
        let position = &mut self.positions[id.index()];
        if *position == Self::NEVER {
            *position = self.registers.len() as u32;
            self.registers.push([None; 3]);
        }
        self.registers[*position as usize][form as usize] = register;
    }
}
