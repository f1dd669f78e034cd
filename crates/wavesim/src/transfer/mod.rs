//! Loads, stores and atomics: what each instruction moves, and between where.

pub(crate) mod address;
mod atomic;
mod run;
mod spaces;
mod stale;
mod tensor;
mod whole;

use std::ops::Range;

use gpu_arch::{Modifier, OpcodeClass, OpcodeFlags, OperandName, Role};

pub(crate) use self::tensor::TensorMove;
use self::{address::Addressing, atomic::Atomic};
use crate::{
    checks::{global::Scope, lds::Path},
    operands::Operands,
    registers::{LANES, SCALARS},
};

/// Where in a register a value of under 32 bits goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Placement {
    Whole,
    /// The half at this bit, keeping the other.
    Half(u32),
    /// The half at this bit, clearing the other, as error-correcting register files do.
    HalfAlone(u32),
}

/// For each lane and element of a transposing read, the lane and element that it comes from.
struct Transpose {
    bits: u32,
    sources: Vec<[(u8, u8); LANES]>,
    /// It runs in every lane, and at any address, as gfx1250's LDS forms do.
    ignores_exec: bool,
}

/// The LDS side of a move between memory and LDS.
#[derive(Clone, Copy)]
enum LdsSide {
    /// From M0, with lanes this many bytes apart.
    Consecutive(u32),
    /// At the addresses in this vector register.
    Addressed(usize),
}

/// One or two runs of vector registers, as first register and count, whose dwords follow one another.
type Sources = [(usize, usize); 2];

enum Motion {
    Load {
        to: usize,
        dwords: usize,
        placement: Placement,
        transpose: Option<Box<Transpose>>,
    },
    ScalarLoad {
        to: usize,
        dwords: usize,
    },
    ScalarStore {
        from: usize,
        dwords: usize,
    },
    /// Its operands are `dwords` registers from `data`, the first of which may get the old value.
    ScalarAtomic {
        operation: Atomic,
        data: usize,
        dwords: usize,
        returns: bool,
    },
    Store {
        from: Sources,
        shift: u32,
    },
    Atomic {
        operation: Atomic,
        data: Sources,
        to: Option<usize>,
    },
    ToLds(LdsSide),
    FromLds(LdsSide),
}

pub(crate) struct Transfer {
    addressing: Addressing,
    /// The immediate offset of each access. Only the two-address LDS instructions make a second.
    offsets: (i64, Option<i64>),
    /// Bytes for each lane and access.
    bytes: usize,
    signed: bool,
    motion: Motion,
    scope: Scope,
}

/// The bytes that a mnemonic moves for each lane, and whether they are sign-extended.
fn width(mnemonic: &str) -> Option<(usize, bool)> {
    mnemonic.split('_').find_map(|word| {
        let bytes = match word {
            "byte" | "ubyte" | "sbyte" => 1,
            "short" | "ushort" | "sshort" => 2,
            "dword" => 4,
            _ => match word.strip_prefix("dwordx") {
                Some(dwords) => 4 * dwords.parse::<usize>().ok()?,
                None => word.strip_prefix(['b', 'u', 'i'])?.parse::<usize>().ok()? / 8,
            },
        };
        Some((bytes, word.starts_with('i') || matches!(word, "sbyte" | "sshort")))
    })
}

/// How far an access or a cache operation reaches.
pub(crate) fn scope(operands: &Operands) -> Scope {
    if reaches_device(operands) {
        Scope::Device
    } else if operands.value(Modifier::Sc0) != 0 || operands.value(Modifier::Scope) != 0 {
        Scope::Workgroup
    } else {
        Scope::Unit
    }
}

fn reaches_device(operands: &Operands) -> bool {
    let (opcode, processor) = (operands.opcode, operands.processor());
    let policies = processor.cache_policies();
    let (scope, device) = policies.device_scope;
    let controls_take_scope = processor.fences().invalidate[0].scope.is_some();
    operands.value(scope) >= device
        || opcode.is(OpcodeFlags::STORE) && policies.stores_reach_device
        || opcode.is(OpcodeFlags::ATOMIC) && policies.atomics_reach_device
        || opcode.is(OpcodeFlags::CACHE_CONTROL) && !controls_take_scope
        || opcode.class() == OpcodeClass::Smem && operands.value(Modifier::Glc) != 0
}

impl Transfer {
    pub(crate) fn decode(operands: &Operands) -> Option<Self> {
        let (opcode, mnemonic) = (operands.opcode, operands.opcode.mnemonic());
        let unusual = ["format", "block", "monitor", "cluster", "src2", "barrier"];
        if [Modifier::Gds, Modifier::Tfe].iter().any(|&key| operands.value(key) != 0)
            || unusual.iter().any(|word| mnemonic.contains(word))
        {
            return None;
        }
        let atomic = if opcode.is(OpcodeFlags::ATOMIC) {
            Some(Atomic::named(mnemonic, opcode.processor())?)
        } else {
            None
        };
        let (bytes, signed) =
            atomic.map(|atomic| (atomic.bytes, false)).or_else(|| width(mnemonic))?;
        let signed_value = |key| i64::from(operands.value(key) as i32);
        let offsets = if opcode.is(OpcodeFlags::TWO_ADDRESSES) {
            let unit = bytes as i64
                * if mnemonic.contains("st64") || mnemonic.contains("stride64") { 64 } else { 1 };
            (signed_value(Modifier::Offset0) * unit, Some(signed_value(Modifier::Offset1) * unit))
        } else {
            (signed_value(Modifier::Offset), None)
        };
        let motion =
            Motion::decode(operands, atomic, bytes * (1 + usize::from(offsets.1.is_some())))?;
        let addressing = Addressing::decode(operands, bytes)?;
        Some(Self { addressing, offsets, bytes, signed, motion, scope: scope(operands) })
    }

    /// Whether it can observe what another workgroup has released.
    pub(crate) fn observes(&self) -> bool {
        let returns = matches!(
            self.motion,
            Motion::Load { .. }
                | Motion::ScalarLoad { .. }
                | Motion::Atomic { to: Some(_), .. }
                | Motion::ScalarAtomic { returns: true, .. }
        );
        returns && self.scope == Scope::Device && !self.is_lds()
    }

    fn transpose(&self) -> Option<&Transpose> {
        if let Motion::Load { transpose, .. } = &self.motion { transpose.as_deref() } else { None }
    }

    /// Whether its result is undefined when some lanes are off.
    pub(crate) fn needs_full_exec(&self) -> bool {
        self.transpose().is_some_and(|transpose| !transpose.ignores_exec)
    }

    /// What its addresses must be multiples of. Other accesses may lie anywhere.
    fn alignment(&self) -> u64 {
        let natural = self.atomic_result().is_some() || self.is_lds() && self.needs_full_exec();
        if natural { self.bytes.next_power_of_two() as u64 } else { 1 }
    }

    fn is_lds(&self) -> bool {
        matches!(self.addressing, Addressing::Lds { .. })
    }

    fn is_scalar(&self) -> bool {
        matches!(
            self.motion,
            Motion::ScalarLoad { .. } | Motion::ScalarStore { .. } | Motion::ScalarAtomic { .. }
        )
    }

    /// For an atomic, the slots of the registers that it returns to.
    pub(crate) fn atomic_result(&self) -> Option<Range<usize>> {
        let first = match self.motion {
            Motion::Atomic { to, .. } => to.map(|to| SCALARS + to),
            Motion::ScalarAtomic { data, returns, .. } => returns.then_some(data),
            _ => return None,
        };
        let dwords = self.bytes / 4 * (1 + usize::from(self.offsets.1.is_some()));
        Some(first.map_or(0..0, |first| first..first + dwords))
    }

    /// Whether it can release to another workgroup.
    fn releases(&self) -> bool {
        self.scope == Scope::Device
            && match self.motion {
                Motion::Atomic { operation, .. } | Motion::ScalarAtomic { operation, .. } => {
                    operation.synchronises()
                }
                Motion::Store { .. } | Motion::ScalarStore { .. } => self.bytes <= 8,
                _ => false,
            }
    }

    fn lds_path(&self) -> Option<Path> {
        match (&self.motion, &self.addressing) {
            (Motion::ToLds(LdsSide::Consecutive(_)), _) => Some(Path::Load),
            (Motion::ToLds(_) | Motion::FromLds(_), _) => Some(Path::Async),
            (_, Addressing::Lds { .. } | Addressing::Global { flat: true, .. }) => {
                Some(Path::Direct)
            }
            _ => None,
        }
    }
}

impl Motion {
    /// `bytes` counts both accesses of a two-address instruction.
    fn decode(operands: &Operands, atomic: Option<Atomic>, bytes: usize) -> Option<Self> {
        let (opcode, processor) = (operands.opcode, operands.processor());
        let destination = operands.all.iter().find(|located| located.info.role != Role::Src);
        let run = |name| {
            operands.named(name).and_then(|found| Some((found.vector()?, found.dwords() as usize)))
        };
        let data = run(OperandName::Data)
            .or(run(OperandName::Dst))
            .map(|first| [first, run(OperandName::Data1).unwrap_or((0, 0))]);
        let data =
            data.filter(|[first, second]| (bytes.div_ceil(4)..=4).contains(&(first.1 + second.1)));
        let named_high =
            operands.all.iter().any(|located| located.operand.half() == Some(isa::Half::High));
        let shift = if opcode.mnemonic().contains("_hi") || named_high { 16 } else { 0 };
        let dwords = bytes.div_ceil(4);
        let fitting = destination.filter(|found| found.dwords() as usize >= dwords);
        if opcode.class() == OpcodeClass::Smem {
            let data = operands.all.first().filter(|data| data.dwords() as usize >= dwords)?;
            let (first, returns) = (data.scalar()?, operands.value(Modifier::Glc) != 0);
            return match atomic {
                _ if opcode.mnemonic().contains("scratch") => None,
                Some(operation) => Some(Self::ScalarAtomic {
                    operation,
                    data: first,
                    dwords: data.dwords().min(4) as usize,
                    returns,
                }),
                None if opcode.is(OpcodeFlags::STORE) => {
                    Some(Self::ScalarStore { from: first, dwords })
                }
                None => {
                    opcode.is(OpcodeFlags::LOAD).then_some(Self::ScalarLoad { to: first, dwords })
                }
            };
        }
        if opcode.is(OpcodeFlags::ASYNC) {
            let vectors =
                || operands.all.iter().filter(|located| located.info.name != OperandName::Address);
            let side = LdsSide::Addressed(vectors().find_map(|located| located.vector())?);
            return Some(if opcode.is(OpcodeFlags::FROM_LDS) {
                Self::FromLds(side)
            } else {
                Self::ToLds(side)
            });
        }
        if opcode.is(OpcodeFlags::TO_LDS)
            || operands.value(Modifier::Lds) != 0 && opcode.is(OpcodeFlags::LOAD)
        {
            let direct = processor
                .direct_to_lds()
                .filter(|direct| direct.widths.contains(&(bytes as u32)))?;
            return Some(Self::ToLds(LdsSide::Consecutive(direct.lane_stride(bytes as u32))));
        }
        if let Some(operation) = atomic {
            let asked = [Modifier::Glc, Modifier::Sc0, Modifier::Th]
                .iter()
                .any(|&key| operands.bit(key, 0));
            let to = match opcode.class() {
                OpcodeClass::Buffer => asked.then_some(data?[0].0),
                _ => fitting.and_then(|found| found.vector()),
            };
            return Some(Self::Atomic { operation, data: data?, to });
        }
        if opcode.is(OpcodeFlags::STORE) {
            return Some(Self::Store { from: data?, shift });
        }
        let error_correcting = operands.target.limits().has_target_features
            && operands.target.sramecc() != Some(false);
        let placement = match opcode.is(OpcodeFlags::D16) {
            true if error_correcting => Placement::HalfAlone(shift),
            true => Placement::Half(shift),
            false => Placement::Whole,
        };
        let transpose = if opcode.is(OpcodeFlags::TRANSPOSE) {
            // gfx1250's global forms transpose as its LDS forms do.
            let read = processor.transposing_read(&opcode.mnemonic().replace("global_", "ds_"))?;
            let layout = read.sources();
            let source = |lane: usize, element| {
                let (lane, element) = layout.position(lane as u32, element);
                (lane as u8, element as u8)
            };
            let sources =
                (0..layout.elements()).map(|e| std::array::from_fn(|lane| source(lane, e)));
            let ignores_exec = opcode.class() == OpcodeClass::Lds
                && processor.operand_rules().lds_transpose_ignores_exec;
            let sources = sources.collect();
            Some(Box::new(Transpose { bits: read.element_bits, sources, ignores_exec }))
        } else {
            None
        };
        let to = fitting.filter(|_| opcode.is(OpcodeFlags::LOAD))?.vector()?;
        Some(Self::Load { to, dwords, placement, transpose })
    }
}
