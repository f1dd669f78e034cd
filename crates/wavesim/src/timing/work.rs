//! What each instruction asks of the machine.

use gpu_arch::{
    Counter, DataType, Event, Modifier, Opcode, OpcodeClass, OpcodeFlags, Timings, ValueType,
};
use isa::{Instruction, WaitCount};
use ldsmodel::Op;

use super::latency;

/// An instruction, reduced to what decides its time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub(super) kind: Kind,
    /// The wait counters that it holds up until it finishes.
    pub(super) counters: [Option<Counter>; 2],
    pub(super) operand: Option<Operand>,
    /// The result that `s_delay_alu`, or a wait for arithmetic, keeps it back for.
    pub(super) delay: Option<Operand>,
}

/// The result of recent arithmetic, which an instruction must wait for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    /// The position of the instruction that writes it, and how many steps earlier that runs.
    pub(super) writer: u32,
    pub(super) distance: u8,
    /// From the issue of that instruction.
    pub(super) latency: u16,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// A label or comment.
    Nothing,
    Scalar,
    ScalarLoad,
    /// Occupies its wave for some turns, and no unit.
    Idle(u16),
    Priority(u8),
    Branch,
    Wait(WaitCount),
    Barrier {
        arrives: bool,
        waits: bool,
    },
    Vector {
        cycles: u16,
        /// It needs hardware that the matrix unit uses.
        needs_idle_matrix: bool,
    },
    /// One that has a unit of its own, which it keeps for these cycles.
    Transcendental(u16),
    Matrix(Matrix),
    /// `None` uses the port but no bank, as a permutation does.
    Lds(Option<Op>),
    Memory(Transfer),
}

/// What a vector memory instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transfer {
    Load,
    LoadToLds,
    /// A store, or an atomic without a result.
    Store,
    /// An atomic that returns what it found.
    Exchange,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
    pub(super) rows: u16,
    /// For how long the matrix unit is busy.
    pub(super) cycles: u16,
    /// How long its FLOPs would take at the peak rate for its types.
    pub(super) peak_cycles: f32,
    /// When its wave may issue again.
    pub(super) holds_wave: u16,
    /// When any wave of the SIMD may issue vector arithmetic.
    pub(super) holds_vector: u16,
}

impl Work {
    pub(super) fn new(kind: Kind, counter: Option<Counter>) -> Self {
        Self { kind, counters: [counter, None], operand: None, delay: None }
    }

    /// The work of each of `instructions`, which have no attached waits or nops.
    pub(super) fn of_all(instructions: &[Instruction], machine: &Timings) -> Vec<Self> {
        let frees_waves = instructions.iter().any(frees_wave_during_matrix);
        let work = |instruction: &Instruction| {
            let Some(opcode) = instruction.opcode() else { return Self::new(Kind::Nothing, None) };
            let event = Event::of(opcode, !instruction.dsts().is_empty());
            let counts = event.map_or(&[][..], |event| event.counts(opcode.processor()));
            Self {
                kind: kind(instruction, opcode, machine, frees_waves),
                counters: [0, 1].map(|slot| counts.get(slot).map(|count| count.counter)),
                operand: None,
                delay: None,
            }
        };
        let mut all: Vec<_> = instructions.iter().map(work).collect();
        if machine.vector_result.max(machine.awaited_scalar_result) > machine.turn {
            latency::link(instructions, &mut all, machine);
        }
        all
    }
}

/// Whether it sets the bit of gfx1250's SCHED_MODE that lets a wave issue during its own WMMA.
fn frees_wave_during_matrix(instruction: &Instruction) -> bool {
    const SCHED_MODE: i64 = 26;
    const DISABLE_XDL_ARB_STALL: i64 = 1 << 2;
    let mut values = instruction.operands().iter().filter_map(|operand| operand.int());
    match (instruction.is(OpcodeFlags::SET_REGISTER), values.next(), values.next()) {
        (true, Some(field), Some(value)) => {
            field & 63 == SCHED_MODE && value << (field >> 6 & 31) & DISABLE_XDL_ARB_STALL != 0
        }
        _ => false,
    }
}

fn kind(instruction: &Instruction, opcode: Opcode, machine: &Timings, frees_waves: bool) -> Kind {
    let vector = |cycles: u32| {
        let cycles = cycles as u16;
        let packed_f32 = opcode.operands().iter().any(|o| o.value_type == ValueType::PackedF32);
        Kind::Vector { cycles, needs_idle_matrix: packed_f32 && opcode.is(OpcodeFlags::PACKED) }
    };
    match opcode.class() {
        _ if opcode.is(OpcodeFlags::NOP) => Kind::Idle(instruction.nop_count().max(1) as u16),
        _ if opcode.is(OpcodeFlags::WAIT) => Kind::Wait(instruction.wait_count()),
        OpcodeClass::ScalarControl | OpcodeClass::Salu => control(instruction, opcode),
        OpcodeClass::Branch => Kind::Branch,
        OpcodeClass::Smem => Kind::ScalarLoad,
        OpcodeClass::Matrix => Kind::Matrix(matrix(instruction, opcode, machine, frees_waves)),
        OpcodeClass::Trans if machine.transcendental_result.is_some() => {
            Kind::Transcendental(machine.transcendental as u16)
        }
        OpcodeClass::Trans => vector(machine.transcendental),
        class if class.is_vector_alu() && opcode.is(OpcodeFlags::DOUBLE) => vector(machine.double),
        class if class.is_vector_alu() => vector(match () {
            _ if opcode.is(OpcodeFlags::WIDE_SHIFT) => machine.wide_shift,
            _ if opcode.is(OpcodeFlags::WIDE_MAD) => machine.wide_multiply,
            _ => machine.vector,
        }),
        OpcodeClass::Lds => Kind::Lds(lds_op(instruction, opcode)),
        _ => Kind::Memory(transfer(instruction, opcode)),
    }
}

fn transfer(instruction: &Instruction, opcode: Opcode) -> Transfer {
    let stores = OpcodeFlags::STORE | OpcodeFlags::ATOMIC | OpcodeFlags::FROM_LDS;
    let has_result = || instruction.writes().any(|written| written.register().is_some());
    match opcode.flags().intersects(stores) {
        true if opcode.is(OpcodeFlags::ATOMIC) && has_result() => Transfer::Exchange,
        true => Transfer::Store,
        _ if opcode.is(OpcodeFlags::TO_LDS) || instruction.has(Modifier::Lds) => {
            Transfer::LoadToLds
        }
        _ => Transfer::Load,
    }
}

fn control(instruction: &Instruction, opcode: Opcode) -> Kind {
    let immediate = instruction.operands().first().and_then(|operand| operand.int()).unwrap_or(0);
    match opcode.mnemonic() {
        "s_barrier" => Kind::Barrier { arrives: true, waits: true },
        "s_barrier_wait" => Kind::Barrier { arrives: false, waits: true },
        "s_barrier_signal" | "s_barrier_signal_isfirst" => {
            Kind::Barrier { arrives: true, waits: false }
        }
        // It can issue beside the instruction before it (RDNA3 manual, 5.7).
        "s_delay_alu" => Kind::Idle(0),
        "s_setprio" => Kind::Priority(immediate as u8 & 3),
        // The manuals give 64 cycles for each unit.
        "s_sleep" => {
            let turns = opcode.processor().timings().turns(64) as u16;
            Kind::Idle(1 + turns * (immediate as u16 & 127))
        }
        _ if opcode.class() == OpcodeClass::Salu => Kind::Scalar,
        _ => Kind::Idle(1),
    }
}

fn matrix(
    instruction: &Instruction,
    opcode: Opcode,
    machine: &Timings,
    frees_waves: bool,
) -> Matrix {
    let processor = opcode.processor();
    let format = |keys: [Modifier; 2]| {
        keys.into_iter().find_map(|key| instruction.modifier(key)).unwrap_or(0) as u32
    };
    let (a, b) = (
        format([Modifier::Cbsz, Modifier::MatrixAFmt]),
        format([Modifier::Blgp, Modifier::MatrixBFmt]),
    );
    let tabled = processor.matrix_instruction(opcode.mnemonic()).and_then(|matrix| {
        let (a, b) = matrix.selected_types(a, b)?;
        let peak_cycles = matrix.flops() as f32 / processor.peak_matrix_flops(a, b)? as f32;
        Some((matrix.cycles(a, b) as u16, peak_cycles, a))
    });
    // Sparse instructions are not tabled.
    let sparse = machine.sparse_matrix as u16;
    let (cycles, peak_cycles, input) = tabled.unwrap_or((sparse, sparse.into(), DataType::F16));
    let uses_vector_unit =
        input == DataType::F64 || (input == DataType::F32 && machine.f32_matrix_blocks_vector);
    let extra = if opcode.is(OpcodeFlags::SCALED) { machine.matrix_scales as u16 } else { 0 };
    let holds_vector = machine.vector_into_matrix.filter(|_| !uses_vector_unit);
    let holds_wave = machine.matrix_holds_wave && !frees_waves;
    Matrix {
        rows: processor.matrix_instruction(opcode.mnemonic()).map_or(16, |matrix| matrix.m as u16),
        cycles,
        peak_cycles,
        holds_wave: if holds_wave { cycles } else { machine.turn as u16 + extra },
        holds_vector: holds_vector.map_or(cycles, |start| cycles.min(start as u16 + extra)),
    }
}

fn lds_op(instruction: &Instruction, opcode: Opcode) -> Option<Op> {
    let offset = |key| instruction.modifier(key).unwrap_or(0);
    let op = match opcode.mnemonic().parse::<Op>() {
        Ok(op) => op,
        // An atomic sends its data as a write does.
        Err(_) if opcode.is(OpcodeFlags::ATOMIC) => {
            let dwords = instruction.srcs().get(1).map_or(1, |data| data.register_count());
            Op::write(4 * dwords).ok()?
        }
        Err(_) => return None,
    };
    let op = op.with_offsets(offset(Modifier::Offset0) as u8, offset(Modifier::Offset1) as u8);
    Some(op.with_offset(offset(Modifier::Offset) as u16))
}
