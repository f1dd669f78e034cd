//! Immediates that are written with names: waits, delays, hardware registers and messages.

use gpu_arch::{Generation, Opcode, OpcodeClass, OpcodeFlags, OperandName, Processor};

/// A part of an immediate that is written `name(value)`.
pub(crate) struct NamedField {
    pub(crate) name: &'static str,
    /// The bits that it occupies, which need not be adjacent.
    mask: u16,
    /// Names for its values, if it has any.
    pub(crate) words: &'static [&'static str],
}

impl NamedField {
    fn bits(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip((0..u16::BITS).filter(|bit| self.mask >> bit & 1 == 1))
    }

    pub(crate) fn max(&self) -> u16 {
        u16::MAX >> self.mask.count_zeros()
    }

    pub(crate) fn get(&self, immediate: u16) -> u16 {
        self.bits().map(|(to, from)| (immediate >> from & 1) << to).sum()
    }

    pub(crate) fn set(&self, immediate: u16, value: u16) -> u16 {
        immediate & !self.mask | self.bits().map(|(from, to)| (value >> from & 1) << to).sum::<u16>()
    }
}

/// An immediate that is a list of [`NamedField`]s.
pub(crate) struct FieldList {
    pub(crate) fields: &'static [NamedField],
    /// The immediate when no field is named.
    pub(crate) default: u16,
    pub(crate) separator: &'static str,
}

const fn count(name: &'static str, mask: u16) -> NamedField {
    NamedField { name, mask, words: &[] }
}

const WAITCNT_GFX9: FieldList = FieldList {
    fields: &[count("vmcnt", 0xc00f), count("expcnt", 0x0070), count("lgkmcnt", 0x0f00)],
    default: 0xcf7f,
    separator: " ",
};

const WAITCNT_GFX12: FieldList = FieldList {
    fields: &[count("vmcnt", 0xfc00), count("expcnt", 0x0007), count("lgkmcnt", 0x03f0)],
    default: 0xfff7,
    separator: " ",
};

const WAIT_ALU: FieldList = FieldList {
    fields: &[
        count("depctr_hold_cnt", 0x0080),
        count("depctr_sa_sdst", 0x0001),
        count("depctr_va_vdst", 0xf000),
        count("depctr_va_sdst", 0x0e00),
        count("depctr_va_ssrc", 0x0100),
        count("depctr_va_vcc", 0x0002),
        count("depctr_vm_vsrc", 0x001c),
    ],
    default: 0xff9f,
    separator: " ",
};

const DELAYS: &[&str] = &[
    "NO_DEP", "VALU_DEP_1", "VALU_DEP_2", "VALU_DEP_3", "VALU_DEP_4", "TRANS32_DEP_1",
    "TRANS32_DEP_2", "TRANS32_DEP_3", "FMA_ACCUM_CYCLE_1", "SALU_CYCLE_1", "SALU_CYCLE_2",
    "SALU_CYCLE_3",
];
const SKIPS: &[&str] = &["SAME", "NEXT", "SKIP_1", "SKIP_2", "SKIP_3", "SKIP_4"];

const DELAY_ALU: FieldList = FieldList {
    fields: &[
        NamedField { name: "instid0", mask: 0x000f, words: DELAYS },
        NamedField { name: "instskip", mask: 0x0070, words: SKIPS },
        NamedField { name: "instid1", mask: 0x0780, words: DELAYS },
    ],
    default: 0,
    separator: " | ",
};

/// The named form of an opcode's immediate.
#[derive(Clone, Copy)]
pub(crate) enum Symbolic {
    Fields(&'static FieldList),
    /// `hwreg(id, offset, size)`: six bits, five bits, and five bits of `size - 1`.
    HardwareRegister,
    /// `sendmsg(id, operation, stream)`, at bits 0, 4 and 8.
    Message,
    /// One of [`graphics_names`].
    Graphics(OperandName),
}

/// The spellings of an export target, attribute or interpolation parameter, with their values.
pub(crate) fn graphics_names(operand: OperandName) -> Vec<(u16, String)> {
    let series = |name: &'static str, first: u16, count: u16| (0..count).map(move |index| (first + index, format!("{name}{index}")));
    match operand {
        OperandName::Attribute => (0..256).map(|value| (value, format!("attr{}.{}", value / 4, ['x', 'y', 'z', 'w'][usize::from(value % 4)]))).collect(),
        OperandName::Parameter => (0..).zip(["p10", "p20", "p0"].map(String::from)).collect(),
        _ => {
            let single = [(8, "mrtz"), (9, "null"), (20, "prim")].map(|(value, name)| (value, name.to_owned()));
            let series = [series("mrt", 0, 8), series("pos", 12, 5), series("dual_src_blend", 21, 2), series("param", 32, 32)];
            series.into_iter().flatten().chain(single).collect()
        }
    }
}

impl Symbolic {
    /// The form of the operand at `position`, if it has one.
    pub(crate) fn of(opcode: Opcode, position: usize) -> Option<Self> {
        if !matches!(opcode.class(), OpcodeClass::ScalarControl | OpcodeClass::Salu) {
            use OperandName::{Attribute, ExportTarget, Parameter};
            let name = opcode.operands().get(position)?.name;
            return matches!(name, Attribute | ExportTarget | Parameter).then_some(Self::Graphics(name));
        }
        let gfx9 = opcode.processor().generation() == Generation::Gfx9;
        let last = position + 1 == opcode.operands().len();
        match opcode.mnemonic() {
            "s_waitcnt" => Some(Self::Fields(if gfx9 { &WAITCNT_GFX9 } else { &WAITCNT_GFX12 })),
            "s_wait_alu" => Some(Self::Fields(&WAIT_ALU)),
            "s_delay_alu" => Some(Self::Fields(&DELAY_ALU)),
            "s_setreg_b32" | "s_setreg_imm32_b32" if position == 0 => Some(Self::HardwareRegister),
            "s_getreg_b32" if last => Some(Self::HardwareRegister),
            _ if last && opcode.is(OpcodeFlags::MESSAGE) => Some(Self::Message),
            _ => None,
        }
    }
}

type Names = &'static [(u16, &'static str)];

const REGISTERS_GFX9: Names = &[
    (1, "MODE"), (2, "STATUS"), (3, "TRAPSTS"), (4, "HW_ID"), (5, "GPR_ALLOC"), (6, "LDS_ALLOC"),
    (7, "IB_STS"), (15, "SH_MEM_BASES"), (16, "TBA_LO"), (17, "TBA_HI"), (18, "TMA_LO"),
    (19, "TMA_HI"),
];
const REGISTERS_GFX942: Names = &[
    (20, "XCC_ID"), (21, "SQ_PERF_SNAPSHOT_DATA"), (22, "SQ_PERF_SNAPSHOT_DATA1"),
    (23, "SQ_PERF_SNAPSHOT_PC_LO"), (24, "SQ_PERF_SNAPSHOT_PC_HI"),
];
const REGISTERS_GFX12: Names = &[
    (1, "WAVE_MODE"), (2, "WAVE_STATUS"), (4, "WAVE_STATE_PRIV"), (5, "WAVE_GPR_ALLOC"),
    (6, "WAVE_LDS_ALLOC"), (7, "IB_STS"), (10, "PERF_SNAPSHOT_DATA"), (11, "PERF_SNAPSHOT_PC_LO"),
    (12, "PERF_SNAPSHOT_PC_HI"), (15, "PERF_SNAPSHOT_DATA1"), (16, "PERF_SNAPSHOT_DATA2"),
    (17, "WAVE_EXCP_FLAG_PRIV"), (18, "WAVE_EXCP_FLAG_USER"), (19, "WAVE_TRAP_CTRL"),
    (20, "WAVE_SCRATCH_BASE_LO"), (21, "WAVE_SCRATCH_BASE_HI"), (23, "WAVE_HW_ID1"),
    (24, "WAVE_HW_ID2"), (26, "WAVE_SCHED_MODE"), (29, "SHADER_CYCLES_LO"),
    (30, "SHADER_CYCLES_HI"), (31, "WAVE_DVGPR_ALLOC_LO"), (32, "WAVE_DVGPR_ALLOC_HI"),
];
const REGISTERS_GFX1250: Names = &[(28, "IB_STS2"), (33, "XNACK_STATE_PRIV"), (34, "XNACK_MASK")];

/// The hardware registers of `processor`, named without `HW_REG_`.
pub(crate) fn hardware_registers(processor: Processor) -> impl Iterator<Item = (u16, &'static str)> {
    let (shared, own): (Names, Names) = match (processor, processor.generation()) {
        (Processor::Gfx908 | Processor::Gfx90a, _) => (REGISTERS_GFX9, &[]),
        (_, Generation::Gfx9) => (REGISTERS_GFX9, REGISTERS_GFX942),
        (Processor::Gfx1250, _) => (REGISTERS_GFX12, REGISTERS_GFX1250),
        _ => (REGISTERS_GFX12, &[]),
    };
    shared.iter().chain(own).copied()
}

const MESSAGES_GFX9: Names = &[
    (1, "INTERRUPT"), (4, "SAVEWAVE"), (5, "STALL_WAVE_GEN"), (6, "HALT_WAVES"),
    (7, "ORDERED_PS_DONE"), (8, "EARLY_PRIM_DEALLOC"), (9, "GS_ALLOC_REQ"), (10, "GET_DOORBELL"),
];
const MESSAGES_GFX12: Names = &[
    (1, "INTERRUPT"), (2, "HS_TESSFACTOR"), (3, "DEALLOC_VGPRS"), (9, "GS_ALLOC_REQ"),
    (128, "RTN_GET_DOORBELL"), (129, "RTN_GET_DDID"), (130, "RTN_GET_TMA"),
    (131, "RTN_GET_REALTIME"), (132, "RTN_SAVE_WAVE"), (133, "RTN_GET_TBA"),
    (134, "RTN_GET_TBA_TO_PC"), (135, "RTN_GET_SE_AID_ID"),
];
const MESSAGES_GFX1250: Names = &[(10, "SAVEWAVE_HAS_TDM"), (136, "RTN_GET_CLUSTER_BARRIER_STATE")];

/// The messages of `processor` that take no operation, named without `MSG_`.
pub(crate) fn messages(processor: Processor) -> impl Iterator<Item = (u16, &'static str)> {
    let (shared, own): (Names, Names) = match (processor, processor.generation()) {
        (_, Generation::Gfx9) => (MESSAGES_GFX9, &[]),
        (Processor::Gfx1250, _) => (MESSAGES_GFX12, MESSAGES_GFX1250),
        _ => (MESSAGES_GFX12, &[]),
    };
    shared.iter().chain(own).copied()
}

/// gfx9's messages that take an operation, and those operations.
pub(crate) const MESSAGE_WORDS: Names = &[
    (2, "MSG_GS"), (3, "MSG_GS_DONE"), (15, "MSG_SYSMSG"), (0, "GS_OP_NOP"), (1, "GS_OP_CUT"),
    (2, "GS_OP_EMIT"), (3, "GS_OP_EMIT_CUT"), (1, "SYSMSG_OP_ECC_ERR_INTERRUPT"),
    (2, "SYSMSG_OP_REG_RD"), (4, "SYSMSG_OP_TTRACE_PC"),
];
