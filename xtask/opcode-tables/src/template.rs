//! A machine format as the ISA manuals draw it: where an opcode's fields may be.
//!
//! Which of them an opcode really has, and all plain modifiers, are learned from LLVM.

pub(crate) use gpu_arch::Codec;

/// Adjacent bits of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bits {
    pub(crate) start: u32,
    pub(crate) width: u32,
}

/// Bits `high` down to `low`, as the manuals write them.
pub(crate) const fn bits(high: u32, low: u32) -> Bits {
    Bits { start: low, width: high - low + 1 }
}

impl Bits {
    pub(crate) fn mask(self) -> u128 {
        ((1 << self.width) - 1) << self.start
    }

    pub(crate) fn get(self, word: u128) -> u32 {
        ((word & self.mask()) >> self.start) as u32
    }

    pub(crate) fn set(self, word: u128, value: u32) -> u128 {
        word & !self.mask() | u128::from(value) << self.start & self.mask()
    }
}

/// Whether a field holds a plain number.
pub(crate) fn is_number(codec: Codec) -> bool {
    matches!(codec, Codec::Unsigned | Codec::Attribute)
}

/// A field that may hold an operand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    /// The `gpu_arch::OperandName`. ALU operands in registers are named by position instead.
    pub(crate) name: &'static str,
    pub(crate) bits: Bits,
    /// The readings to try, in order.
    pub(crate) codecs: &'static [Codec],
    /// Whether opcodes without this operand put modifiers in its bits.
    pub(crate) may_hold_modifiers: bool,
}

/// Which opcodes a template is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Filter {
    With(&'static str),
    Without(&'static str),
}

/// One half of a VOPD or VOPD3 pair, probed beside a fixed partner.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Half {
    /// The `gpu_arch::DualHalf`.
    pub(crate) name: &'static str,
    pub(crate) is_second: bool,
    pub(crate) partner_mask: u128,
}

/// One format, with one setting of the bits that change which operands there are.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    /// The `gpu_arch::OpcodeClass`, unless the mnemonic tells better.
    pub(crate) class: &'static str,
    /// The `gpu_arch::Encoding`.
    pub(crate) encoding: &'static str,
    pub(crate) is_packed: bool,
    pub(crate) bytes: u32,
    /// The word from which probing starts.
    pub(crate) seed: u128,
    /// Bits that some opcodes need set before LLVM decodes them.
    pub(crate) other_seeds: Vec<u128>,
    /// The bits of `seed` that make it this template.
    pub(crate) fixed: u128,
    pub(crate) opcode: Bits,
    pub(crate) slots: Vec<Slot>,
    /// Modifiers that print as words or select the template, with their bits, lowest first.
    pub(crate) modifiers: Vec<(&'static str, Vec<Bits>)>,
    pub(crate) filter: Option<Filter>,
    pub(crate) half: Option<Half>,
}

impl Template {
    /// A format that `tag` in the top `tag_width` bits of the first dword identifies.
    pub(crate) fn new(
        class: &'static str,
        bytes: u32,
        tag: u32,
        tag_width: u32,
        opcode: Bits,
    ) -> Self {
        let template = Self {
            class,
            encoding: "Native",
            is_packed: false,
            bytes,
            seed: 0,
            other_seeds: Vec::new(),
            fixed: 0,
            opcode,
            slots: Vec::new(),
            modifiers: Vec::new(),
            filter: None,
            half: None,
        };
        template.fix(bits(31, 32 - tag_width), tag)
    }

    pub(crate) fn encoding(self, encoding: &'static str, bytes: u32) -> Self {
        Self { encoding, bytes, ..self }
    }

    pub(crate) fn preset(self, bits: Bits, value: u32) -> Self {
        Self { seed: bits.set(self.seed, value), ..self }
    }

    /// Pins some bits, dropping a slot that lay there.
    pub(crate) fn fix(mut self, bits: Bits, value: u32) -> Self {
        self.fixed |= bits.mask();
        self.slots.retain(|slot| slot.bits != bits);
        self.preset(bits, value)
    }

    pub(crate) fn or_with(mut self, seed: u128) -> Self {
        self.other_seeds.push(seed);
        self
    }

    pub(crate) fn slot(mut self, name: &'static str, bits: Bits, codecs: &'static [Codec]) -> Self {
        self.slots.push(Slot { name, bits, codecs, may_hold_modifiers: false });
        self
    }

    /// A slot whose bits hold modifiers in opcodes that lack the operand.
    pub(crate) fn shared_slot(
        mut self,
        name: &'static str,
        bits: Bits,
        codecs: &'static [Codec],
    ) -> Self {
        self.slots.push(Slot { name, bits, codecs, may_hold_modifiers: true });
        self
    }

    pub(crate) fn alu(self, bits: Bits, codecs: &'static [Codec]) -> Self {
        self.slot("", bits, codecs)
    }

    pub(crate) fn modifier(self, name: &'static str, bits: Bits) -> Self {
        self.split_modifier(name, &[bits])
    }

    pub(crate) fn split_modifier(mut self, name: &'static str, runs: &[Bits]) -> Self {
        self.modifiers.push((name, runs.to_vec()));
        self
    }

    /// A modifier that is pinned to `value`.
    pub(crate) fn select(self, name: &'static str, bits: Bits, value: u32) -> Self {
        self.modifier(name, bits).fix(bits, value)
    }

    pub(crate) fn only(self, filter: Filter) -> Self {
        Self { filter: Some(filter), ..self }
    }

    pub(crate) fn admits(&self, mnemonic: &str) -> bool {
        match self.filter {
            Some(Filter::With(part)) => mnemonic.contains(part),
            Some(Filter::Without(part)) => !mnemonic.contains(part),
            None => true,
        }
    }

    pub(crate) fn is_memory(&self) -> bool {
        !matches!(self.class, "Salu" | "ScalarControl" | "Valu")
    }

    /// An image's `dmask`, which templates preset only to find a valid sample.
    pub(crate) fn channel_bits(&self) -> u128 {
        self.modifiers
            .iter()
            .find(|(name, _)| *name == "dmask")
            .map_or(0, |(_, runs)| runs[0].mask())
    }

    pub(crate) fn all_bits(&self) -> u128 {
        u128::MAX >> (128 - 8 * self.bytes)
    }

    /// The bits that belong to the instruction, or to its half of a pair.
    pub(crate) fn own_bits(&self) -> u128 {
        self.all_bits() & !self.half.map_or(0, |half| half.partner_mask)
    }
}
