//! What decoding can tell from an opcode alone, worked out when the opcode is first met.

use std::sync::OnceLock;

use gpu_arch::{
    Access, Event, ImplicitRegisters, Kind, Kinds, Opcode, OpcodeClass, OpcodeFlags, OperandInfo,
    Processor,
};
use isa::{Register, WaitCount};
use smallvec::SmallVec;

use super::{Sketch, Use};

/// The values of a matrix instruction's format selector that name a type.
const FORMATS: usize = 5;

/// How an opcode reads one of its operands.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) as_source: Option<Access>,
    /// Without and with the mark of an in/out operand.
    pub(super) as_destination: [Option<Access>; 2],
}

impl Row {
    pub(super) fn new(opcode: Opcode, info: &OperandInfo) -> Self {
        let read = opcode.read_access(info);
        let as_destination = match () {
            // A d16 load merges its half into the register when it returns, not when it issues.
            () if opcode.is(OpcodeFlags::D16) => [None; 2],
            // A masked load is marked in/out, but never reads the lanes that it keeps.
            () if opcode.is(OpcodeFlags::LOAD) => [read; 2],
            () => [read, read.or(Some(Access::Read))],
        };
        Self { as_source: read, as_destination }
    }
}

pub(super) struct Traits {
    /// These two hold when no modifier says otherwise.
    pub(super) kinds: Kinds,
    pub(super) passes: u8,
    /// The passes of a matrix instruction, by the format selectors of A and B.
    pub(super) passes_by_format: OnceLock<Box<[[OnceLock<u8>; FORMATS]; FORMATS]>>,
    pub(super) hardware: Option<(u8, Access)>,
    /// Whether its operands do not tell all that it reads and writes.
    pub(super) has_unusual_uses: bool,
    /// Whether it is scalar or vector arithmetic, and starts nothing that a counter counts.
    pub(super) is_arithmetic: bool,
    /// Whether it only waits, or passes the time.
    pub(super) is_pause: bool,
    /// Without and with a destination.
    pub(super) events: [Option<Event>; 2],
    /// The registers that it uses without naming them, but for a read of M0.
    pub(super) implicit: SmallVec<[Use; 2]>,
    pub(super) implicit_sketch: Sketch,
    /// One for each operand, optional ones included.
    pub(super) rows: SmallVec<[Row; 8]>,
}

impl Traits {
    #[inline]
    pub(super) fn of(opcode: Opcode) -> &'static Self {
        static TABLES: [OnceLock<Vec<OnceLock<Box<Traits>>>>; Processor::ALL.len()] =
            [const { OnceLock::new() }; _];
        let processor = opcode.processor();
        let table = TABLES[processor as usize]
            .get_or_init(|| (0..processor.opcodes().len()).map(|_| OnceLock::new()).collect());
        table[opcode.index()].get_or_init(|| Box::new(Self::new(opcode)))
    }

    fn new(opcode: Opcode) -> Self {
        let lanes = opcode.processor().limits().wave_size;
        let (vcc, exec, writes) =
            (Register::vcc(lanes), Register::exec(lanes), opcode.implicit_writes());
        let implicit = [
            (!opcode.class().is_scalar(), exec, Access::Implicit),
            (opcode.implicit_reads().contains(ImplicitRegisters::VCC), vcc, Access::Implicit),
            (writes.contains(ImplicitRegisters::VCC), vcc, Access::Write),
            (writes.contains(ImplicitRegisters::EXEC), exec, Access::Write),
            (writes.contains(ImplicitRegisters::M0), Register::M0, Access::Write),
        ];
        let implicit: SmallVec<[Use; _]> = (implicit.into_iter())
            .filter_map(|(is_used, register, access)| Use::of(register, access).filter(|_| is_used))
            .collect();
        let mut implicit_sketch = Sketch::default();
        implicit.iter().for_each(|operand| implicit_sketch.add(Sketch::of(operand.span)));
        let hardware = opcode.implicit_hardware_register();
        let kinds = opcode.hazard_kinds(|_| None, false);
        let events = [false, true].map(|returns| Event::of(opcode, returns));
        Self {
            kinds,
            is_arithmetic: (opcode.class().is_vector_alu() || opcode.class() == OpcodeClass::Salu)
                && events == [None; 2]
                && !opcode.is(OpcodeFlags::BARRIER)
                && !kinds.intersects(Kinds::of(&[Kind::SetReg, Kind::GetReg])),
            is_pause: opcode.is(OpcodeFlags::NOP) || WaitCount::is_made_by(opcode),
            passes: opcode.passes(|_| None),
            passes_by_format: Default::default(),
            hardware,
            has_unusual_uses: hardware.is_some() || opcode.is(OpcodeFlags::ATOMIC),
            events,
            implicit,
            implicit_sketch,
            rows: opcode.operands().iter().map(|info| Row::new(opcode, info)).collect(),
        }
    }
}
