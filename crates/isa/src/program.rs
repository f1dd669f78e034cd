//! Programs and modules.

use gpu_arch::{NamedTarget, Processor, Target, TargetAlias};

use crate::{Instruction, KernelDescription, Labels};

/// The code of one kernel, or a bare fragment. Execution starts at the first instruction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Program {
    /// What it runs on.
    pub target: Target,
    /// Its instructions, labels and comments.
    pub instructions: Vec<Instruction>,
    /// The names of its labels.
    pub labels: Labels,
    /// Descriptor, metadata and launch rule. A fragment has none.
    pub kernel: Option<KernelDescription>,
}

impl Program {
    /// An empty fragment.
    pub fn new(target: Target) -> Self {
        Self { target, instructions: Vec::new(), labels: Labels::default(), kernel: None }
    }

    /// The processor it runs on.
    pub fn processor(&self) -> Processor {
        self.target.processor()
    }

    /// The kernel's name, unless it is a fragment.
    pub fn name(&self) -> Option<&str> {
        self.kernel.as_ref().map(|kernel| kernel.name.as_str())
    }

    /// Lanes in a wave: the descriptor's, or for a fragment the target's default.
    pub fn wave_size(&self) -> u32 {
        self.kernel.as_ref().map_or(self.target.limits().wave_size, |k| k.descriptor.wave_size())
    }

    /// For each label, by [`crate::Label::index`], the index of the instruction that defines it.
    pub fn label_positions(&self) -> Vec<Option<usize>> {
        let mut positions = vec![None; self.labels.len()];
        for (index, instruction) in self.instructions.iter().enumerate() {
            if let Some(slot) =
                instruction.defined_label().and_then(|l| positions.get_mut(l.index()))
            {
                *slot = Some(index);
            }
        }
        positions
    }

    /// The same program with every attached wait, nop and MODE switch as an instruction of its own,
    /// as the parser would give it. Labels and directives stand alone too.
    pub fn expanded(&self) -> Self {
        let mut instructions = Vec::with_capacity(self.instructions.len());
        for instruction in &self.instructions {
            instruction.expand_into(self.processor(), &mut instructions);
        }
        Self { instructions, labels: self.labels.clone(), kernel: self.kernel.clone(), ..*self }
    }
}

/// The programs of one assembly file or code object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Module {
    /// What they run on.
    pub target: Target,
    /// The generic target or early revision that the file names, if it is read as another.
    pub alias: Option<&'static TargetAlias>,
    /// Its kernels, and any code outside them, in file order.
    pub programs: Vec<Program>,
    /// Its tables and variables. Empty unless its code names a symbol.
    pub data: StaticData,
}

/// What a file's data sections hold, one after another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StaticData {
    /// The contents, with zeros in place of addresses.
    pub bytes: Vec<u8>,
    /// Each label and its offset.
    pub labels: Vec<(String, usize)>,
    /// The offset of each 64-bit address, and its expression: `table+4`.
    pub pointers: Vec<(usize, String)>,
}

impl Module {
    /// A module of `programs`.
    pub fn new(target: Target, programs: Vec<Program>) -> Self {
        Self { target, alias: None, programs, data: StaticData::default() }
    }

    /// Its target as the file names it.
    pub fn named_target(&self) -> NamedTarget {
        NamedTarget { target: self.target, alias: self.alias }
    }

    /// The kernel called `name`.
    pub fn kernel(&self, name: &str) -> Option<&Program> {
        self.programs.iter().find(|program| program.name() == Some(name))
    }
}
