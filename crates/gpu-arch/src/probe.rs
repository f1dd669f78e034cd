//! The hash table of mnemonics, which the opcode tables' generator fills and `Processor::opcode` reads.

/// The slots where `mnemonic` may lie in a table of `slots`, in the order to try them.
///
/// This is linear probing from the name's FNV-1a hash.
#[doc(hidden)]
pub fn probe_sequence(mnemonic: &str, slots: usize) -> impl Iterator<Item = usize> + use<> {
    let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let first = mnemonic.bytes().fold(0x811c_9dc5, mix) as usize % slots;
    (first..slots).chain(0..first)
}
