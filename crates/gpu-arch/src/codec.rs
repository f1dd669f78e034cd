//! How machine code holds operands. The tool that writes the opcode tables needs this without them.

/// How a field holds its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// The source numbering: scalar registers, constants from 128, vector registers from 256.
    Source,
    /// The number of a vector register. Under SDWA, the alternate bit makes it a source.
    Vector,
    /// The number of a scalar register, halved.
    ScalarPair,
    /// The number of a scalar register, quartered.
    ScalarQuad,
    /// VOPD's second destination, without the low bit, which is opposite to the first's.
    DualDst,
    /// A number.
    Unsigned,
    /// A two's complement number.
    Signed,
    /// An attribute, with its channel above its number.
    Attribute,
    /// A signed count of dwords from the next instruction.
    Label,
    /// No field: the operand is the literal after the instruction.
    Literal,
    /// No field: the operand is VCC.
    Vcc,
    /// No field: the operand is `off`.
    Off,
}
