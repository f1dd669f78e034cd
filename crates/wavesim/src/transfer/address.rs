//! Each lane's address, and how much of its access is in range.

use gpu_arch::{BufferBounds, Modifier, OpcodeClass, OperandName, Processor};

use crate::{
    Soffset,
    alu::{
        number::Type,
        part::{Field, Place},
    },
    operands::{Operands, PRIVATE_APERTURE, SHARED_APERTURE},
    registers::{LANES, M0, Registers, lanes_of},
};

/// Whether an LDS address is one with which compilers switch a lane off: far from any LDS, and far
/// from what a small negative offset gives.
pub(super) fn masks_lane(address: u64) -> bool {
    (1 << 30..3 << 30).contains(&address)
}

pub(super) enum Addressing {
    Buffer {
        descriptor: usize,
        soffset: Field,
        index: Option<Field>,
        offset: Field,
    },
    /// `base + offset * scale`. Scalar loads and, with `private`, scratch accesses are of this form too.
    Global {
        base: Field,
        offset: Field,
        signed: bool,
        scale: u64,
        flat: bool,
        private: bool,
    },
    /// `base + offset * scale`.
    Lds {
        base: Field,
        offset: Field,
        scale: u64,
    },
}

/// Where one instruction's lanes go. LDS and scratch addresses lie in their flat apertures.
pub(super) struct Addresses {
    pub of_lane: [u64; LANES],
    /// The leading bytes of each lane's access that are in range.
    pub in_range: [u8; LANES],
    /// Some active lane's address depends on undefined bits.
    pub undefined: bool,
}

impl Addressing {
    pub(super) fn decode(operands: &Operands, bytes: usize) -> Option<Self> {
        use OperandName::{Address, Base, Offset};
        let (class, mnemonic) = (operands.opcode.class(), operands.opcode.mnemonic());
        let registers = |name| {
            let located = operands.named(name).filter(|located| located.register.is_some());
            located.and_then(|located| operands.field(&located, Type::U32))
        };
        let lane = mnemonic.contains("addtid").then_some(Field::new(Place::LaneIndex, 32));
        let scale = match lane {
            Some(_) => 4,
            None if operands.value(Modifier::ScaleOffset) != 0 => bytes as u64,
            None => 1,
        };
        let zero = Field::constant(0);
        if class == OpcodeClass::Buffer || mnemonic.starts_with("s_buffer") {
            let descriptor = operands.named(Base).filter(|base| base.dwords() == 4)?.scalar()?;
            let indexed = operands.value(Modifier::Idxen) != 0;
            let part = |index: u32| {
                Some(registers(Address).filter(|field| field.bits > 32 * index)?.element(index, 32))
            };
            let index = if indexed { Some(part(0)?) } else { None };
            return Some(match operands.value(Modifier::Offen) {
                _ if class == OpcodeClass::Smem => Self::Buffer {
                    descriptor,
                    soffset: zero,
                    index,
                    offset: operands.word(Offset)?,
                },
                0 => Self::Buffer {
                    descriptor,
                    soffset: operands.word(Offset)?,
                    index,
                    offset: zero,
                },
                _ => Self::Buffer {
                    descriptor,
                    soffset: operands.word(Offset)?,
                    index,
                    offset: part(indexed.into())?,
                },
            });
        }
        if class == OpcodeClass::Lds {
            let base = if lane.is_some() { Field::new(Place::Scalar(M0), 16) } else { zero };
            return Some(Self::Lds { base, offset: lane.or(registers(Address))?, scale });
        }
        let base = registers(Base).filter(|base| base.place != Place::Constant(0));
        let (base, offset, signed) = match (class, base) {
            (OpcodeClass::Smem, _) => (base?, operands.word(Offset)?, registers(Offset).is_none()),
            (OpcodeClass::Scratch, _) => (base.unwrap_or(zero), operands.word(Address)?, true),
            (_, Some(base)) => (
                base,
                lane.or(operands.word(Address))?,
                operands.processor().operand_rules().signed_global_offsets,
            ),
            (_, None) => (registers(Address)?, zero, false),
        };
        let (flat, private) = (class == OpcodeClass::Flat, class == OpcodeClass::Scratch);
        (base.bits <= 64).then_some(Self::Global { base, offset, signed, scale, flat, private })
    }

    /// The registers and constants that its addresses are made from.
    pub(super) fn fields(&self) -> [Field; 4] {
        let none = Field::constant(0);
        match *self {
            Self::Buffer { descriptor, soffset, index, offset } => {
                [Field::new(Place::Scalar(descriptor), 128), soffset, index.unwrap_or(none), offset]
            }
            Self::Global { base, offset, .. } | Self::Lds { base, offset, .. } => {
                [base, offset, none, none]
            }
        }
    }

    /// The addresses of `lanes`, which each access `bytes` bytes at `immediate` past their address.
    pub(super) fn resolve(
        &self,
        registers: &Registers,
        lanes: u64,
        (immediate, bytes): (i64, usize),
        (processor, soffset_reading): (Processor, Soffset),
    ) -> Addresses {
        let (mut of_lane, mut in_range) = ([0; LANES], [bytes as u8; LANES]);
        let mut undefined = false;
        let mut read = |field: Field| {
            let (values, spoilt) = field.read_lanes(registers, lanes);
            undefined |= spoilt;
            values
        };
        let within = |aperture, address: u64| aperture | u64::from(address as u32);
        match *self {
            Self::Lds { base, offset, scale } => {
                let base = read(base)[0].wrapping_add_signed(immediate);
                for (lane, offset) in read(offset).into_iter().enumerate() {
                    of_lane[lane] = within(SHARED_APERTURE, base.wrapping_add(offset * scale));
                    if processor.operand_rules().lds_address_masks_lanes && masks_lane(offset) {
                        in_range[lane] = 0;
                    }
                }
            }
            Self::Global { base, offset, signed, scale, private, .. } => {
                let (bases, offsets) = (read(base), read(offset));
                for lane in lanes_of(lanes) {
                    let offset = if signed { offsets[lane] as i32 as u64 } else { offsets[lane] };
                    let address = bases[lane]
                        .wrapping_add(offset.wrapping_mul(scale))
                        .wrapping_add_signed(immediate);
                    of_lane[lane] =
                        if private { within(PRIVATE_APERTURE, address) } else { address };
                }
            }
            Self::Buffer { descriptor, soffset, index, offset } => {
                let [low, high] =
                    [0, 2].map(|at| read(Field::new(Place::Scalar(descriptor + at), 64))[0]);
                let buffer = Descriptor::new(
                    u128::from(high) << 64 | u128::from(low),
                    processor,
                    index.is_some(),
                );
                let (soffset, offsets) = (read(soffset)[0], read(offset));
                let indices = read(index.unwrap_or(Field::constant(0)));
                let counted = processor.buffer_descriptor().soffset_is_checked
                    || soffset_reading == Soffset::Checked;
                for lane in lanes_of(lanes) {
                    let offset = u64::from((offsets[lane] as u32).wrapping_add(immediate as u32));
                    if buffer.private {
                        // The scalar offset is the wave's, which interleaves its lanes.
                        let frame = (buffer.base + soffset) / registers.lanes as u64;
                        of_lane[lane] = within(PRIVATE_APERTURE, frame + offset);
                        continue;
                    }
                    of_lane[lane] = buffer.base + soffset + offset + indices[lane] * buffer.stride;
                    let room =
                        buffer.room(indices[lane], offset + if counted { soffset } else { 0 });
                    // Each dword is checked by itself, and one that straddles the limit is lost.
                    in_range[lane] =
                        if room >= bytes as u64 { bytes as u8 } else { room as u8 & !3 };
                }
            }
        }
        Addresses { of_lane, in_range, undefined }
    }
}

struct Descriptor {
    base: u64,
    stride: u64,
    records: u64,
    bounds: BufferBounds,
    private: bool,
}

impl Descriptor {
    fn new(words: u128, processor: Processor, indexed: bool) -> Self {
        let format = processor.buffer_descriptor();
        let unbound = format.format.bits != 0 && format.format.get(words) == 0;
        let records = if unbound { 0 } else { format.num_records.get(words) };
        Self {
            base: format.base.get(words),
            stride: format.stride.get(words),
            records,
            bounds: format.bounds(words, indexed),
            private: format.add_lane.get(words) != 0,
        }
    }

    /// The bytes in range from `offset` of record `index` on.
    #[inline]
    fn room(&self, index: u64, offset: u64) -> u64 {
        match self.bounds {
            BufferBounds::Bytes => self.records.saturating_sub(offset),
            BufferBounds::Total => self.records.saturating_sub(index * self.stride + offset),
            BufferBounds::Index if index < self.records => u64::MAX,
            BufferBounds::IndexAndStride if index < self.records => {
                self.stride.saturating_sub(offset)
            }
            BufferBounds::Unchecked if self.records != 0 => u64::MAX,
            _ => 0,
        }
    }
}
