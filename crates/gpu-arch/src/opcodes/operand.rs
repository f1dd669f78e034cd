//! What an opcode accepts at each operand position.

use super::bit_set;

/// One operand position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct OperandInfo {
    /// What it is for.
    pub name: OperandName,
    /// Whether it is read, written or both.
    pub role: Role,
    /// What may stand there.
    pub kinds: OperandKinds,
    /// The registers that it spans, at the processor's default wave size. Where modifiers or other
    /// operands decide (addresses, image data, f8f6f4 matrices), this is the most it can span.
    pub dwords: u8,
    /// How a constant in this position is read.
    pub value_type: ValueType,
    /// Whether some forms leave it out: an atomic's returned value, or the data of a buffer load
    /// that has the `lds` modifier.
    pub optional: bool,
}

/// Whether an operand is read, written or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Written.
    Dst,
    /// Read.
    Src,
    /// Read and written, such as the destination of `v_fmac_f32`. It counts among the destinations.
    InOut,
}

/// What an operand is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperandName {
    /// The result, or the data loaded.
    Dst,
    /// The second result: a carry, or the flag of `v_div_scale`.
    CarryOut,
    /// The first source, or matrix A.
    Src0,
    /// The second source, or matrix B.
    Src1,
    /// The third source, matrix C, a carry or selection mask, or a sparse matrix's indices.
    Src2,
    /// The scale of matrix A.
    ScaleA,
    /// The scale of matrix B.
    ScaleB,
    /// The per-lane address, index or offset.
    Address,
    /// The data stored, or an atomic's operand.
    Data,
    /// The second data operand of an LDS instruction.
    Data1,
    /// The scalar base address, or the buffer or image descriptor.
    Base,
    /// The scalar offset of a buffer or scalar memory access.
    Offset,
    /// The sampler descriptor.
    Sampler,
    /// A number held in the instruction word: `simm16` or a branch target.
    Immediate,
    /// Where an export goes, such as `mrt0`.
    ExportTarget,
    /// An interpolated attribute, such as `attr1.y`: four times its number, plus its channel.
    Attribute,
    /// An interpolation parameter: `p10`, `p20` or `p0`.
    Parameter,
}

bit_set! {
    /// What may stand at an operand position.
    OperandKinds(u16) {
        /// Scalar registers, with VCC, EXEC, M0, `null` and the other named ones.
        SGPR = 0,
        /// Vector registers.
        VGPR = 1,
        /// Accumulation registers.
        AGPR = 2,
        /// An inline constant.
        INLINE = 3,
        /// A constant that follows the instruction.
        LITERAL = 4,
        /// A number held in a field of the instruction.
        IMMEDIATE = 5,
        /// A branch target.
        LABEL = 6,
        /// The word `off`.
        OFF = 7,
        /// VCC, where an encoding has no field for the operand.
        VCC = 8,
    }
}

/// How an operand's constants are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ValueType {
    /// Registers only, or a plain number in a field.
    Untyped,
    /// A 16-bit integer.
    I16,
    /// A 32-bit integer, or 32 bits.
    I32,
    /// A 64-bit integer, or 64 bits.
    I64,
    /// A half.
    F16,
    /// A bfloat16.
    Bf16,
    /// A float.
    F32,
    /// A double.
    F64,
    /// Two 16-bit integers.
    PackedI16,
    /// Two halves.
    PackedF16,
    /// Two halves, both of which an inline constant fills.
    SplatF16,
    /// Two bfloat16s.
    PackedBf16,
    /// Two 32-bit integers.
    PackedI32,
    /// Two floats.
    PackedF32,
    /// One bit per lane.
    LaneMask,
}
