//! The terms in which hazard rows describe instructions and their operands.

use crate::{
    DataType, Family, Opcode, OpcodeClass, OpcodeFlags, OperandInfo, OperandName, Processor, Role,
    ValueType,
};

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// Something about an instruction that a hazard depends on. An instruction has several.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $(#[doc = concat!($name, ".")] $(#[$doc])* $kind,)*
        }

        impl Kind {
            /// Every kind, in the order of their discriminants.
            pub const ALL: &'static [Self] = &[$(Self::$kind),*];

            /// How the documentation calls it.
            pub const fn description(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    Salu = "SALU",
    /// Matrix, dot and transcendental instructions and `v_nop` are included.
    Valu = "VALU",
    Trans = "transcendental",
    /// Those on f64 are excluded.
    NarrowTrans = "16- or 32-bit transcendental",
    Dot = "dot product",
    Matrix = "matrix instruction",
    /// On gfx908 and gfx90a, every MFMA but those on f64; later, those on inputs narrower than f32.
    Xdl = "XDL matrix instruction",
    Sgemm = "f32 MFMA",
    Dgemm = "f64 MFMA",
    Sparse = "sparse matrix instruction",
    /// LLVM 22 gives these a longer latency than later versions do.
    ShortWmma = "WMMA on fp8 with K = 64, or f8f6f4 WMMA on fp4 alone",
    FormatWmma = "f8f6f4 WMMA",
    AccRead = "`v_accvgpr_read`",
    AccWrite = "`v_accvgpr_write`",
    Fma64 = "f64 FMA",
    DivFmas = "`v_div_fmas`",
    Cmpx = "`v_cmpx`",
    ReadLane = "`v_readlane`, `v_readfirstlane`",
    WriteLane = "`v_writelane`",
    Permlane = "`v_permlane`",
    Dpp = "DPP",
    /// SDWA with a `dst_sel` other than the dword; `op_sel` or `byte_sel` that moves the result
    /// off the low bits; and conversions to fp4.
    PartialWrite = "VALU that writes part of a register",
    /// Those that write the low half or byte are included.
    Merging = "VALU that keeps part of its destination",
    /// LLVM 22 takes the first source's `op_sel_hi` for a choice of the destination's half.
    PackedHigh = "`v_fma_mixlo`, `v_fma_mixhi`, or VOP3P with `op_sel_hi` on its first source",
    Vmem = "vector memory",
    Lds = "LDS",
    ToLds = "load to LDS",
    Buffer = "buffer access",
    /// A buffer store is excluded if its offset is in an SGPR.
    WideStore = "store of over 64 bits",
    WideStoreAtSgpr = "buffer store of over 64 bits with an SGPR offset",
    EarlyM0Reader = "message, GDS, add-TID, `s_movrel` or interpolation",
    SetReg = "`s_setreg`",
    GetReg = "`s_getreg`",
    SetVskip = "`s_setvskip`",
    SetPriority = "`s_setprio`, `s_sethalt`",
    SetVgprMsb = "`s_set_vgpr_msb`",
    ReturnFromTrap = "`s_rfe`",
}

/// A set of [`Kind`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kinds(u64);

impl Kinds {
    /// The set of these kinds.
    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self(0),
            [first, rest @ ..] => Self::of(rest).with(*first, true),
        }
    }

    /// This set, with `kind` added if `condition` holds.
    pub const fn with(self, kind: Kind, condition: bool) -> Self {
        Self(self.0 | (condition as u64) << kind as u8)
    }

    /// Whether it has this kind.
    pub const fn contains(self, kind: Kind) -> bool {
        self.0 >> kind as u8 & 1 != 0
    }

    /// Whether the two have a kind in common.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Its members.
    pub fn iter(self) -> impl Iterator<Item = Kind> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let kind = Kind::ALL.get(rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(*kind)
        })
    }
}

impl Opcode {
    /// The kinds of an instruction with this opcode. `modifier` gives the value of each modifier
    /// that is present, and `sgpr_offset` says whether a buffer access has a register as its scalar
    /// offset.
    pub fn hazard_kinds(
        self,
        modifier: impl Fn(crate::Modifier) -> Option<u32>,
        sgpr_offset: bool,
    ) -> Kinds {
        use crate::Modifier::{Dpp8, DppCtrl, Gds, Lds, MatrixAFmt, MatrixBFmt, OpSelHi};
        let (class, name) = (self.class(), self.mnemonic());
        let none = Kinds::default();
        match class {
            OpcodeClass::Matrix => {
                let fp4 = |format| modifier(format) == Some(4);
                let by_format = name.ends_with("f8f6f4");
                let short = if by_format {
                    fp4(MatrixAFmt) && fp4(MatrixBFmt)
                } else {
                    name.contains("16x16x64_fp8") || name.contains("16x16x64_bf8")
                };
                let wmma = self.processor().family() == Family::Cdna5;
                Kinds::of(&[Kind::Valu, Kind::Matrix, self.matrix_unit()])
                    .with(Kind::Sparse, self.is(OpcodeFlags::SPARSE))
                    .with(Kind::ShortWmma, wmma && short)
                    .with(Kind::FormatWmma, wmma && by_format)
            }
            _ if class.is_vector_alu() => {
                let (trans, double) = (class == OpcodeClass::Trans, self.is(OpcodeFlags::DOUBLE));
                let partial = self.writes_partly(&modifier);
                let op_sel_hi = modifier(OpSelHi).or_else(|| Some(self.modifier(OpSelHi)?.default));
                let packed_high = op_sel_hi.is_some_and(|halves| halves & 1 != 0)
                    || name.starts_with("v_fma_mixlo")
                    || name.starts_with("v_fma_mixhi");
                Kinds::of(&[Kind::Valu])
                    .with(Kind::Trans, trans)
                    .with(Kind::NarrowTrans, trans && !double)
                    .with(Kind::Dot, class == OpcodeClass::Dot)
                    .with(Kind::AccRead, name == "v_accvgpr_read_b32")
                    .with(Kind::AccWrite, name == "v_accvgpr_write_b32")
                    .with(Kind::Fma64, matches!(name, "v_fma_f64" | "v_fmac_f64"))
                    .with(Kind::DivFmas, name.starts_with("v_div_fmas"))
                    .with(Kind::Cmpx, self.is(OpcodeFlags::CMPX))
                    .with(Kind::ReadLane, self.is(OpcodeFlags::READ_LANE))
                    .with(Kind::WriteLane, self.is(OpcodeFlags::WRITE_LANE))
                    .with(Kind::Permlane, self.is(OpcodeFlags::PERMUTE))
                    .with(Kind::EarlyM0Reader, name.starts_with("v_interp"))
                    .with(Kind::PackedHigh, packed_high)
                    .with(Kind::Dpp, modifier(DppCtrl).or(modifier(Dpp8)).is_some())
                    .with(Kind::PartialWrite, partial)
                    .with(Kind::Merging, partial || self.keeps_high_half())
            }
            _ if class.is_vector_memory() => {
                let data = self.operands().iter().find(|operand| {
                    operand.name == OperandName::Data || operand.role == Role::InOut
                });
                let wide = class != OpcodeClass::Image
                    && !self.is(OpcodeFlags::LOAD)
                    && data.is_some_and(|data| data.dwords > 2);
                let at_sgpr = class == OpcodeClass::Buffer && sgpr_offset;
                Kinds::of(&[Kind::Vmem])
                    .with(Kind::Buffer, class == OpcodeClass::Buffer)
                    .with(Kind::ToLds, self.is(OpcodeFlags::TO_LDS) || modifier(Lds) == Some(1))
                    .with(Kind::EarlyM0Reader, self.is(OpcodeFlags::FROM_LDS))
                    .with(Kind::WideStore, wide && !at_sgpr)
                    .with(Kind::WideStoreAtSgpr, wide && at_sgpr)
            }
            OpcodeClass::Lds => Kinds::of(&[Kind::Lds]).with(
                Kind::EarlyM0Reader,
                name.ends_with("addtid_b32")
                    || self.is(OpcodeFlags::GWS)
                    || modifier(Gds) == Some(1),
            ),
            OpcodeClass::Salu | OpcodeClass::ScalarControl | OpcodeClass::Branch => none
                .with(Kind::Salu, true)
                .with(Kind::SetReg, self.is(OpcodeFlags::SET_REGISTER))
                .with(Kind::GetReg, self.is(OpcodeFlags::GET_REGISTER))
                .with(Kind::SetVskip, name == "s_setvskip")
                .with(Kind::SetPriority, matches!(name, "s_setprio" | "s_sethalt"))
                .with(Kind::SetVgprMsb, name == "s_set_vgpr_msb")
                .with(Kind::ReturnFromTrap, name.starts_with("s_rfe"))
                .with(
                    Kind::EarlyM0Reader,
                    self.flags().intersects(OpcodeFlags::MESSAGE | OpcodeFlags::RELATIVE)
                        || name == "s_ttracedata",
                ),
            _ => none,
        }
    }

    /// Which of the XDL, f32 and f64 units runs this matrix instruction.
    fn matrix_unit(self) -> Kind {
        let name = self.mnemonic();
        if self.is(OpcodeFlags::DOUBLE) {
            Kind::Dgemm
        } else if name.ends_with("_f32") {
            // gfx908 and gfx90a, where these run on the XDL unit, spell them without the underscore.
            Kind::Sgemm
        } else {
            Kind::Xdl
        }
    }

    /// Whether a result in the low half leaves the high half as it was. On gfx9 the 16-bit
    /// instructions without `op_sel` clear it.
    fn keeps_high_half(self) -> bool {
        let is_half = |operand: &OperandInfo| {
            matches!(operand.value_type, ValueType::I16 | ValueType::F16 | ValueType::Bf16)
        };
        let name = self.mnemonic();
        name.starts_with("v_fma_mixlo")
            || name.starts_with("v_fma_mixhi")
            || (self.modifier(crate::Modifier::OpSel).is_some()
                && !self.is(OpcodeFlags::PACKED)
                && !name.contains("_pk")
                && !name.starts_with("v_pack")
                && self.operands().last().is_some_and(is_half))
    }

    fn writes_partly(self, modifier: impl Fn(crate::Modifier) -> Option<u32>) -> bool {
        const DWORD: u32 = 6;
        let name = self.mnemonic();
        if modifier(crate::Modifier::DstSel).is_some_and(|part| part != DWORD) {
            return true;
        }
        let op_sel = modifier(crate::Modifier::OpSel).unwrap_or(0);
        if self.is(OpcodeFlags::PACKED) {
            return false;
        }
        if name.starts_with("v_cvt_") {
            if name.contains("_pk_fp4_") {
                return true;
            }
            if ["_fp8_", "_bf8_"].iter().any(|result| name.contains(result)) {
                return op_sel >> 2 != 0;
            }
        }
        // The destination's entry of `op_sel` follows those of the sources.
        let sources = self.operands().iter().filter(|operand| operand.role == Role::Src).count();
        op_sel >> sources != 0
    }

    /// For a matrix instruction, the figure that selects a hazard's distance: an MFMA's passes of
    /// four cycles, or a WMMA's cycles. `modifier` gives the value of each modifier that is present.
    pub fn passes(self, modifier: impl Fn(crate::Modifier) -> Option<u32>) -> u8 {
        if self.class() != OpcodeClass::Matrix {
            return 0;
        }
        let (processor, name) = (self.processor(), self.mnemonic());
        let wmma = processor.matrix_unit().kind == crate::MatrixKind::Wmma;
        let Some(dense) = processor.matrix_instruction(name) else {
            return match () {
                () if wmma && name.ends_with("iu8") => 16,
                () if wmma || name.contains("32x32") => 8,
                () => 4,
            };
        };
        if processor == Processor::Gfx950 && dense.accumulator == DataType::F64 && dense.m == 4 {
            // It takes longer than on gfx942, but its hazards are still those of four passes.
            return 4;
        }
        let [a, b] = processor.matrix_unit().format_modifiers;
        let types = dense.selected_types(modifier(a).unwrap_or(0), modifier(b).unwrap_or(0));
        let (a, b) = types.unwrap_or((dense.a_types[0], dense.b_types[0]));
        (dense.cycles(a, b) / if wmma { 1 } else { 4 }) as u8
    }

    /// The id of the [`Bank::Hardware`] register that it uses without naming it.
    pub fn implicit_hardware_register(self) -> Option<(u8, Access)> {
        const MODE: u8 = 1;
        const TRAPSTS: u8 = 3;
        const STATE_PRIV: u8 = 4;
        match self.mnemonic() {
            "s_setvskip" | "s_set_vgpr_msb" => Some((MODE, Access::Write)),
            "s_rfe_b64" | "s_rfe_restore_b64" => Some((TRAPSTS, Access::Read)),
            "s_setprio" | "s_sethalt" => Some((STATE_PRIV, Access::Write)),
            _ => None,
        }
    }

    /// How an instruction with this opcode reads `operand`, unless it only writes it.
    #[inline]
    pub fn read_access(self, operand: &OperandInfo) -> Option<Access> {
        let (class, name) = (self.class(), operand.name);
        let accumulates = matches!(class, OpcodeClass::Matrix | OpcodeClass::Dot);
        let lane_op = self.flags().intersects(OpcodeFlags::READ_LANE | OpcodeFlags::WRITE_LANE);
        Some(match operand.role {
            Role::Dst => return None,
            Role::InOut if accumulates => Access::Accumulator,
            Role::InOut if self.is(OpcodeFlags::ATOMIC) => Access::StoreData,
            _ if matches!(name, OperandName::ScaleA | OperandName::ScaleB) => Access::Scale,
            _ if name == OperandName::Data => Access::StoreData,
            _ if name == OperandName::Src1 && lane_op => Access::LaneSelect,
            _ if name == OperandName::Src2 && accumulates && !self.is(OpcodeFlags::SPARSE) => {
                Access::Accumulator
            }
            _ if name == OperandName::Src2
                && self.operand_index(OperandName::CarryOut).is_some() =>
            {
                if operand.value_type == ValueType::LaneMask { Access::Carry } else { Access::Read }
            }
            _ if operand.value_type == ValueType::LaneMask => Access::Mask,
            _ => Access::Read,
        })
    }
}

/// How an instruction uses a register. An in/out operand is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// It is written, by name or implicitly. `s_setreg` writes a [`Bank::Hardware`] register.
    Write,
    /// A source that none of the others describes, such as matrix A or B, or an address.
    /// `s_getreg` reads a [`Bank::Hardware`] register.
    Read,
    /// The addend of a matrix instruction or dot product.
    Accumulator,
    /// The scale of matrix A or B.
    Scale,
    /// The lane number of `v_readlane` or `v_writelane`.
    LaneSelect,
    /// The data of a store or atomic.
    StoreData,
    /// The carry into an addition or subtraction.
    Carry,
    /// The lane mask of `v_cndmask`.
    Mask,
    /// The first source of a DPP instruction, which comes from other lanes. It is also a
    /// [`Read`](Self::Read).
    Permuted,
    /// EXEC, VCC or M0, read without being named.
    Implicit,
}

impl Access {
    /// Every access, in the order of their discriminants.
    pub const ALL: &'static [Self] = &[
        Self::Write,
        Self::Read,
        Self::Accumulator,
        Self::Scale,
        Self::LaneSelect,
        Self::StoreData,
        Self::Carry,
        Self::Mask,
        Self::Permuted,
        Self::Implicit,
    ];
}

/// Where a register lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bank {
    /// Vector registers.
    Vgpr,
    /// Accumulation registers.
    Agpr,
    /// Scalar registers, with the trap temporaries and the flat scratch base.
    Sgpr,
    /// VCC.
    Vcc,
    /// EXEC.
    Exec,
    /// M0.
    M0,
    /// `vccz` or `execz` as a source, which counts as overlapping VCC or EXEC.
    ZeroFlag,
    /// The registers of `s_setreg` and `s_getreg`. Two operands overlap if their ids are equal.
    Hardware,
}

impl Bank {
    /// Every bank, in the order of their discriminants.
    pub const ALL: &'static [Self] = &[
        Self::Vgpr,
        Self::Agpr,
        Self::Sgpr,
        Self::Vcc,
        Self::Exec,
        Self::M0,
        Self::ZeroFlag,
        Self::Hardware,
    ];
}
