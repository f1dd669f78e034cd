//! What a program uses, and what its main loop is made of.

use std::fmt;

use gpu_arch::{Occupancy, OpcodeClass, OpcodeFlags, Processor};
use serde::{Deserialize, Serialize};

use crate::{ControlFlowGraph, Instruction, Program};

/// Instructions counted by kind, attached ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct InstructionMix {
    /// All of them.
    pub total: u32,
    /// MFMA and WMMA.
    pub matrix: u32,
    /// Other vector arithmetic.
    pub valu: u32,
    /// Scalar arithmetic, loads and branches, and control that no other field counts.
    pub scalar: u32,
    /// LDS reads and lane exchanges.
    pub lds_reads: u32,
    /// LDS writes and atomics.
    pub lds_writes: u32,
    /// Loads from global memory, to registers or LDS.
    pub global_loads: u32,
    /// Global stores, atomics and cache control.
    pub global_stores: u32,
    /// Waits on counters.
    pub waits: u32,
    /// `s_nop` and `v_nop`.
    pub nops: u32,
    /// Barriers; gfx12's signal and wait count as two.
    pub barriers: u32,
}

impl InstructionMix {
    /// The mix of `instructions`.
    pub fn of<'a>(
        instructions: impl IntoIterator<Item = &'a Instruction>,
        processor: Processor,
    ) -> Self {
        let mut mix = Self::default();
        for instruction in instructions {
            if instruction.has_attached() {
                instruction.attached_instructions(processor).for_each(|real| mix.count(&real));
            }
            mix.count(instruction);
        }
        mix
    }

    fn count(&mut self, instruction: &Instruction) {
        let Some(opcode) = instruction.opcode() else { return };
        let changes_memory = opcode.flags().intersects(OpcodeFlags::STORE | OpcodeFlags::ATOMIC);
        self.total += 1;
        *match opcode.class() {
            _ if opcode.is(OpcodeFlags::BARRIER) => &mut self.barriers,
            _ if opcode.is(OpcodeFlags::WAIT) => &mut self.waits,
            _ if opcode.is(OpcodeFlags::NOP) => &mut self.nops,
            OpcodeClass::Matrix => &mut self.matrix,
            class if class.is_vector_alu() => &mut self.valu,
            class if class.is_scalar() => &mut self.scalar,
            OpcodeClass::Lds if changes_memory => &mut self.lds_writes,
            OpcodeClass::Lds => &mut self.lds_reads,
            _ if opcode.is(OpcodeFlags::LOAD) && !changes_memory => &mut self.global_loads,
            _ => &mut self.global_stores,
        } += 1;
    }
}

/// Lists the kinds that occur: `64 matrix, 16 LDS reads, 3 waits`.
impl fmt::Display for InstructionMix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [
            (self.matrix, "matrix", ""),
            (self.lds_reads, "LDS read", "s"),
            (self.lds_writes, "LDS write", "s"),
            (self.global_loads, "global load", "s"),
            (self.global_stores, "global store", "s"),
            (self.valu, "VALU", ""),
            (self.scalar, "scalar", ""),
            (self.waits, "wait", "s"),
            (self.nops, "nop", "s"),
            (self.barriers, "barrier", "s"),
        ];
        for (index, (count, name, plural)) in kinds.into_iter().filter(|k| k.0 > 0).enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(f, "{separator}{count} {name}{}", if count == 1 { "" } else { plural })?;
        }
        Ok(())
    }
}

/// A program's resources and instruction mix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// SGPRs declared, or for a fragment named.
    pub sgprs: u32,
    /// VGPRs declared, or for a fragment named.
    pub vgprs: u32,
    /// AGPRs declared, or for a fragment named.
    pub agprs: u32,
    /// LDS declared, in bytes, without any added at launch.
    pub lds_bytes: u32,
    /// What fits on one compute unit, for the largest workgroup allowed.
    pub occupancy: Occupancy,
    /// The whole program.
    pub instructions: InstructionMix,
    /// One trip of [`Program::main_loop`], if there is a loop.
    pub main_loop: Option<InstructionMix>,
}

impl Summary {
    /// The summary of `program`.
    pub fn of(program: &Program) -> Self {
        let processor = program.processor();
        let ([sgprs, vgprs, agprs], lds_bytes, waves) = match &program.kernel {
            Some(kernel) => {
                let declared = &kernel.descriptor;
                // gfx908 declares one count for both vector files.
                let unified = processor.limits().unified_vector_file;
                let agprs = if unified { declared.agprs() } else { program.registers_named()[2] };
                ([declared.sgprs(), declared.vgprs(), agprs], declared.lds_bytes(), kernel.waves())
            }
            None => (program.registers_named(), 0, 1),
        };
        let mix = |indices: Vec<usize>| {
            InstructionMix::of(indices.iter().map(|&index| &program.instructions[index]), processor)
        };
        Self {
            sgprs,
            vgprs,
            agprs,
            lds_bytes,
            occupancy: processor.limits().occupancy(waves, vgprs, agprs, lds_bytes),
            instructions: InstructionMix::of(&program.instructions, processor),
            main_loop: program.main_loop().map(mix),
        }
    }
}

impl Program {
    /// One more than the highest SGPR, VGPR and AGPR that it names, by `file as usize`.
    pub fn registers_named(&self) -> [u32; 3] {
        let mut ends = [0; 3];
        let halves = self.instructions.iter().flat_map(|i| [Some(i), i.dual()]).flatten();
        for register in halves.flat_map(Instruction::operands).filter_map(|o| o.register()) {
            if let Some(file) = register.file() {
                ends[file as usize] = ends[file as usize].max(register.indices().end);
            }
        }
        ends
    }

    /// The indices of the loop with the most matrix instructions, or else the longest, without
    /// those of loops inside it. An innermost loop with matrix instructions wins over outer ones,
    /// and of two with equally many the tighter one, since the other handles a tail.
    pub fn main_loop(&self) -> Option<Vec<usize>> {
        let graph = ControlFlowGraph::new(self);
        let loops = graph.loops();
        let mut around_matrix_loop = vec![false; loops.len()];
        let candidates = loops.iter().enumerate().map(|(position, found)| {
            let blocks = found.blocks.iter().map(|&block| &graph.blocks()[block]);
            let indices: Vec<_> = blocks.flat_map(|block| block.instructions.clone()).collect();
            let is_matrix =
                |&&i: &&usize| self.instructions[i].class() == Some(OpcodeClass::Matrix);
            let matrix = indices.iter().filter(is_matrix).count();
            let outer = around_matrix_loop[position];
            if let Some(parent) = found.parent {
                around_matrix_loop[parent] |= outer || matrix > 0;
            }
            (!outer, matrix, indices)
        });
        let best = candidates.max_by_key(|(inner, matrix, indices)| {
            let length = indices.len() as isize;
            (*inner, *matrix, if *matrix > 0 { -length } else { length })
        });
        best.map(|(.., indices)| indices)
    }
}
