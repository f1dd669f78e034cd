//! The smaller values that an instruction can carry.

use std::{
    borrow::Cow,
    ops::Range,
    sync::{Arc, OnceLock},
};

use regalloc::AllocationOptions;

use crate::VirtualRegister;

/// The text of a comment or warning. A `&'static str` costs nothing to attach.
pub type Text = Cow<'static, str>;

/// What a lock protects, in order of rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Dependency {
    /// Control flow.
    Branch,
    /// The M0 register.
    M0,
    /// The VCC register.
    Vcc,
    /// The SCC bit.
    Scc,
}

impl Dependency {
    /// Whether other streams may run while it is held.
    pub const fn is_preemptible(self) -> bool {
        matches!(self, Self::M0 | Self::Vcc)
    }
}

/// A change to the locks that an instruction's stream holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockOperation {
    /// Takes a lock before the instruction.
    Lock(Dependency),
    /// Releases the innermost lock after the instruction. If a kind is named, it must match.
    Unlock(Option<Dependency>),
}

/// A value that gets its registers when the instruction is scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Allocation {
    /// The whole value.
    pub register: VirtualRegister,
    /// Where it may go.
    pub options: AllocationOptions,
}

/// An assembler directive among the instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Directive {
    /// Pads with `s_nop 0` to a multiple of `1 << log2` bytes.
    Align {
        /// The alignment's logarithm.
        log2: u8,
        /// A word to pad with instead.
        fill: Option<u32>,
    },
    /// Pads like `Align`, but not at all if that would take more than `max_bytes`.
    AlignWithin {
        /// The alignment's logarithm.
        log2: u8,
        /// The most padding allowed.
        max_bytes: u32,
    },
    /// `count` copies of a raw word: `.long` or `.fill`.
    Words {
        /// The word.
        value: u32,
        /// How often it stands there.
        count: u32,
    },
    /// One line that is printed as it is, and must add no bytes to the code.
    Verbatim(String),
}

/// The LDS byte address of each work-item, shared by all instructions that differ only in offset.
#[derive(Debug)]
pub struct AddressPattern {
    addresses: Box<[u32]>,
    /// Costs by access kind. A pattern meets few kinds, such as one read width and one write width.
    costs: [OnceLock<(u32, u32)>; 4],
}

impl AddressPattern {
    /// A pattern with one address for each work-item, of one wave or more.
    pub fn new(addresses: impl IntoIterator<Item = u32>) -> Arc<Self> {
        Arc::new(Self { addresses: addresses.into_iter().collect(), costs: Default::default() })
    }

    /// The addresses.
    pub fn addresses(&self) -> &[u32] {
        &self.addresses
    }

    /// The result of `compute`, remembered under `key` (an opcode's index, say) for later calls.
    pub fn cached_cost(&self, key: u32, compute: impl Fn(&[u32]) -> u32) -> u32 {
        let mut slots =
            self.costs.iter().map(|slot| slot.get_or_init(|| (key, compute(&self.addresses))));
        slots.find(|slot| slot.0 == key).map_or_else(|| compute(&self.addresses), |slot| slot.1)
    }
}

impl PartialEq for AddressPattern {
    fn eq(&self, other: &Self) -> bool {
        self.addresses == other.addresses
    }
}

/// The LDS addresses that an instruction is expected to touch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ModelledAddresses {
    /// The part that differs between work-items.
    pub pattern: Arc<AddressPattern>,
    /// Bytes added to every address, the instruction's `offset` included.
    pub offset: u32,
}

impl ModelledAddresses {
    /// Each work-item's address.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.pattern.addresses.iter().map(|address| address.wrapping_add(self.offset))
    }
}

/// Where a parsed statement stands in the text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLocation {
    /// Its line in the parsed text, from 1. If it comes from a macro, a repetition or an included
    /// file, this is the line of the outermost call, `.rept`, `.irp` or `.include`.
    pub line: u32,
    /// The bytes of that statement in the parsed text, without labels, comments or outer spaces.
    pub span: Range<u32>,
    /// Where it is really written, if not at `line`.
    pub body: Option<BodyLocation>,
}

/// A statement within a macro, a repetition or an included file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BodyLocation {
    /// The included file that holds it, or `None` for the parsed text itself.
    pub file: Option<Arc<str>>,
    /// Its line there, from 1.
    pub line: u32,
    /// Its bytes there, before any argument is substituted.
    pub span: Range<u32>,
}

/// `line 12`, or `line 12 (expanded from macros.inc line 3)`.
impl std::fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}", self.line)?;
        match &self.body {
            Some(BodyLocation { file: Some(file), line, .. }) => {
                write!(f, " (expanded from {file} line {line})")
            }
            Some(body) => write!(f, " (expanded from line {})", body.line),
            None => Ok(()),
        }
    }
}
