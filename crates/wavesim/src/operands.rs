//! An instruction's operands, placed in the simulator's registers.

use gpu_arch::{
    ImplicitRegisters, Modifier, NumberFormat, Opcode, OpcodeClass, OpcodeFlags, OperandInfo,
    OperandName, Processor, Role, Target, ValueType,
};
use isa::{Half, Instruction, Operand, Register, RegisterKind, Value};
use smallvec::SmallVec;

use crate::{
    alu::{
        number::Type,
        part::{Field, Input, Place},
    },
    registers::{SCALARS, TTMP},
};

/// Flat addresses from here reach LDS.
pub(crate) const SHARED_APERTURE: u64 = 1 << 48;
/// Flat addresses from here reach scratch memory.
pub(crate) const PRIVATE_APERTURE: u64 = 1 << 59;

/// Where AGPRs start when no VGPR is one of them: after all that can be named.
pub(crate) const SEPARATE_AGPRS: usize = 256;

/// One printed operand.
#[derive(Clone, Copy)]
pub(crate) struct Located {
    pub operand: Operand,
    pub info: &'static OperandInfo,
    /// Its registers, with the VGPR bank applied.
    pub register: Option<Register>,
    place: Option<Place>,
}

/// Where a register lies, unless the simulator has no such register.
pub(crate) fn place_of(register: Register, first_agpr: usize) -> Option<Place> {
    let (base, end) = (register.base() as usize, register.indices().end as usize);
    match register.kind() {
        RegisterKind::Vector if end <= 1024 => Some(Place::Vector(base)),
        RegisterKind::Accumulator if end <= 256 => Some(Place::Vector(first_agpr + base)),
        RegisterKind::Scalar if end <= TTMP => Some(Place::Scalar(base)),
        RegisterKind::Trap if end <= 16 => Some(Place::Scalar(TTMP + base)),
        RegisterKind::Special if end <= SCALARS => Some(Place::Scalar(base)),
        _ => None,
    }
}

impl Located {
    /// The first of its vector registers.
    pub(crate) fn vector(&self) -> Option<usize> {
        if let Place::Vector(index) = self.place? { Some(index) } else { None }
    }

    /// The first of its scalar registers, unless it is `null`.
    pub(crate) fn scalar(&self) -> Option<usize> {
        self.register.filter(|register| *register != Register::NULL)?;
        if let Place::Scalar(index) = self.place? { Some(index) } else { None }
    }

    pub(crate) fn dwords(&self) -> u32 {
        self.register.map_or(0, Register::count)
    }
}

/// One instruction, or one half of a VOPD pair, ready to be decoded.
pub(crate) struct Operands<'a> {
    pub instruction: &'a Instruction,
    pub opcode: Opcode,
    pub target: Target,
    pub all: SmallVec<[Located; 6]>,
}

impl<'a> Operands<'a> {
    /// `banks` is the low byte of the last `s_set_vgpr_msb`.
    pub(crate) fn new(
        instruction: &'a Instruction,
        target: Target,
        banks: u8,
        first_agpr: usize,
    ) -> Option<Self> {
        let opcode = instruction.opcode()?;
        let locate = |(operand, info): (Operand, &'static OperandInfo)| {
            let register = operand.register().map(|register| {
                if register.kind() != RegisterKind::Vector {
                    return register;
                }
                let bank = bank_field(opcode, info).map_or(0, |field| banks >> (2 * field) & 3);
                Register::vgpr(register.base() % 256 + 256 * u32::from(bank), register.count())
            });
            Located {
                operand,
                info,
                register,
                place: register.and_then(|register| place_of(register, first_agpr)),
            }
        };
        let all = instruction.described_operands().map(locate).collect();
        Some(Self { instruction, opcode, target, all })
    }

    pub(crate) fn processor(&self) -> Processor {
        self.target.processor()
    }

    pub(crate) fn named(&self, name: OperandName) -> Option<Located> {
        self.all.iter().find(|located| located.info.name == name).copied()
    }

    /// The operands that are only read, in printed order.
    pub(crate) fn sources(&self) -> SmallVec<[Located; 4]> {
        self.all.iter().filter(|located| located.info.role == Role::Src).copied().collect()
    }

    /// The registers that it `writes`, or else reads, without naming them.
    pub(crate) fn implicit(&self, writes: bool) -> impl Iterator<Item = Register> + use<> {
        let mut set =
            if writes { self.opcode.implicit_writes() } else { self.opcode.implicit_reads() };
        if !writes && self.value(Modifier::Lds) != 0 {
            set = set | ImplicitRegisters::M0;
        }
        let registers = [
            (ImplicitRegisters::VCC, Register::VCC),
            (ImplicitRegisters::EXEC, Register::EXEC),
            (ImplicitRegisters::M0, Register::M0),
            (ImplicitRegisters::SCC, Register::SCC),
        ];
        registers.into_iter().filter(move |(member, _)| set.contains(*member)).map(|pair| pair.1)
    }

    /// The number held in the instruction word.
    pub(crate) fn immediate(&self) -> Option<u32> {
        Some(self.named(OperandName::Immediate)?.operand.int()? as u32)
    }

    pub(crate) fn modifier(&self, key: Modifier) -> Option<u32> {
        self.instruction.modifier(key).map(|value| value as u32)
    }

    /// A modifier's value, or zero.
    pub(crate) fn value(&self, key: Modifier) -> u32 {
        self.modifier(key).unwrap_or(0)
    }

    /// One entry of a modifier that is a list.
    pub(crate) fn bit(&self, key: Modifier, entry: usize) -> bool {
        self.value(key) >> entry & 1 == 1
    }

    /// The whole of an operand that holds values of type `ty`, or the half that it names.
    pub(crate) fn field(&self, located: &Located, ty: Type) -> Option<Field> {
        let Some(register) = located.register else {
            let is_wide = located.info.dwords > 1 || located.info.value_type == ValueType::F64;
            let bits = if is_wide { 64 } else { 32 };
            return Some(Field::new(Place::Constant(self.constant(located, ty)?), bits));
        };
        let place = match register {
            Register::NULL if located.info.role == Role::Src => Place::Constant(0),
            Register::SHARED_BASE => Place::Constant(SHARED_APERTURE),
            Register::SHARED_LIMIT => Place::Constant(SHARED_APERTURE | 0xFFFF_FFFF),
            Register::PRIVATE_BASE | Register::FLAT_SCRATCH_BASE_LO => {
                Place::Constant(PRIVATE_APERTURE)
            }
            Register::PRIVATE_LIMIT => Place::Constant(PRIVATE_APERTURE | 0xFFFF_FFFF),
            Register::FLAT_SCRATCH_BASE_HI => Place::Constant(PRIVATE_APERTURE >> 32),
            _ if register.is_read_only() && register != Register::SCC => return None,
            _ => located.place?,
        };
        let dwords = match place {
            Place::Constant(_) => located.info.dwords.into(),
            _ => register.count(),
        };
        Some(match located.operand.half() {
            Some(half) => Field { place, shift: if half == Half::High { 16 } else { 0 }, bits: 16 },
            None => Field::new(place, 32 * dwords),
        })
    }

    /// A plain 32-bit operand. One that is absent or `off` reads as zero.
    pub(crate) fn word(&self, name: OperandName) -> Option<Field> {
        match self.named(name).filter(|located| located.operand != Operand::OFF) {
            Some(located) => Some(self.field(&located, Type::U32)?.element(0, 32)),
            None => Some(Field::constant(0)),
        }
    }

    /// An operand with one bit per lane.
    pub(crate) fn lane_bit(&self, located: &Located) -> Option<Field> {
        Some(match self.field(located, Type::U32)?.place {
            Place::Scalar(index) => Field::new(Place::LaneBit(index), 1),
            place @ Place::Constant(0 | u64::MAX) => Field::new(place, 1),
            _ => return None,
        })
    }

    /// `field` of an operand, with the operand's input modifiers.
    pub(crate) fn input(located: &Located, field: Field, ty: Type) -> Input {
        let operand = located.operand;
        Input { field, ty, sext: operand.is_sext(), abs: operand.is_abs(), neg: operand.is_neg() }
    }

    fn constant(&self, located: &Located, ty: Type) -> Option<u64> {
        use ValueType::*;
        let value_type = located.info.value_type;
        Some(match located.operand.value() {
            Value::Float(value) => match (ty, value_type) {
                (Type::Float(format), _) if format.bits() >= 16 => format,
                (_, F16 | PackedF16) => NumberFormat::F16,
                (_, Bf16 | PackedBf16) => NumberFormat::BF16,
                (_, F64 | I64) => NumberFormat::F64,
                _ => NumberFormat::F32,
            }
            .encode(value),
            Value::Int(value) => {
                let inline = (-16..=64).contains(&value) && !located.operand.is_literal();
                let literal64 = self.processor().operand_rules().wide_literals && value < 0;
                let word = i64::from(i32::MIN)..=u32::MAX.into();
                match value_type {
                    _ if inline || literal64 || !word.contains(&value) => value as u64,
                    _ if value_type == F64 || ty == Type::Float(NumberFormat::F64) => {
                        (value as u64) << 32
                    }
                    I64 if ty == Type::Signed(64) => value as i32 as u64,
                    _ => (value as u32).into(),
                }
            }
            _ => return None,
        })
    }
}

/// Which pair of `s_set_vgpr_msb`'s bits extends an operand: sources 0 to 2, then the destination.
fn bank_field(opcode: Opcode, info: &OperandInfo) -> Option<u8> {
    use OperandName::*;
    Some(match info.name {
        Data if opcode.class() == OpcodeClass::Buffer || opcode.is(OpcodeFlags::TO_LDS) => 3,
        Dst => 3,
        Src0 | Address => 0,
        Src1 | Data => 1,
        Src2 | Data1 => 2,
        _ => return None,
    })
}
