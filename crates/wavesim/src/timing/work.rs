//! What each instruction asks of the machine.

use gpu_arch::{
    Counter, DataType, Event, Generation, Modifier, Opcode, OpcodeClass, OpcodeFlags, Processor,
    ValueType,
};
use isa::{Instruction, WaitCount};
use ldsmodel::Op;

use super::machine::Machine;

/// An instruction, reduced to what decides its time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub(super) kind: Kind,
    /// The wait counters that it holds up until it finishes.
    pub(super) counters: [Option<Counter>; 2],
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
    Matrix(Matrix),
    /// `None` uses the port but no bank, as a permutation does.
    Lds(Option<Op>),
    Memory {
        stores: bool,
        to_lds: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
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
        Self { kind, counters: [counter, None] }
    }

    /// The work of each of `instructions`, which have no attached waits or nops.
    pub(super) fn of_all(instructions: &[Instruction], machine: &Machine) -> Vec<Self> {
        let frees_waves = instructions.iter().any(frees_wave_during_matrix);
        let work = |instruction: &Instruction| {
            let Some(opcode) = instruction.opcode() else { return Self::new(Kind::Nothing, None) };
            let event = Event::of(opcode, !instruction.dsts().is_empty());
            let counts =
                event.map_or(&[][..], |event| event.counts(opcode.processor().generation()));
            Self {
                kind: kind(instruction, opcode, machine, frees_waves),
                counters: [0, 1].map(|slot| counts.get(slot).map(|count| count.counter)),
            }
        };
        instructions.iter().map(work).collect()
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

fn kind(instruction: &Instruction, opcode: Opcode, machine: &Machine, frees_waves: bool) -> Kind {
    let vector = |cycles| {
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
        OpcodeClass::Trans => vector(machine.transcendental),
        class if class.is_vector_alu() && opcode.is(OpcodeFlags::DOUBLE) => vector(machine.double),
        class if class.is_vector_alu() => vector(machine.vector),
        OpcodeClass::Lds => Kind::Lds(lds_op(instruction, opcode)),
        _ => Kind::Memory {
            stores: opcode
                .flags()
                .intersects(OpcodeFlags::STORE | OpcodeFlags::ATOMIC | OpcodeFlags::FROM_LDS),
            to_lds: opcode.is(OpcodeFlags::TO_LDS) || instruction.has(Modifier::Lds),
        },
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
        "s_setprio" => Kind::Priority(immediate as u8 & 3),
        // The manuals give 64 cycles for each unit.
        "s_sleep" if opcode.processor().generation() == Generation::Gfx9 => {
            Kind::Idle(1 + 16 * (immediate as u16 & 127))
        }
        "s_sleep" => Kind::Idle(1 + 64 * (immediate as u16 & 127)),
        _ if opcode.class() == OpcodeClass::Salu => Kind::Scalar,
        _ => Kind::Idle(1),
    }
}

fn matrix(
    instruction: &Instruction,
    opcode: Opcode,
    machine: &Machine,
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
    // Sparse instructions are not tabled. Their 16x16 forms take as long as the dense ones.
    let (cycles, peak_cycles, input) = tabled.unwrap_or((16, 16.0, DataType::F16));
    let uses_vector_unit = input == DataType::F64
        || (input == DataType::F32 && matches!(processor, Processor::Gfx942 | Processor::Gfx950));
    // On gfx950 the scales are read in a turn of their own (rocRoller's co-execution rules).
    let scale_turn = opcode.is(OpcodeFlags::SCALED) && processor == Processor::Gfx950;
    let extra = if scale_turn { machine.turn as u16 } else { 0 };
    let holds_vector = machine.vector_into_matrix.filter(|_| !uses_vector_unit);
    let holds_wave = processor == Processor::Gfx1250 && !frees_waves;
    Matrix {
        cycles,
        peak_cycles,
        holds_wave: if holds_wave { cycles } else { machine.turn as u16 + extra },
        holds_vector: holds_vector.map_or(cycles, |start| cycles.min(start + extra)),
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
