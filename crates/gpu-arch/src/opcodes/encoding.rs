//! The encodings that a mnemonic's suffix names.

/// Which of an opcode's encodings is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// The one encoding of a scalar, memory or VOPD instruction.
    Native,
    /// VOP1, VOP2 or VOPC.
    E32,
    /// VOP3 or VOP3P.
    E64,
    /// Sub-dword addressing.
    Sdwa,
    /// VOP1, VOP2 or VOPC with a lane permutation (DPP16 or DPP8).
    Dpp,
    /// VOP3 or VOP3P with a lane permutation (DPP16 or DPP8).
    E64Dpp,
}

impl Encoding {
    /// The mnemonic suffix that forces it.
    pub const fn suffix(self) -> &'static str {
        match self {
            Self::Native => "",
            Self::E32 => "_e32",
            Self::E64 => "_e64",
            Self::Sdwa => "_sdwa",
            Self::Dpp => "_dpp",
            Self::E64Dpp => "_e64_dpp",
        }
    }

    /// Splits `v_add_f32_e64` into `v_add_f32` and the encoding that its suffix forces.
    pub fn split_suffix(mnemonic: &str) -> (&str, Option<Self>) {
        [Self::E64Dpp, Self::E32, Self::E64, Self::Sdwa, Self::Dpp]
            .into_iter()
            .find_map(|encoding| Some((mnemonic.strip_suffix(encoding.suffix())?, Some(encoding))))
            .unwrap_or((mnemonic, None))
    }
}
