//! Data that moves between lanes: DPP, `v_permlane`, lane reads and writes, and LDS permutes.

use gpu_arch::{Modifier, OpcodeFlags, OperandName};

use crate::{
    alu::part::Field,
    operands::Operands,
    registers::{Bits, LANES, Registers, lanes_of},
};

/// The lane from which a VALU instruction reads its first source.
#[derive(Clone)]
pub(crate) struct Dpp {
    sources: [Option<u8>; LANES],
    /// The lanes that the row and bank masks let write.
    enabled: u64,
    /// A lane without a source reads zero, instead of keeping its destination.
    zero_fill: bool,
    fetch_inactive: bool,
}

impl Dpp {
    /// The instruction's DPP, if it has any. `None` if its control is unknown.
    pub(crate) fn decode(operands: &Operands) -> Option<Option<Self>> {
        let mut sources = [None; LANES];
        if let Some(selectors) = operands.modifier(Modifier::Dpp8) {
            sources =
                std::array::from_fn(|l| Some(l as u8 & !7 | (selectors >> (l % 8 * 3) & 7) as u8));
        } else if let Some(control) = operands.modifier(Modifier::DppCtrl) {
            for (lane, source) in (0..).zip(&mut sources) {
                *source = dpp_source(control, lane)?.map(|source| source as u8);
            }
        } else {
            return Some(None);
        }
        let mask = |key, bit: usize| operands.modifier(key).unwrap_or(15) >> bit & 1 == 1;
        let enabled = (0..LANES)
            .filter(|lane| {
                mask(Modifier::RowMask, lane / 16) && mask(Modifier::BankMask, lane / 4 % 4)
            })
            .fold(0, |all, lane| all | 1 << lane);
        // The old spelling `bound_ctrl:0` sets the bit too.
        let zero_fill =
            operands.modifier(Modifier::BoundCtrl).or(operands.modifier(Modifier::Dpp8));
        let fetch_inactive = operands.value(Modifier::Fi) != 0;
        Some(Some(Self { sources, enabled, zero_fill: zero_fill.is_some(), fetch_inactive }))
    }

    pub(crate) fn source(&self, lane: usize, exec: u64) -> Option<usize> {
        self.sources[lane]
            .map(usize::from)
            .filter(|from| self.fetch_inactive || exec >> from & 1 == 1)
    }

    /// The lanes that write a result.
    pub(crate) fn written(&self, exec: u64) -> u64 {
        lanes_of(exec & self.enabled)
            .filter(|&lane| self.zero_fill || self.source(lane, exec).is_some())
            .fold(0, |all, lane| all | 1 << lane)
    }
}

/// The lane that `lane` reads under DPP_CTRL `control`, if it is in range.
fn dpp_source(control: u32, lane: u32) -> Option<Option<u32>> {
    let (row, within, by) = (lane & !15, lane & 15, control & 15);
    Some(match control {
        0..=0xFF => Some(lane & !3 | control >> (lane % 4 * 2) & 3),
        0x101..=0x10F => (within + by < 16).then(|| lane + by),
        0x111..=0x11F => (within >= by).then(|| lane - by),
        0x121..=0x12F => Some(row | (within + 16 - by) & 15),
        0x130 => (lane < 63).then(|| lane + 1),
        0x134 => Some((lane + 1) % 64),
        0x138 => lane.checked_sub(1),
        0x13C => Some((lane + 63) % 64),
        0x140 => Some(lane ^ 15),
        0x141 => Some(lane ^ 7),
        0x142 => row.checked_sub(1),
        0x143 => (lane >= 32).then_some(31),
        0x150..0x160 => Some(row | by),
        0x160..0x170 => Some(lane ^ by),
        _ => return None,
    })
}

/// The other lane involved, from a lane's index and its two control operands.
type Partner = fn(u32, u32, u32) -> u32;

/// What a lane receives from one that is switched off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inactive {
    Fetch,
    Zero,
    KeepDestination,
}

pub(crate) enum LaneOp {
    /// `v_readlane`, or without a lane `v_readfirstlane`.
    Read {
        to: usize,
        from: usize,
        lane: Option<Field>,
    },
    Write {
        to: usize,
        from: Field,
        lane: Field,
    },
    /// Each lane reads from its partner.
    Gather {
        to: usize,
        from: usize,
        controls: [Field; 2],
        partner: Partner,
        inactive: Inactive,
    },
    /// `ds_permute`: each lane writes to its partner.
    Scatter {
        to: usize,
        from: usize,
        controls: [Field; 2],
    },
    /// Swaps the lanes of `upper` that have bit `distance` set with those below them in `lower`.
    SwapRows {
        upper: usize,
        lower: usize,
        distance: usize,
    },
}

const ADDRESSED: Partner = |_, address, offset| address.wrapping_add(offset) / 4;

fn selected(lane: u32, low: u32, high: u32) -> u32 {
    lane & !15 | (if lane & 8 == 0 { low } else { high }) >> (lane % 8 * 4) & 15
}

fn swizzled(lane: u32, _: u32, pattern: u32) -> u32 {
    let mask = pattern & 31;
    let within = match pattern {
        0xE000.. => (lane & 31).reverse_bits() >> 27 >> mask.count_ones() | lane & mask,
        0xC000.. => {
            let by = pattern >> 5 & 31;
            lane & mask | (lane + if pattern & 0x400 == 0 { by } else { 32 - by }) & !mask
        }
        0x8000.. => lane & !3 | pattern >> (lane % 4 * 2) & 3,
        _ => (lane & mask | pattern >> 5) ^ pattern >> 10,
    };
    lane & 32 | within & 31
}

impl LaneOp {
    pub(crate) fn decode(operands: &Operands) -> Option<Self> {
        use OperandName::*;
        let (opcode, destination) = (operands.opcode, operands.named(Dst)?);
        if opcode.is(OpcodeFlags::READ_LANE) {
            let lane = operands.named(Src1).and(operands.word(Src1));
            let from = operands.named(Src0)?.vector()?;
            return Some(Self::Read { to: destination.scalar()?, from, lane });
        }
        let to = destination.vector()?;
        if opcode.is(OpcodeFlags::WRITE_LANE) {
            return Some(Self::Write {
                to,
                from: operands.word(Src0)?,
                lane: operands.word(Src1)?,
            });
        }
        let from = [Src0, Data, Address].iter().find_map(|&name| operands.named(name))?.vector()?;
        let by_address =
            [operands.word(Address)?, Field::constant(operands.value(Modifier::Offset).into())];
        let by_sources = [operands.word(Src1)?, operands.word(Src2)?];
        let chosen = match operands.value(Modifier::OpSel) & 3 {
            0 => Inactive::KeepDestination,
            2 => Inactive::Zero,
            _ => Inactive::Fetch,
        };
        let grouped = |partner| (partner, by_sources, Inactive::Fetch);
        let (partner, controls, inactive): (Partner, _, _) = match opcode.mnemonic() {
            "v_permlane16_swap_b32" => {
                return Some(Self::SwapRows { upper: to, lower: from, distance: 16 });
            }
            "v_permlane32_swap_b32" => {
                return Some(Self::SwapRows { upper: to, lower: from, distance: 32 });
            }
            "ds_permute_b32" => return Some(Self::Scatter { to, from, controls: by_address }),
            "ds_bpermute_b32" => (ADDRESSED, by_address, Inactive::Zero),
            "ds_bpermute_fi_b32" => (ADDRESSED, by_address, Inactive::Fetch),
            "ds_swizzle_b32" => (swizzled, [Field::constant(0), by_address[1]], Inactive::Zero),
            "v_permlane16_b32" => (selected, by_sources, chosen),
            "v_permlanex16_b32" => (|l, low, high| selected(l ^ 16, low, high), by_sources, chosen),
            "v_permlane16_var_b32" => (|l, pick, _| l & !15 | pick & 15, by_sources, chosen),
            "v_permlanex16_var_b32" => (|l, pick, _| l & !15 ^ 16 | pick & 15, by_sources, chosen),
            "v_permlane64_b32" => grouped((|l, _, _| l ^ 32) as Partner),
            "v_permlane_bcast_b32" => {
                grouped(|l, pick, size| l - l % size.max(1) + pick % size.max(1))
            }
            "v_permlane_up_b32" => {
                grouped(|l, by, size| if l % size.max(1) < by { l } else { l - by })
            }
            "v_permlane_down_b32" => {
                grouped(|l, by, size| if by < size - l % size.max(1) { l + by } else { l })
            }
            "v_permlane_xor_b32" => grouped(|l, mask, size| {
                if l ^ mask < (l - l % size.max(1)).saturating_add(size) { l ^ mask } else { l }
            }),
            _ => return None,
        };
        Some(Self::Gather { to, from, controls, partner, inactive })
    }

    pub(crate) fn run(&self, registers: &mut Registers) {
        let (exec, lanes) = (registers.exec(), registers.lanes);
        let active = |lane: usize| exec >> lane & 1 == 1;
        let partner_of = |partner: Partner, controls: &[Field; 2], lane: usize| {
            let [a, b] = controls.map(|control| control.read(registers, lane));
            let other = partner(lane as u32, a.value as u32, b.value as u32) as usize % lanes;
            (other, a.undefined | b.undefined != 0)
        };
        match self {
            Self::Read { to, from, lane } => {
                let first = Bits::known(exec.trailing_zeros().into());
                let lane = lane.map_or(first, |lane| lane.read(registers, 0));
                let value = registers.lane(*from, lane.value as usize % lanes, 32);
                registers.set_scalar(*to, 32, spoilt_if(lane.undefined != 0, value));
            }
            Self::Write { to, from, lane } => {
                let (value, lane) = (from.read(registers, 0), lane.read(registers, 0));
                let value = spoilt_if(lane.undefined != 0, value);
                write(registers, *to, 1 << (lane.value as usize % lanes), &[value; LANES]);
            }
            Self::Gather { to, from, controls, partner, inactive } => {
                let (mut values, mut written) = ([Bits::default(); LANES], exec);
                for lane in lanes_of(exec) {
                    let (other, unsure) = partner_of(*partner, controls, lane);
                    if active(other) || *inactive == Inactive::Fetch {
                        values[lane] = spoilt_if(unsure, registers.lane(*from, other, 32));
                    } else if *inactive == Inactive::KeepDestination {
                        written &= !(1 << lane);
                    }
                }
                write(registers, *to, written, &values);
            }
            Self::Scatter { to, from, controls } => {
                let mut values = [Bits::default(); LANES];
                for lane in lanes_of(exec) {
                    let (other, unsure) = partner_of(ADDRESSED, controls, lane);
                    values[other] = spoilt_if(unsure, registers.lane(*from, lane, 32));
                }
                write(registers, *to, exec, &values);
            }
            Self::SwapRows { upper, lower, distance } => {
                let across =
                    |from| std::array::from_fn(|lane| registers.lane(from, lane ^ distance, 32));
                let (to_upper, to_lower) = (across(*lower), across(*upper));
                let high =
                    (0..LANES).filter(|lane| lane & distance != 0).fold(0, |all, l| all | 1 << l);
                write(registers, *upper, exec & high, &to_upper);
                write(registers, *lower, exec & !high, &to_lower);
            }
        }
    }
}

fn spoilt_if(unsure: bool, bits: Bits) -> Bits {
    if unsure { Bits { undefined: u32::MAX.into(), ..bits } } else { bits }
}

fn write(registers: &mut Registers, to: usize, lanes: u64, values: &[Bits; LANES]) {
    let shadow = values.map(|bits| bits.undefined as u32);
    let shadow = (shadow != [0; LANES]).then_some(&shadow);
    registers.set_row(to, lanes, &values.map(|bits| bits.value as u32), shadow);
}
